"""Searches of the hard inputs. Run on x86, this saves each one's rows and its answer."""

import pickle
import sys
from itertools import product
from pathlib import Path

import hooks
import numpy as np
from shapes import SHAPES

import bregdask as bd

# One for each kind of screen. None takes a logarithm from NumPy, whose last bit may vary.
MEASURES = ["euclidean", "cosine", "manhattan", "dot", "chi-square", "divergence-tv"]
CASES = list(product([shape.__name__ for shape in SHAPES], MEASURES))


def rows(shape, measure):
    """More than a panel of them, in widths that fill a step, or part of one, or several."""
    random = np.random.default_rng(CASES.index((shape, measure)))
    make = next(each for each in SHAPES if each.__name__ == shape)
    x = make(random, 430, random.choice([3, 8, 12, 21, 37]))
    return np.abs(x) if measure == "chi-square" else x


def answer(x, measure, cells=False):
    features = bd.as_features(x, groups=np.arange(len(x)) % 150)
    with hooks.small_cells(40):
        found = bd.nearest_neighbors(
            features, measure, k=5, strategy="pruned" if cells else "brute"
        )
    return {name: found[name].values for name in ("neighbor", "ties", "separation")}


if __name__ == "__main__":
    saved = {case: (x := rows(*case), answer(x, case[1])) for case in CASES}
    Path(sys.argv[1]).write_bytes(pickle.dumps(saved))
