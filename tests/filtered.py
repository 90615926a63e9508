"""Rows with values, times and groups, and who may be whose neighbour by the definitions."""

from typing import NamedTuple

import numpy as np

import bregdask as bd

MIXES = ["same", "time", "same time", "same groups", "time groups", "same time groups"]


class Rows(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    roles: dict

    @classmethod
    def drawn(cls, random, x, mix):
        """Values of very unequal sizes, and times that are few or many, and sorted or not."""
        n = x.shape[0]
        times = random.integers(random.choice([2, 7, 10 * n]), size=n)
        roles = {
            "same": np.minimum(random.zipf(random.choice([1.3, 2.5]), n), 40),
            "time": random.choice([times, np.sort(times), -np.sort(times)]),
            "groups": random.permutation(np.arange(n) % random.choice([2, n // 2])),
        }
        return cls(x, random.integers(3, size=n), {role: roles[role] for role in mix.split()})

    def take(self, rows):
        return Rows(self.x[rows], self.labels[rows], {n: v[rows] for n, v in self.roles.items()})

    def features(self):
        return bd.as_features(self.x, self.labels, **self.roles)

    def barred(self, reference=None):
        """As (query, reference row). By default the rows are looked up among each other."""
        other = reference or self
        barred = np.zeros((len(self.labels), len(other.labels)), bool)
        if reference is None:
            np.fill_diagonal(barred, True)
        for role, bars in (("same", np.not_equal), ("time", np.less_equal), ("groups", np.equal)):
            if role in self.roles:
                barred |= bars(self.roles[role][:, None], other.roles[role])
        return barred
