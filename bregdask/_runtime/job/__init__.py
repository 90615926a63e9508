"""What the runtime asks of a job. It never asks which command a job belongs to."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import PrivateAttr

from bregdask._options import Planning, Reading, Running
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.measure import Measure
    from bregdask._neighbors.index import Index
    from bregdask._runtime.job.inputs import Input
    from bregdask._tasks.context import Context
    from bregdask._tasks.digests import Digests


@dataclass(frozen=True)
class Outcome:
    """What a flow returns. `plan` is the text of a dry run."""

    url: str
    state: Literal["finished", "up to date", "planned"]
    plan: str | None = None
    summary: Any = field(default=None, repr=False, compare=False)  # if `url` is no store
    empty: bool = field(default=False, repr=False)  # with no new files, `url` is the job's folder
    refused: str = field(default="", repr=False)  # why some new files are not in the result

    @property
    def has_result(self) -> bool:
        return self.state != "planned" and not self.empty


class Size(NamedTuple):
    """How large a job is, going by the shapes of its inputs."""

    reference: int
    queries: int | None  # None if the reference set's rows are the queries
    output_bytes: int = 0  # of the result's large arrays, before compression
    at_most: bool = False  # whether `output_bytes` is only a limit
    k: int | None = None  # None if the job makes one pass and no search
    advice: str = ""  # how else to get a smaller result, as the end of a sentence


class Searching(NamedTuple):
    """One of a job's searches, as far as a dry run can tell."""

    measure: Measure
    reference: int
    queries: int | None
    k: int
    transform: str = "none"
    times: float = 1  # how often it is expected to run
    threshold: float | None = None  # of a search for pairs
    one_of_many: bool = False  # as in a `Search`
    features: xr.Dataset | None = None  # the reference set, if it is not the job's first input
    of: Index | None = None  # the index of those


class Job(Running):
    """The values of a command's options, and how to compute its result from them."""

    name: ClassVar[str]
    kinds: ClassVar[tuple[str, ...]]  # of the stores that it may write
    incremental: ClassVar[bool] = False  # whether it can build on a previous result
    copies_source: ClassVar[bool] = False  # whether the source, as it is read, is the result
    kernels: ClassVar[str] = "search"  # which of `_kernels/ahead.py`'s to compile on other cores
    # Given this, an `out` such as x.csv is refused: "--out x.csv names a file, and ...".
    table_advice: ClassVar[str] = ""
    # Options that the input settles if they are None, with the values that it may give them.
    settled_by_input: ClassVar[dict[str, tuple[Any, ...]]] = {}

    # Datasets and costs that Python gave for options. Their fields then only describe them.
    _objects: dict[str, Any] = PrivateAttr(default_factory=dict)

    @property
    def kind(self) -> str:
        return self.kinds[0]

    @property
    def quadratic(self) -> bool:
        """Whether the result is a matrix of rows by rows. It is then sized before reading."""
        return False

    @property
    def keeps_chunks(self) -> bool:
        """Whether the work lies in writing one lazy matrix, whose chunks a resumed run keeps."""
        return self.quadratic

    def value(self, name: str) -> Any:
        """An option's value: the object that Python gave, or else the field's."""
        return self._objects.get(name, dict(self).get(name))

    def pinned(self) -> Self:
        """The job for one run, in which a stored model, say, may be read but must not change."""
        return self

    def paths(self) -> dict[str, Any]:
        """The options that name something to read, each with its path or list of paths."""
        return {k: v for k, v in self if v and self.traits(k).path and k not in self._objects}

    def named_paths(self) -> list[str]:
        """Every path and glob that the options name for reading, any previous result included."""
        named = [*self.paths().values(), self.value("previous")]
        flat = (path for each in named for path in (each if isinstance(each, list) else [each]))
        return [path for path in flat if isinstance(path, str)]

    def inputs(self) -> list[Input]:
        """The feature sets to read, the sources first."""
        from bregdask._runtime.job.inputs import Input

        reading = Reading.of(self)
        found: list[Input] = []
        for name, path in self:
            if self.traits(name).feature_set and path is not None:
                urls = path if isinstance(path, list) else [path]
                own = found[0].reading_for_others() if found else reading
                found.append(Input(name, urls, own, self._objects.get(name), bool(found)))
        return found

    def read_by_workers(self, inputs: list[Input]) -> list[str]:
        """The paths that every worker must be able to see, besides the output."""
        from bregdask._store.paths import absolute
        from bregdask._store.store import read_attributes

        stores = [url for each in inputs if (url := each.store)]
        previous = self.value("previous")
        if self.incremental and isinstance(previous, str) and read_attributes(previous):
            stores.append(absolute(previous))
        return stores

    def fingerprint(self, inputs: list[Input], digests: Digests) -> str:
        """A digest of the values that the job reads."""
        from bregdask._runtime.job.inputs import fingerprint

        own_costs = any(self.traits(name).measure for name in self._objects)
        return fingerprint(inputs, digests, self.resolve_measures() if own_costs else [])

    def details(self, inputs: list[Input]) -> list[Any]:
        """What else of its input shapes the result, in JSON's types."""
        return [names for each in inputs if (names := each.names())]

    def check_sources(self) -> None:
        """Read them through and raise their faults, without the search. For `only_new`."""

    def resolve_measures(self) -> list[Measure]:
        """The measures that the options name, with their parameters. An unknown one is refused."""
        return []

    def size(self, rows: list[int], width: int) -> Size:
        """The job's size, given the rows of each input and the number of features."""
        return Size(rows[0], rows[1] if len(rows) > 1 else None)

    def searches(self, size: Size, width: int) -> list[Searching]:
        """Those of a job of this size. Each measure's largest comes before its others."""
        if size.k is None:
            return []
        shape = size.reference, size.queries, size.k, self.value("transform") or "none"
        threshold = self.value("threshold")
        return [Searching(each, *shape, threshold=threshold) for each in self.resolve_measures()]

    def search_options(self) -> dict[str, Any]:
        """Its part of a `Context`."""
        how = Planning.of(self).model_dump(include={"block_rows", "strategy"})
        if "recall" in type(self).model_fields:
            how |= self.model_dump(include={"recall", "seed"}) | {"suggests_recall": True}
        return how

    def result(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        """That of `compute`, with the recall that its searches reached."""
        from bregdask._kernels.ahead import compiling_ahead
        from bregdask._tasks.resources import local_threads

        with compiling_ahead(self.kernels, local_threads()):
            result = self.compute(data, context)
        if context.recall == 1:
            return result
        measured = dict(zip(schema.RECALL, context.lowest_recall, strict=True))
        return result.assign(schema.build(self.kind, measured).variables)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        """The result, which may be lazy. `data` has the inputs and any previous one by option."""
        raise NotImplementedError
