import pytest
from results.handmade import HOSTILE, evaluation, saved

from bregdask_flows._cli import main


@pytest.fixture
def command(capsys):
    """Run the command line. Gives standard output, or standard error if failure is expected."""

    def run(*arguments, code=0):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.err if code else printed.out

    return run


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
