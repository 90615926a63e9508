"""Jobs files as people save and mistype them."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fsspec
import pytest
from runtime import hooks
from runtime.hooks import load_jobs

from bregdask._monitor import Monitor
from bregdask.sklearn import load

EXAMPLE = Path(__file__).parents[3] / "deploy" / "jobs.toml"
CLEAN = """\
root = "résultats"

[jobs.nightly]
command = "evaluate"
cron = "0 2 * * *"
sources = ["data.csv"]
label = "5"
classes = ["1", "2"]
measures = ["cosine"]
"""


@pytest.fixture(autouse=True)
def _data(_in_empty_folder, write_rows):
    write_rows(9)


def loaded(text, encoding="utf-8"):
    Path("jobs.toml").write_bytes(text.encode(encoding))
    return load_jobs("jobs.toml")


def test_the_example_is_valid(cli, write_rows):
    shutil.copy(EXAMPLE, "jobs.toml")
    write_rows(9).rename(columns={"kind": "digit"}).to_csv("digits.csv", index=False)
    code, out, _ = cli("serve jobs.toml --check")
    assert code == 0
    assert [line.count(" 02:00:00 CE") for line in out.splitlines()[1::2]] == [3, 0, 0, 0]
    assert out.splitlines()[::2] == [
        f"nightly: evaluate at 0 2 * * * (Europe/Amsterdam), into {Path.cwd()}/results/nightly",
        f"neighbours: knn every 6:00:00 (Europe/Amsterdam), into {Path.cwd()}/results/neighbours",
        f"models: tune at 0 3 * * SUN (Europe/Amsterdam), into {Path.cwd()}/results/models",
        f"inbox: predict at 0 4 * * * (Europe/Amsterdam), into {Path.cwd()}/results/inbox",
    ]


def test_paths_start_from_the_file(tmp_path, monkeypatch):
    Path("jobs.toml").write_text(f'{CLEAN}test = "~/data.csv"', encoding="utf-8")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("HOME", str(tmp_path))
    [served] = load_jobs("../jobs.toml")
    assert served.job.sources == [served.job.test] == [f"{tmp_path}/data.csv"]
    assert served.job.out == f"{tmp_path}/résultats/nightly"


def test_paths_start_from_a_url(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.pipe({f"{folder}/jobs.toml": CLEAN.encode(), f"{folder}/data.csv": b"1,2,3,4,1\n"})
    [served] = load_jobs(f"{folder}/jobs.toml")
    assert served.job.sources == [f"{folder}/data.csv"]


def test_a_jobs_own_keys_win_over_shared_ones():
    shared = 'timezone = "Asia/Tokyo"\nretries = 7\n'
    [served] = loaded(f'{shared}{CLEAN}timezone = "Europe/Oslo"')
    assert (served.schedule.timezone, served.retrying.retries) == ("Europe/Oslo", 7)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("root", "\ufeffroot"),
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", "  # a remark\n\n"),
        ('["data.csv"]', '"data.csv"'),
        ('["data.csv"]', "['./data.csv']"),
        ('"5"', "5"),
        ('["1", "2"]', "[1, 2]"),
        ('["1", "2"]', '"1, 2"'),
        ('["cosine"]', '"cosine"'),
        ('"résultats"', '"résultats/"'),
        ("0 2 *", " 0  2 *"),
    ],
)
def test_another_spelling_gives_the_same_jobs(old, new):
    assert loaded(CLEAN.replace(old, new)) == loaded(CLEAN)


@pytest.mark.parametrize(
    ("cron", "days"),
    [("0 2 * * 5#2", ["01-08", "02-12", "03-12"]), ("0 2 1-7 * */7", ["01-07", "01-10", "01-17"])],
)
def test_the_next_times_are_those_of_prefect(cron, days):
    """It takes a day that fits either field. Other crons need both if one starts with a star."""
    [served] = loaded(CLEAN.replace("0 2 * * *", cron))
    times = served.schedule.next_times(3, datetime(2027, 1, 7, tzinfo=UTC))
    assert [f"{time:%m-%d %H}" for time in times] == [f"{day} 02" for day in days]


def test_a_prediction_may_be_served_before_its_model_or_its_files_are_there():
    head = 'root = "r"\nkeep_last = 2\n'
    tune = '[jobs.m]\ncommand = "tune"\ninterval = "1d"\nsources = "data.csv"\nlabel = "kind"\n'
    predict = '[jobs.p]\ncommand = "predict"\ninterval = "1d"\nmodel = "r/m"\nonly_new = true\n'
    predict += 'sources = "new-*.csv"\n'
    parameters = loaded(head + tune + predict)[1].parameters()
    assert [parameters[key] for key in ("dated", "keep_last", "only_new")] == [True, 2, True]
    with pytest.raises(ValueError, match="r/m is not a bregdask store"):
        loaded(head + predict)


def test_a_result_that_a_job_names_is_pinned(cli):
    old = "r/a/2020-01-01T000000Z.zarr"
    assert cli(f"ingest data.csv --label kind --out {old} --no-prefect").code == 0
    job = '[jobs.{}]\ncommand = "{}"\ninterval = "1d"\nsources = "{}"\n'
    first = job.format("a", "ingest", "data.csv") + 'label = "kind"\nkeep_last = 1\n'
    served = loaded('root = "r"\n' + first + job.format("b", "knn", old))
    assert [each.parameters()["pinned"] for each in served] == [[str(Path(old).absolute())], []]


@pytest.mark.parametrize("interval", ["5400", '"5400"', '"90m"', '"90 min"', '"1.5 hours"'])
def test_intervals(interval):
    [served] = loaded(CLEAN.replace('cron = "0 2 * * *"', f"interval = {interval}"))
    assert served.schedule.interval == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("label", "lable", "job 'nightly': Unknown key 'lable'. Did you mean 'label'?"),
        ("label", "Label", "Did you mean 'label'?"),
        ("label", "block-rows", "Did you mean 'block_rows'?"),
        ("cron", "corn", "Did you mean 'cron'?"),
        ("command", "comand", "Did you mean 'command'?"),
        ("root", "rooot", "Did you mean 'root'?"),
        ("jobs.", "job.", "Did you mean 'jobs'?"),
        ("[jobs.nightly]", "[jobs]", "[jobs.nightly]"),
        ("[jobs.nightly]", "[[jobs]]", "[jobs.nightly]"),
        ("[jobs.nightly]", "", "[jobs.nightly]"),
        (CLEAN, "", "no named jobs"),
        ("nightly", '"../up"', "letters, digits"),
        ('root = "résultats"', "", "root is missing"),
        ('"résultats"', '"memory://me:hunter2@bucket"', "credential"),
        ('sources = ["data.csv"]', "", "sources is missing"),
        ("data.csv", "dta.csv", "dta.csv"),
        ('label = "5"', 'out = "r.zarr"', "Leave out 'out'"),
        ('label = "5"', "k = 0", "k cannot be 0"),
        ('label = "5"', "k = true", "k cannot be True"),
        ('label = "5"', 'scale = "1,5"', "scale cannot be '1,5'"),
        ('label = "5"', 'timezone = "Europe/Amsterdm"', "Did you mean 'Europe/Amsterdam'?"),
        ('label = "5"', "interval = 60", "either cron"),
        ('cron = "0 2 * * *"', "", "either cron"),
        ('cron = "0 2 * * *"', "interval = 0", "'0' is no interval"),
        ('cron = "0 2 * * *"', 'interval = "1,5h"', "'1,5h' is no interval"),
        ('cron = "0 2 * * *"', 'interval = "1M"', "'1M' is no interval"),
        ("0 2 * * *", "0 25 * * *", "bad hour"),
        ("0 2 * * *", "0 0 2 * * *", "five fields"),
        ("0 2 * * *", "0 2 30 2 *", "no cron schedule"),
        ("0 2 * * *", "0 2 * JUL 5L", "bad weekday '5L'"),
        ("0 2 * * *", "0 2 15 * 5#2", "finds no day"),
        ("0 2 * * *", "0 2 30 2 1", "finds no day"),
        ('label = "5"', "keep_last = 0", "keep_last cannot be 0"),
        ('label = "5"', "keep_last = true", "keep_last cannot be True"),
        ('label = "5"', "only_new = true", "Unknown key 'only_new'"),
        ("evaluate", "evalute", "Did you mean 'evaluate'?"),
        ('"5"', '"knid"', "Did you mean 'kind'?"),
        ("cosine", "cosin", "Did you mean 'cosine'?"),
        ('"5"', "\u201c5\u201d", "line 7"),
        ('"data.csv"', r'"C:\data\a.csv"', "backslashes"),
        ('"résultats"', r'"C:\temp\results"', "backslashes"),
        ("label = ", "label =\xa0", r"'label =\xa0"),
        ("root", "```toml\nroot", "'```toml'"),
        ('"résultats"', "s3://me:hunter2@bucket", "'root = s3://...'"),
        ("evaluate", "EVALUATE", "Did you mean 'evaluate'?"),
        ("measures", "classes", "line 9"),
    ],
)
def test_a_fault_is_named(old, new, said, cli):
    Path("jobs.toml").write_text(CLEAN.replace(old, new), encoding="utf-8")
    code, out, err = cli("serve jobs.toml --check")
    assert (code, out) == (2, "")
    assert err.startswith("Error: jobs.toml")
    assert said in err
    assert err.count("\n") == 1
    assert "hunter2" not in err


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_named(encoding):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        loaded(CLEAN, encoding)


def test_a_terminal_that_lacks_a_letter(programs):
    loaded(CLEAN)
    code, out, _ = programs.run("bregdask serve jobs.toml --check", PYTHONIOENCODING="ascii")
    assert code == 0
    assert r"r\xe9sultats" in out


def test_a_missing_file_is_named():
    with pytest.raises(ValueError, match=r"nowhere\.toml cannot be read"):
        load_jobs("nowhere.toml")


def test_one_jobs_bad_file_keeps_no_other_from_being_served(cli, monkeypatch):
    hooks.replace(monkeypatch, serve_jobs=(served := []).extend)
    second = '[jobs.inbox]\ncommand = "knn"\ninterval = "1d"\nsources = "empty.csv"\n'
    Path("empty.csv").touch()
    Path("jobs.toml").write_text(CLEAN + second, encoding="utf-8")
    assert "Warning: jobs.toml, job 'inbox'" in cli("serve jobs.toml", code=0).err
    assert [each.name for each in served] == ["nightly", "inbox"]
    cli("serve jobs.toml --check", code=2)
    Path("data.csv").unlink()
    assert "job 'nightly'" in cli("serve jobs.toml", code=2).err


def test_an_update_follows_a_tune_job_and_a_predict_job_follows_it():
    jobs = {
        "models": 'command="tune"; sources="data.csv"; label="kind"; k=1; transforms="none"',
        "fresh": 'command="update"; model="results/models"; remove=2',
        "inbox": 'command="predict"; model="results/fresh"; sources="data.csv"',
    }
    tables = "".join(f'; [jobs.{name}]; interval="1d"; {own}' for name, own in jobs.items())
    models, fresh, _ = loaded(f'root="results"{tables}'.replace("; ", "\n"))
    models.job.run(Monitor(), dated=True)
    first, again = (fresh.job.run(Monitor(), dated=True) for _ in range(2))
    assert (first.state, again.state) == ("finished", "up to date")
    assert load("results/fresh").model_["sample"].values.tolist() == [0, 1, *range(3, 9)]
