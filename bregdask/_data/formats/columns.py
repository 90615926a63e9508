"""What each column of a source is for: a feature, a role such as the label, or nothing."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from bregdask._data.wording import some
from bregdask._errors import InputError, option, suggest
from bregdask._options import Reading
from bregdask._preprocess.columns import Name, check_width, option_of
from bregdask._store.sparse_array import SparseArray, canonical, check_sparse_width

ANSWERS = ("label", "target")  # A set has one of these at most.
FILTERS = ("same", "time")  # They say which rows may be a row's neighbours.
ROLES = ("id", *ANSWERS, "group", *FILTERS)
TYPED = ("categorical", "text", "date")  # They are read as text, and become features.
LISTED = ("keep", *TYPED)  # Each column of these has a role of its own, such as keep:note.
_ID = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|idx|index|row([ _]?(no|num|number))?)|.*[a-z](Id|ID)"
)

log = logging.getLogger("bregdask")


@dataclass(frozen=True)
class Request:
    """What the user asked for. A query set may lack any of the reference set's other columns."""

    reading: Reading
    optional: bool = False
    width: int | None = None  # the reference set's numeric columns, which tell if `last` is one
    wanted: Sequence[Name] | None = None  # a model's numeric columns. Any others are left out.
    numbers: Sequence[Name] = ()  # the columns that a survey found to be mostly numbers
    dates: Sequence[Name] = ()  # and those of dates, which the user has not named

    @property
    def for_reference(self) -> bool:
        """Whether the source is no test or query set, which may be in another format."""
        return not self.optional and self.width is None

    @property
    def answer(self) -> str:
        """The role of the column that a format sets apart for the label."""
        return "target" if self.reading.target else "label"

    def specs(self) -> list[tuple[str, str]]:
        """Each role that an option gives to a column, and what the user typed for it."""
        roles = [(role, getattr(self.reading, role)) for role in ROLES]
        roles += [(f"{name}:{s}", s) for name in LISTED for s in getattr(self.reading, name)]
        drops = [("drop", spec) for spec in self.reading.drop]
        return [(role, spec) for role, spec in roles + drops if spec is not None]

    def without(self, *roles: str, drop: Collection[str] = ()) -> "Request":
        """The same request, less the options that have been dealt with."""
        changes: dict[str, Any] = dict.fromkeys(set(roles) & set(ROLES))
        changes["drop"] = [spec for spec in self.reading.drop if spec not in drop]
        for name in LISTED:
            changes[name] = [s for s in getattr(self.reading, name) if f"{name}:{s}" not in roles]
        return self.changed(**changes)

    def changed(self, **options: Any) -> "Request":
        return replace(self, reading=self.reading.model_copy(update=options))


@dataclass
class Columns:
    features: Sequence[Name]
    positions: Sequence[int]  # of the features in the source, from 0
    roles: dict[str, int]  # the position of each column that is read as text, such as the label
    titles: dict[str, Name]  # and their names
    dropped: list[Name] = field(default_factory=list)
    numeric: list[Name] = field(default_factory=list)  # the features that --numeric names

    def listed(self, name: str) -> dict[str, Name]:
        """The role and the title of each kept column, or of each categorical one."""
        roles = {title: role for role, title in self.titles.items() if option_of(role) == name}
        return {role: title for title, role in roles.items()}

    def with_unknown(self, positions: Collection[int], name: str) -> "Columns":
        """With these features read as text, for a survey to find their types."""
        titles = dict(zip(self.positions, self.features, strict=True))
        unknown = {at: title for at, title in titles.items() if at in positions}
        for title, count in Counter(self.features).items():
            if count > 1 and title in unknown.values():
                raise InputError(f"{name} has {count} columns {title!r}. Rename one.")
        return replace(
            self,
            features=[title for at, title in titles.items() if at not in unknown],
            positions=[at for at in titles if at not in unknown],
            roles=self.roles | {f"infer:{title}": at for at, title in unknown.items()},
            titles=self.titles | {f"infer:{title}": title for title in unknown.values()},
        )

    def split(self, x: Any) -> tuple[Any, dict[str, np.ndarray]]:
        """The features of these dense or sparse rows, and each column that has a role."""
        x = canonical(x) if (sparse := issparse(x)) else x
        features = x if len(self.positions) == x.shape[1] else x[:, np.array(self.positions, int)]
        texts = {
            role: x[:, [at]].toarray().ravel() if sparse else x[:, at]
            for role, at in self.roles.items()
        }
        return SparseArray.of(features) if sparse else features, texts


