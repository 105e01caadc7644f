"""Two ways to step down a gradient. Each changes its weights in place."""

import numpy as np


def schedule(step: int, steps: int) -> float:
    """The share of the full learning rate: a short rise, then a straight fall to zero."""
    return min((step + 1) / min(100, 0.1 * steps + 1), 1) * (1 - step / steps)


class AdamW:
    """Loshchilov and Hutter, 2019."""

    def __init__(self, weights: np.ndarray, rate: float, decay: float = 0.0) -> None:
        self.weights, self.rate, self.decay = weights, rate, decay
        self._mean, self._square, self._steps = np.zeros_like(weights), np.zeros_like(weights), 0

    def step(self, gradient: np.ndarray, share: float) -> None:
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient * gradient - self._square)
        rate = share * self.rate
        unbiased = (1 - 0.99**self._steps) ** 0.5 / (1 - 0.9**self._steps)
        self.weights *= 1 - rate * self.decay
        self.weights -= (rate * unbiased) * self._mean / (np.sqrt(self._square) + 1e-8)


class Muon:
    """Momentum, made orthogonal so that rare directions move as far as common ones (Jordan et al., 2024)."""

    def __init__(self, weights: np.ndarray, rate: float, decay: float) -> None:
        self.weights, self.rate, self.decay = weights, rate, decay
        self._momentum = np.zeros_like(weights)

    def step(self, gradient: np.ndarray, share: float) -> None:
        self._momentum *= 0.9
        self._momentum += gradient
        update = gradient + 0.9 * self._momentum
        update /= np.linalg.norm(update) + 1e-12
        for _ in range(5):  # Newton–Schulz: each round pushes all singular values toward 1
            gram = update.T @ update
            update = 3.4445 * update + update @ (2.0315 * gram @ gram - 4.775 * gram)
        self.weights *= 1 - share * self.rate * self.decay
        self.weights -= (share * self.rate) * update
