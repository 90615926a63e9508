"""Where a run's Dask graphs are computed: on this machine's threads, or on someone's cluster.

`distributed` takes long to import, so only a run that has a cluster does.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import dask

from bregdask._options import Running
from bregdask._runtime.progress import reporting_graphs
from bregdask._tasks.resources import current_client
from bregdask._tasks.threads import Threads

Report = Callable[[float], None]  # takes the finished share of the current graph


def connect(job: Running, needed: Sequence[str], report: Report) -> AbstractContextManager[Any]:
    """Have Dask compute where a command's job says. Any workers must see the paths `needed`."""
    if job.scheduler is None:
        return dask.config.set(scheduler=Threads(report))
    from bregdask._runtime.cluster.remote import joined

    return joined(job, needed, report)


def as_it_is(job: Running, needed: Sequence[str], report: Report) -> AbstractContextManager[Any]:
    """The same for a Python function, which computes wherever its caller has Dask do."""
    if (client := current_client()) is None:
        return reporting_graphs(report)
    from bregdask._runtime.cluster.watch import watching
    from bregdask._runtime.cluster.workers import require_visible

    require_visible(client, needed)
    return watching(client)
