"""The paper's cones, against SciPy, closed forms and symmetries."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, spatial

from detector.cones import CircularCone, ConeUnion, CoveringCone, Mahalanobis, StrictCone, Subspace
from detector.cones.strict import ProjectedStrictCone, cone_angle
from detector.errors import UsageError

CONES = [StrictCone, CoveringCone, CircularCone]
every_method = pytest.mark.parametrize("method", [*CONES, Subspace, Mahalanobis, ConeUnion, ProjectedStrictCone])
seeds = pytest.mark.parametrize("seed", range(4))


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def cloud(count=80, width=8, seed=0):
    """An elliptical cluster well inside the non-negative orthant."""
    return np.abs(3 + np.random.default_rng(seed).normal(size=(count, width)) * np.linspace(0.6, 0.1, width))


def probes(count=60, width=8, seed=9):
    return np.random.default_rng(seed).random((count, width)) ** 2


def scipy_angles(basis, rows):
    return np.arcsin([min(optimize.nnls(basis.T, row, maxiter=10_000)[1], 1) for row in unit(rows)])


@every_method
def test_members_score_above_strangers(method):
    cone = method()
    assert cone.fit(cloud(300)) is cone
    assert np.median(cone.score(cloud(seed=1))) > cone.score(probes()).max()
    assert_allclose(cone.score(probes()), -cone.angle(probes()))


@every_method
def test_scale_changes_nothing(method):
    scales = 10.0 ** np.random.default_rng(0).uniform(-250, 250, (80, 1))
    expected = method().fit(cloud()).angle(probes(80))
    assert_allclose(method().fit(cloud() * scales).angle(probes(80) * scales), expected, atol=1e-7)


@every_method
def test_repeating_every_sample_changes_nothing(method):
    make = (lambda: ConeUnion(modes=1)) if method is ConeUnion else method  # clustering draws by row number
    expected = make().fit(cloud()).angle(probes())
    assert_allclose(make().fit(np.repeat(cloud(), 3, axis=0)).angle(probes()), expected, atol=1e-7)


@every_method
@pytest.mark.parametrize("copies", [1, 5])
def test_one_direction_is_a_ray(method, copies):
    angles = method().fit([[2, 0, 0]] * copies).angle([[5, 0, 0], [1, 1, 0], [0, 0, 3]])
    # Mahalanobis has no spread to go by, and measures the chord.
    expected = [0, np.pi / 4, np.pi / 2]
    assert_allclose(angles, np.arctan(2 * np.sin(np.divide(expected, 2))) if method is Mahalanobis else expected)


@every_method
def test_rank_deficient_samples(method):
    samples = np.c_[cloud(width=3), cloud(width=3), np.zeros(80)]
    cone = method().fit(samples)
    assert np.median(cone.angle(samples)) < 0.25
    assert cone.angle(np.eye(7)[6:]) > 1.5


@every_method
@seeds
def test_sparse_and_orthogonal_samples_give_angles(method, seed):
    random = np.random.default_rng(seed)
    for samples in (np.eye(6), random.random((9, 6)) < 0.2, np.eye(6)[random.integers(6, size=200)]):
        angles = method().fit(samples).angle(np.r_[np.eye(6), probes(width=6)])
        assert ((angles >= 0) & (angles <= np.pi)).all()


@every_method
def test_zeros_have_no_direction(method):
    cone = method().fit(np.r_[np.zeros((2, 8)), cloud()])
    assert_allclose(cone.angle(probes()), method().fit(cloud()).angle(probes()))
    assert cone.angle(np.zeros((1, 8))) == np.pi / 2
    assert cone.angle(np.zeros((0, 8))).shape == (0,)
    for nothing in (np.zeros((3, 8)), np.zeros((0, 8))):
        with pytest.raises(UsageError, match="nothing to fit"):
            method().fit(nothing)


@every_method
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 2], [3, -1]], "non-negative, but row 1 has -1.0 in column 1"),
        ([[1, np.nan]], "finite"),
        ([[np.inf, 1]], "finite"),
        ([1, 2], "shape"),
        ([[]], "shape"),
        ([[1, 2], [3]], "equal width"),
        ([["a", "b"]], "real numbers"),
        ([[1j, 2]], "real numbers"),
    ],
)
def test_bad_rows_are_named(method, rows, cause):
    for call in (method().fit, method().fit([[1, 2], [2, 1]]).angle):
        with pytest.raises(UsageError, match=cause):
            call(rows)


@every_method
def test_wrong_width_and_no_fit_are_named(method):
    with pytest.raises(UsageError, match="call fit first"):
        method().angle(probes())
    with pytest.raises(UsageError, match=r"5 features.*fitted on 8"):
        method().fit(cloud()).score(probes(width=5))


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (StrictCone, {"threshold": -1}),
        (CoveringCone, {"k": 0}),
        (CircularCone, {"rate": 99}),
        (Subspace, {"max_axes": 0}),
        (Mahalanobis, {"rate": np.nan}),
        (ConeUnion, {"modes": 0}),
        (ConeUnion, {"cone": "strict"}),
    ],
)
def test_bad_settings_are_named(method, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        method(**setting)


@every_method
def test_input_is_untouched_and_a_cone_pickles(method):
    samples = np.asfortranarray(cloud())
    cone = pickle.loads(pickle.dumps(method().fit(samples)))
    assert_allclose(samples, cloud())
    assert_allclose(cone.angle(samples), method().fit(cloud()).angle(cloud()), atol=1e-9)


@pytest.mark.parametrize("cone", [StrictCone(), CoveringCone(k=12, rate=1), CircularCone(rate=1), Subspace(rate=1)])
def test_sums_of_members_stay_inside(cone):
    members = cloud()[cone.fit(cloud()).angle(cloud()) < 1e-7]
    assert len(members) > 70
    assert cone.angle(probes(width=len(members)) ** 8 @ members).max() < 1e-6


@seeds
@pytest.mark.parametrize(("count", "width"), [(1, 4), (5, 40), (40, 3), (700, 12), (150, 100)])
@pytest.mark.parametrize("kind", ["plain", "signed", "low rank", "near twins", "narrow", "whole numbers"])
def test_the_solver_gives_scipys_angles(seed, count, width, kind):
    random = np.random.default_rng(seed)
    basis = random.random((count, width))
    basis = {
        "plain": basis,
        "signed": basis - 0.4,
        "low rank": basis[:, :3] @ random.random((3, width)),
        "near twins": basis[np.arange(count) // 4] + basis * 10.0 ** random.uniform(-12, -3, (count, 1)),
        "narrow": 1 + basis * 1e-3,
        "whole numbers": np.round(basis) + np.eye(1, width),
    }[kind]
    rows = np.r_[probes(8, width), probes(8, count) ** 9 @ basis + 1e-30, basis[:4]]
    assert_allclose(cone_angle(unit(basis), unit(rows)), scipy_angles(unit(basis), rows), atol=1e-6)


def test_batches_and_leaving_out():
    basis = unit(probes(1200, 10))  # several batches
    angles = cone_angle(basis, basis, np.arange(1200))
    for row in range(0, 1200, 37):
        assert angles[row] == pytest.approx(scipy_angles(np.delete(basis, row, 0), basis[row, None])[0], abs=1e-6)


def test_strict_cone_by_hand():
    # The wedge from 0° to 45° in the floor: inside, 45° past its edge, 45° above its inside, straight up.
    cone = StrictCone().fit([[1, 0, 0], [1, 1, 0], [2, 1, 0]])
    assert len(cone.basis) == 2
    assert_allclose(np.degrees(cone.angle([[3, 1, 0], [0, 1, 0], [4, 3, 5], [0, 0, 1]])), [0, 45, 45, 90], atol=1e-6)


@seeds
def test_pruning_keeps_the_hulls_corners_and_every_angle(seed):
    samples = cloud(200, 4, seed)
    corners = spatial.ConvexHull(samples[:, 1:] / samples[:, :1]).vertices
    cone = StrictCone().fit(np.r_[samples, samples[corners[::2]] * 3])
    assert len(cone.basis) == len(corners)
    assert_allclose(cone.angle(probes(width=4)), scipy_angles(samples, probes(width=4)), atol=1e-6)


def test_projecting_on_every_axis_leaves_the_strict_cone():
    expected = StrictCone().fit(cloud()).angle(probes())
    assert_allclose(ProjectedStrictCone(rate=1).fit(cloud()).angle(probes()), expected, atol=1e-6)
    assert len(ProjectedStrictCone(max_axes=2).fit(cloud()).outline.basis) == 2  # a wedge


def test_a_wider_threshold_keeps_fewer_samples():
    assert 0 < len(StrictCone(0.03).fit(cloud()).basis) < len(StrictCone().fit(cloud()).basis)


@seeds
@pytest.mark.parametrize(("k", "rate"), [(0.5, 0.6), (3, 0.99), (20, 1)])
def test_covering_cone_is_eq_2_on_the_basis_of_eq_3(seed, k, rate):
    samples = unit(cloud(seed=seed))
    values, vectors = np.linalg.eigh(samples.T @ samples / len(samples))
    values, first, others = values[-2::-1], np.abs(vectors[:, -1]), vectors.T[-2::-1]
    kept = 1 + np.argmax(np.cumsum(values) / values.sum() >= rate - 1e-12)
    basis = np.array([first + side * k * np.sqrt(values[i]) * others[i] for i in range(kept) for side in (-1, 1)])
    cone, rows = CoveringCone(k, rate).fit(samples), np.r_[probes(), samples]
    assert cone.basis.shape == basis.shape
    assert_allclose(cone.angle(rows), scipy_angles(basis, rows), atol=1e-6)
    assert_allclose(cone.angle(rows), scipy_angles(cone.basis, rows), atol=1e-6)


def test_circular_cone_by_hand():
    # A ring 10° around the diagonal of the first three features.
    axis, across, up = unit(np.array([[1, 1, 1, 0], [1, -1, 0, 0], [1, 1, -2, 0]]))
    turn = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None]

    def ring(degrees):
        return axis + np.tan(np.radians(degrees)) * (np.cos(turn) * across + np.sin(turn) * up)

    cone = CircularCone().fit(np.r_[ring(10), ring(4)])
    assert np.degrees(cone.outline.spread) == pytest.approx(10)
    assert_allclose(np.degrees(cone.angle(ring(25))), 15)
    assert_allclose(cone.angle(ring(7)), 0, atol=1e-9)
    assert_allclose(np.degrees(cone.angle(unit(ring(7)) + np.eye(4)[3])), 45)  # its angle to the subspace


@seeds
def test_circular_cone_is_eqs_5_to_7(seed):
    cone = CircularCone(rate=0.9).fit(cloud(seed=seed))
    whiten = np.diag(np.r_[1, np.sqrt(cone.variances[1] / cone.variances[1:])])
    points = unit(cloud(seed=seed) @ cone.axes.T @ whiten)
    plane = optimize.minimize(
        lambda p: p[1:] @ p[1:] / 2 - p[0],
        np.zeros(len(whiten) + 1),
        constraints={"type": "ineq", "fun": lambda p: points @ p[1:] - p[0]},
        tol=1e-13,
    ).x
    b, mu = plane[0] / np.linalg.norm(plane[1:]), unit(plane[1:])
    assert_allclose([np.cos(cone.outline.spread), *cone.outline.direction], [b, *mu], atol=1e-5)
    for y, angle in zip(unit(probes()), cone.angle(probes()), strict=True):
        hat = unit(whiten @ cone.axes @ y)
        a = hat if hat @ mu >= b else b * mu + np.sqrt(1 - b * b) * unit(hat - (hat @ mu) * mu)
        assert angle == pytest.approx(np.arccos(y @ unit(cone.axes.T @ np.linalg.inv(whiten) @ a)), abs=1e-4)


@pytest.mark.parametrize("method", [CoveringCone, CircularCone, ProjectedStrictCone])
def test_the_angle_to_the_subspace_is_a_lower_bound(method):
    assert method().rate == 0.99
    bound = Subspace(0.8).fit(cloud()).angle(probes())
    assert (method(rate=0.8).fit(cloud()).angle(probes()) >= bound - 1e-12).all()


def test_mahalanobis_is_scipys_distance():
    samples = unit(cloud())
    covariance = np.cov(samples.T, bias=True)
    distance = spatial.distance.cdist(unit(probes()), [samples.mean(0)], "mahalanobis", VI=np.linalg.inv(covariance))
    expected = distance[:, 0] * np.sqrt(np.linalg.eigvalsh(covariance)[-1])
    assert_allclose(np.tan(Mahalanobis(rate=1).fit(samples).angle(probes())), expected, rtol=1e-6)


@seeds
@pytest.mark.parametrize("method", CONES)
def test_a_union_leaves_out_the_gap_between_modes(method, seed):
    left, right = cloud() + 30 * np.eye(8)[0], cloud(seed=1) + 30 * np.eye(8)[7]
    both = np.r_[left, right]
    union = ConeUnion(method(), modes=2, seed=seed).fit(both)
    assert union.angle(both).max() < 0.06
    assert method().fit(both).angle(left + right).max() < 0.06
    assert union.angle(left + right).min() > 0.4


def test_the_cones_import_without_scipys_solvers():
    code = "import sys, detector.cones; sys.exit('scipy.optimize' in sys.modules or 'scipy.linalg' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
