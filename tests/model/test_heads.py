import naive
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bregdask._kernels.votes import Voters
from bregdask._model.heads import Neighbors, head_named


def tally(labels, distances, ks, vote, temperature, own=None):
    nearest = Neighbors(labels, distances, Voters.one_by_one(labels))
    return head_named(vote, ks[-1], temperature).tally(nearest, np.array(ks), own)


@pytest.mark.parametrize("vote", naive.VOTES)
@given(depth=st.integers(1, 12), seed=st.integers(0, 999), tied=st.booleans())
def test_every_k_is_voted_as_the_definition_says(vote, depth, seed, tied):
    random = np.random.default_rng(seed)
    shape = 8, depth
    distances = np.sort(random.integers(4, size=shape) / 4 if tied else random.random(shape))
    neighbor_labels, own = random.integers(4, size=shape), random.integers(5, size=8)
    lengths = random.integers(0, 2 * depth, 8)
    missing = np.arange(depth) >= lengths[:, None]
    neighbor_labels[missing], distances[missing] = -1, np.nan
    ks = np.arange(1, depth + 1)
    found = tally(neighbor_labels, distances, ks, vote, 0.3, own)
    for row, k in np.ndindex(*shape):
        if not lengths[row]:
            assert [field[row, k] for field in found] == [-1, 0, 0, 1]
            continue
        shares = naive.shares(
            neighbor_labels[row], distances[row, : lengths[row]], k + 1, vote, 0.3
        )
        brier = sum((shares.get(c, 0) - (c == own[row])) ** 2 for c in range(5))
        expected = naive.winner(shares), max(shares.values()), shares.get(own[row], 0), brier
        assert [field[row, k] for field in found] == pytest.approx(expected, abs=1e-12)
        nearest = Neighbors(neighbor_labels, distances, Voters.one_by_one(neighbor_labels))
        weights = head_named(vote, k + 1, 0.3).weights(nearest)[row]
        totals = np.bincount(neighbor_labels[row].clip(0), weights, 4) / weights.sum()
        assert totals == pytest.approx([shares.get(c, 0) for c in range(4)])


def test_totals_that_differ_only_by_rounding_go_to_the_nearest_member():
    distances = np.array([[0.1, 0.3, 0.3, 0.3]])  # 1/0.1 against three times 1/0.3
    for nudge in (1 - 1e-15, 1, 1 + 1e-15):
        found = tally(np.array([[7, 2, 2, 2]]), distances * [nudge, 1, 1, 1], [4], "distance", 1)
        assert found.winner.item() == 7


def test_tiny_distances_do_not_overflow_their_weights():
    found = tally(np.array([[0, 1, 1]]), np.array([[2e-320, 3e-320, 3e-320]]), [3], "distance", 1)
    assert found.winner.item() == 1
    assert found.winner_share.item() == pytest.approx(4 / 7, rel=1e-3)