def fold(name: Name) -> str:
    """Text with the differences of case, spacing and Unicode form taken out."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def is_named_like_id(title: Name) -> bool:
    return isinstance(title, str) and _ID.fullmatch(title.strip()) is not None


def is_position(spec: str) -> bool:
    return re.fullmatch(r"first|last|#?-?[0-9]{1,18}", fold(spec)) is not None


def assign(
    names: Sequence[Name],
    request: Request,
    source: str,
    index: Collection[int] = (),
    *,
    sparse: bool = False,
) -> Columns:
    """Give each column its role. Columns in `index` number the rows, and are never features."""
    (check_sparse_width if sparse else check_width)(len(names), source)
    specs = request.specs()
    kept = {at for role, spec in specs if option_of(role) == "keep" for at in find(names, spec)}
    specs += [
        ("numeric", spec)
        for spec in request.reading.numeric
        if request.for_reference or (kept and kept & set(find(names, spec)))
    ]
    if sparse:
        for name in (*TYPED, "missing"):
            if getattr(request.reading, name):
                raise not_for_sparse(name, source)
        unnamed = isinstance(names, range) and not any(is_position(spec) for _, spec in specs)
        if not specs or (unnamed and request.optional):  # They may be too many to list.
            return Columns(names, range(len(names)), {}, {})
    if len(names) - 1 in index and not any(fold(name) == "last" for name in names):
        # In Parquet, pandas puts its index after the columns that the user knows of.
        last = max(set(range(len(names))) - set(index), default=0) + 1
        specs = [(role, f"#{last}" if fold(spec) == "last" else spec) for role, spec in specs]
    if request.optional and request.width is not None:
        specs = _specs_for_queries(names, specs, len(names) - len(index) - request.width, source)
    if request.width is not None:  # Even a test set may lack a kept column.
        specs = [
            (role, spec)
            for role, spec in specs
            if option_of(role) != "keep" or _choose(names, [(role, spec)], source, True)
        ]
    chosen = _choose(names, specs, source, request.optional)
    numeric = sorted(at for at, options in chosen.items() if "numeric" in options)
    for at in numeric:
        chosen[at] = [role for role in chosen[at] if role != "numeric"]
        if others := [option(option_of(role)) for role in chosen[at] if option_of(role) != "keep"]:
            raise InputError(
                f"{source}: column {names[at]!r} is given to both {option('numeric')} and "
                f"{others[0]}. Keep one of them."
            )
    index = set(index) - set(numeric)
    roles = {role: at for at, options in chosen.items() for role in options if role != "drop"}
    for role, spec in specs:
        if spec.isdecimal() and spec in names and names.index(spec) + 1 != int(spec):
            log.warning(
                f"{source}: {option(option_of(role), spec)} was taken for the column with that "
                f"header. For the position, write '#{spec}'."
            )
    for at in set(index) - set(chosen):
        log.warning(
            f"{source}: column {at + 1} is a row index, and was left out. "
            f"To keep it as ids, add {option('id', at + 1)}."
        )
    positions = [at for at in range(len(names)) if at not in chosen and at not in index]
    positions = sorted(positions + numeric)
    if request.wanted is not None:
        extra = set(extra_columns([names[at] for at in positions], request.wanted, source))
        positions = [at for number, at in enumerate(positions) if number not in extra]
    categorical: dict[int, str] = {}
    for role, at in roles.items():
        if (name := option_of(role)) in TYPED and categorical.setdefault(at, name) != name:
            raise InputError(
                f"{source}: column {names[at]!r} is given to both {option(categorical[at])} and "
                f"{option(name)}. Keep one of them."
            )
    for role in (role for role in ANSWERS if roles.get(role) in categorical):
        raise InputError(
            f"{source}: column {names[roles[role]]!r} is the {role}, so as a feature it would "
            f"give the answer away. Take it out of {option(categorical[roles[role]])}."
        )
    for title, count in Counter(names[at] for at in categorical).items():
        if count > 1:
            raise InputError(f"{source} has {count} categorical columns {title!r}. Rename one.")
    if not positions and not categorical:
        raise InputError(
            f"{source} has no feature columns: its {len(names)} column(s) are the label, the id, "
            f"the group, kept or dropped. Check those options and {option('separator')}."
        )
    titles = {role: names[at] for role, at in roles.items()}
    dropped = [names[at] for at, options in chosen.items() if "drop" in options]
    features = [names[at] for at in positions]
    return Columns(features, positions, roles, titles, dropped, [names[at] for at in numeric])


def extra_columns(names: Sequence[Name], wanted: Sequence[Name], source: str) -> list[int]:
    """The positions of those that a model has no use for, if all that it needs are named."""
    if len(names) <= len(wanted) or not all(isinstance(name, str) for name in (*names, *wanted)):
        return []
    needed, own = set(map(fold, wanted)), list(map(fold, names))
    extra = [at for at, name in enumerate(own) if name not in needed] if needed <= {*own} else []
    if extra:
        shown = some([names[at] for at in extra], 8)
        log.info(f"{source}: left out {shown}, which the model does not use.")
    return extra


def not_for_sparse(name: str, source: str) -> InputError:
    return InputError(
        f"{source} is sparse, and {option(name)} is for tables. Leave it out: a value that is not "
        "stored is 0."
    )


def _specs_for_queries(
    names: Sequence[Name], specs: list[tuple[str, str]], spare: int, source: str
) -> list[tuple[str, str]]:
    """The options that still apply to a file with so many columns to spare beside the features."""
    needed = [(role, spec) for role, spec in specs if option_of(role) in TYPED]
    if spare <= sum(1 if find(names, spec) else spec.count(",") + 1 for _, spec in needed):
        gone = [
            (role, spec) for role, spec in specs if is_position(spec) and (role, spec) not in needed
        ]
        width = len(names) + len({spec for _, spec in gone})
    else:
        gone = [(role, spec) for role, spec in specs if role in ANSWERS and is_position(spec)]
        width = len(names) + 1
        if not gone or spare != len(_choose([*names, width], specs, source, True)) - 1:
            return specs
        log.warning(
            f"{source} has one column fewer than the reference set, taken for the {gone[0][0]}."
        )
    absent = {at + 1 for _, spec in gone for at in find(range(1, width + 1), spec)}

    def moved(spec: str) -> str:
        digits = spec.removeprefix("#")
        if not digits.isdecimal() or spec in names:
            return spec
        before = sum(at < int(digits) for at in absent)
        return f"#{int(digits) - before}" if before else spec

    return [(role, moved(spec)) for role, spec in specs if (role, spec) not in gone]


def _choose(
    names: Sequence[Name], specs: list[tuple[str, str]], source: str, optional: bool
) -> dict[int, list[str]]:
    """The options that pick each position."""
    chosen = defaultdict(list)
    for role, spec in specs:
        name = option_of(role)
        several = name not in ROLES and not find(names, spec)
        for part in spec.split(",") if several else [spec]:
            found = find(names, part)
            if len(found) > 1 and role != "drop":
                raise InputError(
                    f"{source}: {part!r} for {option(name)} fits columns {found[0] + 1} and "
                    f"{found[1] + 1}. Give the position instead."
                )
            if not found and not optional:
                raise InputError(
                    f"{source} has no column {part!r} for {option(name)}. {_hint(names, part)}"
                )
            for at in found:
                chosen[at].append(f"{name}:{part}" if several and name in LISTED else role)
    return chosen


def find(names: Sequence[Name], spec: str) -> list[int]:
    """The positions, from 0, that a header, first, last, 3 or #3 stands for."""
    headers = [(at, name) for at, name in enumerate(names) if isinstance(name, str)]
    wanted = fold(spec).removeprefix("# ")  # a leading '# ' is not part of a header
    if found := [at for at, name in headers if name == spec]:
        return found
    if found := [at for at, name in headers if fold(name) == wanted]:
        return found
    if not is_position(spec):
        return []
    position = int({"first": 1, "last": len(names)}.get(wanted, wanted.lstrip("#")))
    return [position - 1] if 1 <= position <= len(names) else []


