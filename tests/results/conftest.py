import pytest
from results.handmade import HOSTILE, evaluation, saved


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    """A store whose labels, ids and parameters look like markup, mathematics or formulas."""
    lists = [[(row + 1) % 5, (row + 2) % 5] for row in range(5)]
    dataset = evaluation(
        {"cosine": lists, "angle-<b>$x$": [row[::-1] for row in lists]},
        HOSTILE,
        HOSTILE,
        parameters={"sources": ["<img src=missing.png>"]},
    )
    return saved(dataset, tmp_path_factory.mktemp("hostile") / "hostile.zarr")
