"""Where the tests of searches and models reach inside: to shrink, count or interrupt."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pkgutil import resolve_name
from unittest import mock

from bregdask._metrics.catalogue import NAMES as MEASURES
from bregdask._metrics.catalogue import sparse_names
from bregdask._protocols.folds import assign_folds as folds_of
from bregdask._registry import STRATEGIES

__all__ = ["MEASURES", "STRATEGIES", "folds_of", "sparse_names"]

WATCHED = {
    "pruned kernel": "_neighbors.pruned.nearest.improve",
    "pruned kernel in memory": "_neighbors.memory.improve",
    "pair of blocks": "_neighbors.brute.nearest.search_pair",
    "search for pairs": "_neighbors.index.Index.pairs",
    "round": "_neighbors.brute.nearest._round",
    "candidates": "_kernels.topk.Collector.offer",
    "mapping": "_metrics.measure.Measure.vectors",
    "whitening": "_protocols.prepare.fit_whitening",
    "checkpoint read": "_runtime.output.checkpoints.read_block",
    "folds": "_selection.training.assign_folds",
    "estimate": "_selection.tuner.corrected",
}


@contextmanager
def patched(settings):
    with ExitStack() as stack:
        for path, value in settings.items():
            stack.enter_context(mock.patch(f"bregdask.{path}", value))
        yield


@contextmanager
def calls(what):
    """The arguments and the result of each call."""
    made, real = [], resolve_name(f"bregdask.{WATCHED[what]}")

    def watched(*arguments, **options):
        made.append((arguments, result := real(*arguments, **options)))
        return result

    with patched({WATCHED[what]: watched}):
        yield made


class Saves(list):
    """The name and the blocks of each checkpoint that is stored. One may be interrupted instead."""

    stop_after = None

    def __enter__(self):
        path = "_runtime.output.checkpoints.StoredCheckpoints.save"
        real = resolve_name(f"bregdask.{path}")

        def save(checkpoints, name, blocks):
            if len(self) == self.stop_after:
                self.stop_after = None
                raise KeyboardInterrupt
            handles = real(checkpoints, name, blocks)
            self.append((name, len(blocks)))
            return handles

        self._patch = patched({path: save})
        self._patch.__enter__()
        return self

    def __exit__(self, *error):
        self._patch.__exit__(*error)


@contextmanager
def chunks_read():
    """The variable of each chunk that is read from a store."""
    read, real = [], resolve_name("bregdask._store.store.CheckedStore.get")

    async def get(store, key, *arguments, **keywords):
        read.extend(key.split("/")[:1] if "/c/" in key else [])
        return await real(store, key, *arguments, **keywords)

    with patched({"_store.store.CheckedStore.get": get}):
        yield read


def small_cells(rows=16, fan_out=3):
    """Cells of few rows, shuffles in several passes, and threads for the least work."""
    return patched(
        {
            "_neighbors.pruned.partition.cell_size": lambda width, k: rows,
            "_neighbors.memory.cell_size": lambda width, k: rows,
            "_neighbors.memory._THREAD_CYCLES": 1e4,
            "_neighbors.pruned.partition._HELD_BLOCKS": 2,
            "_tasks.shuffle._FAN_OUT": fan_out,
        }
    )


def small_parts(scanned=12, cells=False):
    """A filtered search's task takes so many rows at a time, and if asked puts them in cells."""
    settings = {"in_task.SCANNED_ROWS": scanned, "parts._GROWTH": 2, "sides._MOST_PASSES": 2}
    if cells:
        settings |= {"in_task._cells_pay": lambda *_: True, "in_task.cell_size": lambda *_: 16}
    return patched({f"_neighbors.filtered.{name}": value for name, value in settings.items()})


def index_for_few_rows(**settings):
    return patched(
        {f"_neighbors.stored.{n}": v for n, v in (settings | {"_FEWEST_ROWS": 0}).items()}
    )


def index_for_any_model():
    """Its cells have fewer rows than a search needs, and are sorted in many blocks."""
    sizes = {"_CELL_ROWS": 8, "_SAMPLE_A_CELL": 4, "INDEX_ROWS": 32, "_BLOCK_VALUES": 1}
    return index_for_few_rows(_WIDEST_REACH=2, **sizes)


def ties_by_search(wanted):
    """As among many rows, where a longer search comes before a count of all of them."""
    return patched({"_neighbors.ties._FEW_ROWS": 0} if wanted else {})


def folds_fixed(folds):
    """Those of an evaluation."""
    return patched({"_protocols.prepare.assign_folds": lambda *arguments: folds})


def bands_of(blocks):
    return patched({"_neighbors.search.with_bands": lambda p, *_: replace(p, band_blocks=blocks)})


def short_rounds():
    return patched({"_neighbors.brute.rounds.ROUND_SECONDS": 0})


def threads(count):
    """A cluster that seems to have so many."""
    resources = resolve_name("bregdask._tasks.resources.Resources")
    return patched({"_tasks.resources.Resources.current": lambda: resources(count, 10**10, 1)})


def lists_a_task(places):
    return patched({"_neighbors.brute.large_k._LIST_PLACES": places})


def guessed_thresholds(guesses):
    return patched({"_kernels.sampled.guessed_thresholds": lambda *arguments: guesses})


def every_search_long():
    return patched({"_neighbors.strategy._LONG_SECONDS": 0})


def no_memory_to_spare():
    return patched({"_neighbors.memory._MEMORY_SHARE": 0})


def early_halving():
    return patched({"_selection.halving.FEWEST_ROWS": 100, "_selection.halving._FIRST_ROWS": 20})


def small_chunks():
    """Of 256 rows."""
    return patched({"_tasks.rows._CHUNK_BYTES": 1})


def small_passes():
    """A diagnosis takes its classes a few at a time, from chunks of 256 rows."""
    return patched({"_tasks.rows._CHUNK_ROWS": 256, "_audit.class_shapes._PASS_BYTES": 100_000})


def room_for_pairs(most, a_row=None):
    """In a search for duplicates."""
    limits = {"_MOST_PAIRS": most} | ({"_PAIRS_A_ROW": a_row} if a_row else {})
    return patched({f"_audit.duplicates.{name}": value for name, value in limits.items()})


def quick_hashes(function):
    return patched({"_tasks.hashes._quick_hashes": function})


def textures_unread(folder):
    """The feature set as a job gets it, before anything is computed."""
    feature_set = resolve_name("bregdask._preprocess.textures.folder.feature_set")
    return feature_set(str(folder), 1, 1, resolve_name("bregdask._monitor.Monitor")())


def few_splits(count):
    return patched({"_papers.tables.SPLITS": count})


def small_samples(rows):
    return patched({"_preprocess.fitting._MOST_SAMPLED_ROWS": rows})


def compiled_searches():
    """A function for a worker to run, which counts the versions of the pruning kernel."""
    return lambda: len(resolve_name("bregdask._kernels.cells.search._search").signatures)