def _hint(names: Sequence[Name], spec: str) -> str:
    if is_position(spec):
        return f"Positions run from 1 to {len(names)}, which is also 'last'."
    if not isinstance(names[0], str):
        return "Its columns have no names, so give first, last or a position from 1."
    return suggest(spec, map(str, names))


def order_like(
    names: Sequence[Name], wanted: Sequence[Name], source: str, other: str
) -> list[int] | None:
    """Where each wanted feature is among `names`, or None if they stand in that order already."""
    named = all(isinstance(name, str) for name in [*names[:1], *wanted[:1]])
    mine, theirs = (list(map(fold, each)) if named else [] for each in (names, wanted))
    if mine == theirs:
        if len(names) == len(wanted):
            return None
        raise InputError(
            f"{source} has {len(names):,} features, and {other} has {len(wanted):,}. Both need "
            f"the same features: check {option('label')}, {option('id')} and {option('drop')}."
        )
    if len(set(theirs)) < len(theirs):  # as with x and X, where the case matters
        mine, theirs = list(map(str, names)), list(map(str, wanted))
    lacking, extra = Counter(theirs) - Counter(mine), Counter(mine) - Counter(theirs)
    if lacking or extra:
        faults = [
            f"{verb} {some(titles)}"
            for verb, titles in (
                ("lacks", [n for n, key in zip(wanted, theirs, strict=True) if key in lacking]),
                ("adds", [n for n, key in zip(names, mine, strict=True) if key in extra]),
            )
            if titles
        ]
        raise InputError(
            f"{source} does not have the feature columns of {other}: it {' and '.join(faults)}. "
            + ("Add or rename them." if lacking else f"Leave them out, as with {option('drop')}.")
        )
    positions = defaultdict(list)
    for at, key in enumerate(mine):
        positions[key].append(at)
    return [positions[key].pop(0) for key in theirs]
