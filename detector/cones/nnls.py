"""Non-negative least squares for many vectors against one basis.

The method is Lawson and Hanson's, on a working set. An answer uses few of the basis vectors, so each round prices the
whole basis for a batch of rows with one matrix product, and then solves each row exactly on its present support and a
few promising newcomers. A row is done when no basis vector at all can improve it.
"""

import numpy as np

from detector.jit import kernel

NEWCOMERS = 64  # per round: more cost more in each step, fewer need more rounds
PRICES = 1 << 18  # numbers in a batch's matrix product: 2 MB stay in the cache
FLAT = 1e-14  # a slope or a squared pivot this small is rounding, for vectors of length about 1


def nnls(basis: np.ndarray, rows: np.ndarray, without: np.ndarray | None = None) -> np.ndarray:
    """(n, d) the non-negative mix of the (m, d) `basis` that is nearest to each of the (n, d) `rows`.

    All vectors have length about 1 or less, and any signs. `without` (n,) names a basis vector that a row may not use.
    """
    basis, rows = np.ascontiguousarray(basis, np.float64), np.ascontiguousarray(rows, np.float64)
    residuals = rows.copy()
    batch = max(PRICES // len(basis), 32)
    for start in range(0, len(rows), batch):
        target, residual = rows[start : start + batch], residuals[start : start + batch]
        support = np.zeros((len(target), min(basis.shape) + 1), np.int64)
        weights, sizes = np.zeros(support.shape), np.zeros(len(target), np.int64)
        pending = np.arange(len(target))
        while len(pending):
            slopes = residual[pending] @ basis.T
            if without is not None:
                slopes[np.arange(len(pending)), without[start + pending]] = 0
            pending = pending[_round(basis, target, pending, slopes, support, weights, sizes, residual)]
    return rows - residuals


@kernel
def _round(
    basis: np.ndarray,
    targets: np.ndarray,
    pending: np.ndarray,
    slopes: np.ndarray,
    support: np.ndarray,
    weights: np.ndarray,
    sizes: np.ndarray,
    residuals: np.ndarray,
) -> np.ndarray:
    """Advance each pending row's support, weights, size and residual in place; return which rows improved."""
    improved = np.zeros(len(pending), np.bool_)
    for turn, row in enumerate(pending):
        size = sizes[row]
        members = _working_set(support[row, :size], slopes[turn])
        if len(members) == size:
            continue
        columns, wanted = np.empty((basis.shape[1], len(members))), np.zeros(len(members))
        for feature in range(basis.shape[1]):
            for i in range(len(members)):
                columns[feature, i] = basis[members[i], feature]
            for i in range(len(members)):
                wanted[i] += targets[row, feature] * columns[feature, i]
        used = _lawson_hanson(columns, wanted, weights[row], size)
        sizes[row] = len(used)
        before = after = 0.0
        for feature in range(basis.shape[1]):
            left = targets[row, feature]
            for i in range(len(used)):
                left -= weights[row, i] * columns[feature, used[i]]
            before += residuals[row, feature] ** 2
            after += left**2
            residuals[row, feature] = left
        for i in range(len(used)):
            support[row, i] = members[used[i]]
        improved[turn] = FLAT**2 < after < before  # a strict fall cannot cycle
    return improved


@kernel
def _working_set(support: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The support, then the steepest of each interleaved share of the basis: it needs no sort, and vectorises."""
    for member in support:
        slopes[member] = 0
    steepest, chosen = np.full(NEWCOMERS, FLAT), np.full(NEWCOMERS, -1)
    for start in range(0, len(slopes), NEWCOMERS):
        share = slopes[start : start + NEWCOMERS]
        for i in range(len(share)):
            chosen[i] = start + i if share[i] > steepest[i] else chosen[i]
            steepest[i] = max(share[i], steepest[i])
    return np.concatenate((support, chosen[chosen >= 0]))


@kernel
def _lawson_hanson(columns: np.ndarray, wanted: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Solve on (d, k) `columns`, given their products with the target; return the columns used.

    It starts from, and overwrites, the `weights` of the first `size` columns.
    """
    count = len(wanted)
    gram, known = np.zeros((count, count)), np.zeros(count, np.bool_)  # rows are filled when first needed
    used, barred = np.arange(count), np.zeros(count, np.bool_)
    factor, trial, slopes = np.empty((count, count)), np.empty(count), np.empty(count)
    factored = 0
    for _ in range(4 * count):  # rounding could cycle; the next round goes on from here
        for member in used[factored:size]:
            if not known[member]:
                known[member] = True
                for feature in range(len(columns)):
                    value = columns[feature, member]
                    for i in range(count):
                        gram[member, i] += value * columns[feature, i]
        _solve(gram, wanted, used, factored, size, factor, trial)
        factored = size

        step, blocker = 1.0, -1  # go towards the unconstrained answer until a weight reaches 0
        for i in range(size):
            if trial[i] < 0 and weights[i] <= step * (weights[i] - trial[i]):
                step, blocker = weights[i] / (weights[i] - trial[i]), i
        for i in range(size):
            weights[i] += step * (trial[i] - weights[i])
        if blocker >= 0:
            barred[used[blocker]] = step == 0  # it only seemed to help
            size, factored = size - 1, blocker
            for i in range(blocker, size):
                used[i], weights[i] = used[i + 1], weights[i + 1]
            continue

        for i in range(count):
            slopes[i] = wanted[i]
        for j in range(size):
            member, weight = used[j], weights[j]
            for i in range(count):
                slopes[i] -= weight * gram[member, i]
        for j in range(size):
            slopes[used[j]] = 0
        best, steepest = -1, FLAT
        for i in range(count):
            if slopes[i] > steepest and not barred[i]:
                best, steepest = i, slopes[i]
        if best < 0 or size == len(weights):
            break
        used[size], weights[size] = best, 0
        size += 1
    return used[:size]


@kernel
def _solve(
    gram: np.ndarray, wanted: np.ndarray, used: np.ndarray, factored: int, size: int, factor: np.ndarray, x: np.ndarray
) -> None:
    """Extend the Cholesky `factor` from `factored` to `size` rows, and put the least-squares weights in `x`.

    The diagonal holds reciprocals. A dependent column gets a tiny pivot, so it displaces one that it depends on.
    """
    for i in range(factored, size):
        for j in range(i + 1):
            total = gram[used[i], used[j]]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = total * factor[j, j] if j < i else 1 / np.sqrt(max(total, FLAT / 10))
    for i in range(size):
        total = wanted[used[i]]
        for k in range(i):
            total -= factor[i, k] * x[k]
        x[i] = total * factor[i, i]
    for i in range(size - 1, -1, -1):
        value = x[i] = x[i] * factor[i, i]
        for k in range(i):
            x[k] -= factor[i, k] * value
