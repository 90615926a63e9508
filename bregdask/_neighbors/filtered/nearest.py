"""The k nearest of every query, part by part, and then back in the order of the source."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bregdask._kernels.filters import are_asking
from bregdask._kernels.metrics import Metric
from bregdask._neighbors.filtered.in_task import nearest_here, renumbered
from bregdask._neighbors.filtered.parts import Part, by_time, posed
from bregdask._neighbors.filtered.sides import Sides, clear, sides_by_value
from bregdask._neighbors.found import blank, in_source_order
from bregdask._neighbors.memory import Mapped
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import shared, task
from bregdask._tasks.shuffle import plan_shuffle, shuffle, split

Lists = tuple[Handle, np.ndarray]  # a block, and the queries whose lists it has


def nearest_by_parts(search: Search, plan: Plan) -> list[Handle]:
    """The final state of each chunk of queries. A small part is one task."""
    size, found, small = plan.block_rows, list[Lists](), []
    starts = range(0, search.asked, size)  # of the chunks
    for number, sides in enumerate(_in_periods(search, size)):
        if sides.size > size:
            found += _on_its_own(search, sides, str(number), starts)
        else:
            small.append(sides)
    if small:
        work = partial(_in_task, search.measure.metric, plan.k, starts)
        tasks = [sides.in_one_task(search.measure, work) for sides in small]
        blocks = search.run(partial(search.in_batches, "part-small", len(tasks), tasks.__getitem__))
        found += zip(blocks, (sides.part.queries for sides in small), strict=True)
    alone = np.ones(search.asked, bool)
    for _, queries in found:
        alone[queries] = False
    for chunk in plan.query_blocks:
        if len(queries := chunk.start + np.flatnonzero(alone[chunk.start : chunk.stop])):
            found.append((partial(_blank, queries, plan.k, starts), queries))

    edges = [*(chunk.start for chunk in plan.query_blocks), search.asked]
    passes = plan_shuffle(np.diff([np.searchsorted(own, edges) for _, own in found]), size)
    done = shuffle(
        f"{search.tag}-found",
        lambda: [block for block, _ in found],
        passes,
        lambda _: in_source_order,
        search.context.checkpoints,
    )
    clear(search)
    return done


def _in_periods(search: Search, size: int) -> Iterator[Sides]:
    """Small parts are left whole, for their tasks to cut."""
    for sides in sides_by_value(search, size):
        if sides.size <= size:
            yield sides
            continue
        part, reference, queries = sides
        whole, asked = Part(*(np.arange(len(each)) for each in part)), queries or reference
        for period in by_time(whole, reference.filters, asked.filters, size):
            if max(map(len, period)) <= size:
                yield Sides(period.of(part), reference.take(period[0]), asked.take(period[1]))
                continue
            how = posed(period, reference.filters, queries.filters if queries else None)
            theirs, ours = (
                replace(reference.take(how.reference), filters=how.reference_filters),
                None,
            )
            if how.queries is not None:
                ours = replace(asked.take(how.queries), filters=how.query_filters)
            yield Sides(Part(how.reference, how.asked).of(part), theirs, ours)


def _on_its_own(search: Search, sides: Sides, name: str, starts: range) -> Iterator[Lists]:
    found, rows = sides.on_its_own(search, name).nearest(), shared(sides.part.reference)
    asking = are_asking((sides.queries or sides.reference).filters)
    for block, chunk in zip(found.blocks, found.chunks, strict=True):
        own = slice(chunk.start, chunk.stop)
        queries = np.where(asking[own], sides.part.queries[own], -1)  # A shuffle drops the -1.
        yield task("renumber", partial(_placed, queries, starts), rows, block), queries[asking[own]]


def _in_task(
    metric: Metric, k: int, starts: range, part: Part, reference: Mapped, queries: Mapped | None
) -> Arrays:
    best = nearest_here(metric, reference, queries, k)
    return _placed(part.queries, starts, part.reference, best._asdict())


def _blank(queries: np.ndarray, k: int, starts: range) -> Arrays:
    return _by_chunk(blank(len(queries), k), queries, starts)


def _placed(queries: np.ndarray, starts: range, reference: np.ndarray, block: Any) -> Arrays:
    lists = fetch(block)
    lists |= {"neighbor": renumbered(lists["neighbor"], reference)}
    return _by_chunk(lists, queries, starts)


def _by_chunk(lists: Arrays, queries: np.ndarray, starts: range) -> Arrays:
    return split(range(len(starts)), lists | {"positions": queries, "key": queries // starts.step})
