"""What the smallest angle costs beside the plain angle, and how often its search falls short.

The data is scikit-learn's digits, which is the file optdigits.tes of the UCI repository.
"""

import time

import numpy as np
from sklearn.datasets import load_digits

import bregdask as bd
from bregdask._kernels import min_angle, min_angle_search

TAPS = {"tv": np.array([-1.0, 1]), "filtered-variation": np.array([-1.0, 2, -1])}
STARTS = 400


def leave_one_out(x: np.ndarray, labels: np.ndarray) -> None:
    features = bd.as_features(x, labels)
    for measure in (f"{family}-{cost}" for cost in TAPS for family in ("angle", "min-angle")):
        bd.evaluate(features.isel(sample=slice(200)), measure)  # compiles the kernels
        start = time.process_time()
        result = bd.evaluate(features, measure)
        print(
            f"{measure:30}{time.process_time() - start:6.2f} s of CPU, accuracy "
            f"{result['accuracy'].item():.1%}, {(result['ties'] > 1).sum().item()} rows with ties"
        )


def longer_search(a: np.ndarray, b: np.ndarray, taps: np.ndarray) -> float:
    """The best cosine that climbing reaches from many random subgradients."""
    rng, gram, signs = np.random.default_rng(0), min_angle._gram(taps), np.array([a, b])
    point, sums, best = np.zeros((4, len(a))), np.zeros(3), -1.0
    for _ in range(STARTS):
        point[:2] = signs + (signs == 0) * rng.choice([-1, 1], signs.shape)
        cosine = min_angle_search._climb(point, sums, gram, signs == 0, best)
        while cosine > best and min_angle_search._flip(point, sums, gram, signs == 0):
            cosine = min_angle_search._climb(point, sums, gram, signs == 0, best)
        best = max(best, cosine)
    return best


def shortfall(name: str, a: np.ndarray, b: np.ndarray, taps: np.ndarray) -> None:
    rows, start = np.arange(len(a), dtype=np.int32), time.process_time()
    found = 1 - min_angle.rdists(a, b, rows, rows, np.full(len(a), np.inf), taps) / 2
    each = (time.process_time() - start) / len(a)
    gaps = np.array([longer_search(s, t, taps) for s, t in zip(a, b, strict=True)]) - found
    print(
        f"{name:30}{(np.c_[a, b] == 0).sum(axis=1).mean():3.0f} kinks and {each * 1e3:.2f} ms a "
        f"pair; {(gaps > 1e-9).sum()} of {len(a)} fall short, by at most {gaps.max():.1g}"
    )


def main() -> None:
    x, labels = load_digits(return_X_y=True)
    leave_one_out(x, labels)
    rng = np.random.default_rng(0)
    for cost, taps in TAPS.items():
        signs = np.sign([np.correlate(row, taps) for row in x])
        shortfall(f"digits, {cost}", *signs[rng.integers(len(x), size=(2, 500))], taps)
        flat = rng.choice([-1.0, 0, 1], (2, 200, 60), p=[0.15, 0.7, 0.15])
        shortfall(f"70% kinks, {cost}", *flat, taps)


if __name__ == "__main__":
    main()
