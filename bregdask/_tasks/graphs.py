"""Making Dask tasks, and computing them on no more threads than the caller allows."""

import logging
import sys
from collections import UserList
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from typing import Any
from uuid import uuid4

import dask
from dask.base import get_scheduler
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import Alias, Task, TaskRef

from bregdask._tasks.resources import THREADS, Resources, current_client

_FEWEST_A_TASK, _A_TASK = 8, 16  # small steps, such as reading a chunk
COMPILING = "bregdask-compiling"  # the topic of the event that a worker logs then


def task(name: str, work: Callable[..., Any], *inputs: Any) -> Any:
    """A Dask task. Constants go in a `partial`, where Dask neither hashes nor searches them."""
    key = f"{name}-{uuid4().hex}"
    if not all(each is None or isinstance(each, Delayed | partial) for each in inputs):
        return dask.delayed(work, pure=False)(*inputs, dask_key_name=key)
    # As most tasks are. `delayed` would search these too, which takes several times as long.
    needed: list[Any] = [each for each in inputs if isinstance(each, Delayed)]
    arguments = (TaskRef(each.key) if isinstance(each, Delayed) else each for each in inputs)
    layer: dict[Any, Any] = {key: Task(key, work, *arguments)}
    return Delayed(key, HighLevelGraph.from_collections(key, layer, needed))


def for_each(name: str, work: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """What `work` gives for each set of arguments, where that is quick and small.

    Arguments that a task reads for itself are taken several at a time, to spare the scheduler.
    """
    count = len(arguments)
    if count <= _A_TASK or not all(isinstance(x, partial) for each in arguments for x in each):
        return list(compute(*(task(name, work, *each) for each in arguments)))
    threads = Resources.current().threads
    tasks = min(count, -(-count // (_A_TASK * threads)) * threads, count // _FEWEST_A_TASK)
    ends = [count * n // tasks for n in range(tasks + 1)]
    groups = (partial(_in_turn, work, arguments[start:stop]) for start, stop in pairwise(ends))
    return list(chain.from_iterable(compute(*map(partial(task, name), groups))))


def _in_turn(work: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> list[Any]:
    return [work(*each) for each in arguments]


def bundled(handles: Sequence[Any]) -> Any:
    """One argument for many tasks, which each get the list. Stored blocks are named only once."""
    stored = all(isinstance(each, partial) for each in handles)
    # Between workers, Dask would pickle each item of a plain list apart.
    return shared(UserList(handles)) if stored else list(handles)


def shared(constant: Any) -> Delayed:
    """A large constant that many tasks take, which a cluster then sends to each worker once."""
    return task("constant", partial(_identity, constant))


def _identity(value: Any) -> Any:
    return value


def reduce_in_order(name: str, combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """One task that combines the parts along a fixed tree."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [*(task(name, combine, a, b) for a, b in pairs), *parts[len(parts) // 2 * 2 :]]
    return parts[0]


def as_chunks(name: str, blocks: Sequence[Delayed], axes: int) -> Any:
    """The graph of an array that has these blocks along the first of its axes.

    It has one layer, where `from_delayed` would make and merge several for each block.
    """
    keys: list[Any] = [(name, number, *[0] * (axes - 1)) for number in range(len(blocks))]
    layer = {key: Alias(key, block.key) for key, block in zip(keys, blocks, strict=True)}
    return HighLevelGraph.from_collections(name, layer | _tasks_of(blocks))


def _tasks_of(blocks: Sequence[Delayed]) -> dict[Any, Any]:
    return HighLevelGraph.merge(*(block.__dask_graph__() for block in blocks)).to_dict()


def consume(
    name: str, work: Callable[..., Any], blocks: Sequence[Delayed], each: Sequence[str]
) -> None:
    """Call `work(block, own)` in the task that makes each block, so that none waits in memory."""
    if not blocks:
        return
    graph = _tasks_of(blocks)
    calls = {
        (name, number): (work, graph[block.key], own)
        for number, (block, own) in enumerate(zip(blocks, each, strict=True))
    }
    needed, _ = cull(graph | calls, list(calls))
    # A plain dict would be hashed, and hashing a task that reads rows loads them into the client.
    get_scheduler(collections=blocks)(HighLevelGraph.from_collections(name, needed), list(calls))


def compute(*lazy: Any) -> tuple[Any, ...]:
    return dask.compute(*lazy, **limit())


def persist(*lazy: Any) -> tuple[Any, ...]:
    return dask.persist(*lazy, **limit())


def limit() -> dict[str, Any]:
    """Dask's keywords for the caller's limit on threads. A Dask client takes precedence."""
    return {"num_workers": THREADS.get()} if THREADS.get() and not current_client() else {}


def _tell_the_scheduler(record: logging.LogRecord) -> bool:
    """A filter, since a handler would change where Python prints the message."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):  # This is no worker's thread.
            worker = distributed.get_worker()
            worker.log_event(COMPILING, {"worker": worker.address})
    return True


logging.getLogger("bregdask.compiling").addFilter(_tell_the_scheduler)
