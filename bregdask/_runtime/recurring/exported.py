"""A recurring job's results as tables: ROOT/DATE.csv for each, and ROOT/latest.csv.

ROOT/exported.json names the last one that was written, so that a table which someone has taken
away does not come back, and one that a fault cut short does.
"""

from functools import partial
from shutil import copyfileobj

from bregdask._monitor import Monitor
from bregdask._results.export import tables_of
from bregdask._results.tables import write_table
from bregdask._store import paths
from bregdask._store.series import latest
from bregdask._store.store import open_store

RECORD = "exported.json"


def table_of(url: str, ending: str) -> str:
    return url.removesuffix("zarr") + ending


def export_latest(root: str, ending: str, monitor: Monitor) -> None:
    """Unless that has been done. Call it with the lease on `root`."""
    if url := latest(root)[0]:
        record = {"table": table_of(url, ending).rpartition("/")[2]}
        if paths.read_json(f"{root}/{RECORD}") != record:
            write = partial(_write, url, ending, f"{root}/latest.{ending}")
            monitor.stage("write the table", write)
            paths.write_json(f"{root}/{RECORD}", record)


def _write(url: str, ending: str, fixed: str) -> None:
    write_table(tables_of(open_store(url)), table_of(url, ending))
    filesystem, path = paths.resolve(table_of(url, ending))
    with filesystem.open(path, "rb") as table, paths.atomic_write(fixed) as copy:
        copyfileobj(table, copy)
