"""What a run warns of stays with its result."""

import re

import pandas as pd
import pytest
from runtime.job_support import ROWS, AtStage, Job, interrupt, run

import bregdask as bd


@pytest.mark.parametrize("resumed", [False, True])
def test_show_gives_each_warning_of_the_run_once(resumed, tmp_path, out, cli):
    """One comes from reading, for the class of one row, and one from searching."""
    table = pd.DataFrame(ROWS[:21]).add_prefix("x").assign(kind=["a", "b"] * 10 + ["c"])
    table.iloc[3, :5] = 0
    table.to_csv(source := tmp_path / "t.csv", index=False)
    job = Job("knn", sources=[str(source)], label="kind", invalid="skip", out=str(out))
    if resumed:
        with pytest.raises(KeyboardInterrupt):
            run(job, AtStage("write", interrupt))
    ran = run(job)
    printed = re.findall("^Warning: (.*)", ran.err + ran.out, re.MULTILINE)
    assert len(printed) == 2
    assert re.findall("^Warning: (.*)", cli("show", out).out, re.MULTILINE) == printed


def test_a_result_in_memory_has_its_warnings_and_no_others():
    warned = bd.nearest_neighbors([[1, 0], [0, 0], [1, 1]], invalid="skip")
    assert warned.warnings[0].startswith("Skipped 1 row")
    assert "warnings" not in bd.nearest_neighbors([[1, 0], [1, 1]]).attrs
