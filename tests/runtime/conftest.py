import logging

import numpy as np
import pytest
from runtime import hooks
from runtime.job_support import ROWS, knn_job, run


class Keeps(list):
    """The names of the checkpoints made, in order. `actions[n]` is called after the nth."""

    def __init__(self, patch):
        self.actions = {}
        hooks.after(patch, "save_checkpoint", self._saved)

    def _saved(self, checkpoints, name, blocks):
        self.append(name)
        self.actions.pop(len(self), lambda: None)()


@pytest.fixture
def caplog(caplog):
    """The command line keeps its logger's records from the root logger."""
    logging.getLogger("bregdask").addHandler(caplog.handler)
    yield caplog
    logging.getLogger("bregdask").removeHandler(caplog.handler)


@pytest.fixture
def keeps(monkeypatch):
    return Keeps(monkeypatch)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "rows.npy"
    np.save(path, ROWS)
    return path


@pytest.fixture(scope="session")
def undisturbed(source):
    """A run that met no fault: its result, and the checkpoints that it made."""
    job = knn_job(source, source.with_name("undisturbed.zarr"))
    with pytest.MonkeyPatch.context() as patch:
        made = Keeps(patch)
        run(job)
    assert len(made) >= 5
    return job.out, list(made)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "R.zarr"


@pytest.fixture
def job(source, out):
    return knn_job(source, out)
