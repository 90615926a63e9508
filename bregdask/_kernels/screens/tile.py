"""One register tile, described once for every back end and emitted as LLVM vector code.

    closeness[i, j] = row_bias[i] + column_bias[j] + dot(row i, column j)

For the Manhattan distance, minus the sum of absolute differences stands for the dot product.
A pair survives when its closeness reaches the cutoff of its row or of its column, and the two are
in different groups. Most tiles have no survivor, and then nothing leaves the registers.

The intrinsics take addresses, not arrays, which keeps reference counting out of the inner loop.
An *edge* is one side of the tile: its words, and its biases, cutoffs and groups.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from bregdask._kernels.jit import call, cgutils, intrinsic, on_arm
from bregdask._kernels.screens import amx
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.choice import TILES

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class _Edge(NamedTuple):
    words: ir.Value
    bias: ir.Value
    cutoff: ir.Value
    group: ir.Value


class Tile:
    """Emits the code of one tile, or of several with the same rows, as if they lay side by side."""

    def __init__(self, builder: ir.IRBuilder, backend: Backend, rows: Any, columns: Any) -> None:
        self.builder, self.backend = builder, backend
        self.word = _INT32 if backend.levels else ir.FloatType()
        self.rows = _Edge(*cgutils.unpack_tuple(builder, rows))
        edges = cgutils.unpack_tuple(builder, columns)
        self.columns = [_Edge(*edges[n : n + 4]) for n in range(0, len(edges), 4)]

    def _at(self, address: ir.Value, index: Any, kind: ir.Type) -> ir.Value:
        index = _INT64(index) if isinstance(index, int) else index
        byte = self.builder.add(address, self.builder.mul(index, _INT64(4)))
        return self.builder.inttoptr(byte, kind.as_pointer())

    def _vectors(self, field: str, word: ir.Type, depth: int = 1, past: Any = 0) -> list[ir.Value]:
        """The columns' values in this field of their edges, after so many words."""
        kind = ir.VectorType(word, self.backend.lanes)
        starts = [self._at(getattr(edge, field), past, kind) for edge in self.columns]
        return [
            self.builder.load(self.builder.gep(start, [_INT64(v)]), align=4)
            for start in starts
            for v in range(self.backend.vectors * depth)
        ]

    def _broadcast(self, address: ir.Value, index: Any, word: ir.Type, depth: int = 1) -> ir.Value:
        """A vector that repeats the `depth` words at this index."""
        unit, count = word if depth == 1 else ir.IntType(32 * depth), self.backend.lanes // depth
        blank = ir.VectorType(unit, count)(ir.Undefined)
        value = self.builder.load(self._at(address, index, unit), align=4)
        first = self.builder.insert_element(blank, value, _INT32(0))
        repeated = self.builder.shuffle_vector(first, blank, ir.VectorType(_INT32, count)(None))
        return self.builder.bitcast(repeated, ir.VectorType(word, self.backend.lanes))

    def _pick(self, lanes: Sequence[int], x: ir.Value, y: ir.Value) -> ir.Value:
        """These lanes of two vectors laid end to end."""
        return self.builder.shuffle_vector(x, y, ir.VectorType(_INT32, len(lanes))(list(lanes)))

    def _reaches(self, x: ir.Value, y: ir.Value) -> ir.Value:
        compare = self.builder.icmp_signed if self.backend.levels else self.builder.fcmp_ordered
        return compare(">=", x, y)

    def _larger(self, x: ir.Value, y: ir.Value) -> ir.Value:
        """Of the two ways to write this for floats, x86 and ARM each do one in one instruction."""
        if on_arm() and not self.backend.levels:
            return call(self.builder, f"llvm.maxnum.v{x.type.count}f32", x.type, x, y)
        compare = self.builder.icmp_signed if self.backend.levels else self.builder.fcmp_ordered
        return self.builder.select(compare(">", x, y), x, y)

    def _bits(self, flags: ir.Value) -> ir.Value:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(flags.type.count)), _INT64)

    def closeness(self, words: ir.Value) -> Iterable[list[ir.Value]]:
        """Of vectors of this many words, by row."""
        builder, backend, height = self.builder, self.backend, self.backend.height
        add = builder.add if backend.levels else builder.fadd
        row_bias = [
            self._broadcast(self.rows.bias, r, self.word, height)
            for r in range(0, backend.rows, height)
        ]
        if backend.depth == 1:
            column_bias = self._vectors("bias", self.word)
            return self._sums([[add(r, c) for c in column_bias] for r in row_bias], words)
        # A column takes two lanes while it is summed, and each row's total is in one of them.
        sums = self._sums([[r] * 2 * backend.vectors for r in row_bias], words)
        column_bias = self._vectors("bias", self.word)
        return [
            [
                add(self._pick(range(row, 2 * backend.lanes, 2), *line[2 * v : 2 * v + 2]), bias)
                for v, bias in enumerate(column_bias)
            ]
            for line in sums
            for row in range(height)
        ]

    def _row(self, r: int, done: ir.Value, words: ir.Value) -> ir.Value:
        """A vector that repeats the next words of the rows that one step takes."""
        builder, backend, depth = self.builder, self.backend, self.backend.depth
        if not backend.interleaved_rows:
            index = builder.add(builder.mul(words, _INT64(r)), done)
            return self._broadcast(self.rows.words, index, self.word, depth)
        lanes, lane = backend.lanes, r * depth % backend.lanes
        index = builder.add(builder.mul(done, _INT64(backend.rows)), _INT64(r * depth - lane))
        kind = ir.VectorType(self.word, lanes)
        vector = builder.load(self._at(self.rows.words, index, kind), align=4)
        taken = depth * backend.height
        return self._pick([lane + n % taken for n in range(lanes)], vector, vector)

    def _sums(self, initial: list[list[ir.Value]], words: ir.Value) -> list[list[ir.Value]]:
        builder, backend, depth = self.builder, self.backend, self.backend.depth
        assert backend.step is not None

        def signed(value: ir.Value) -> ir.Value:
            return builder.sub(value.type(None), value) if backend.negated else value

        totals = [[cgutils.alloca_once_value(builder, signed(x)) for x in row] for row in initial]
        with cgutils.for_range(builder, builder.udiv(words, _INT64(depth))) as loop:
            done = builder.mul(loop.index, _INT64(depth))
            past = builder.mul(done, _INT64(backend.columns))
            columns = self._vectors("words", self.word, depth, past)
            for r, row_totals in enumerate(totals):
                row = self._row(r * backend.height, done, words)
                for total, vector in zip(row_totals, columns, strict=True):
                    builder.store(backend.step(builder, builder.load(total), vector, row), total)
        return [[signed(builder.load(total)) for total in row_totals] for row_totals in totals]

    def survivors(self, words: ir.Value, masks: ir.Value, out: ir.Value | None = None) -> ir.Value:
        """The body of `tile_survivors`. With any survivor, every closeness is written to `out`."""
        closeness = list(self.closeness(words))
        found = self._any_survivor(closeness)
        with self.builder.if_then(found, likely=False):
            self._store_masks(closeness, masks)
            if out is not None:
                self.store_values(closeness, out, _INT64(self.backend.columns))
        return found

    def _any_survivor(self, closeness: list[list[ir.Value]]) -> ir.Value:
        """Compares only the maxima along each row and down each column."""
        cutoffs = [self._broadcast(self.rows.cutoff, r, self.word) for r in range(len(closeness))]
        cutoffs += self._vectors("cutoff", self.word)
        lines = [*closeness, *zip(*closeness, strict=True)]
        hits = [
            self._reaches(reduce(self._larger, line), cutoff)
            for line, cutoff in zip(lines, cutoffs, strict=True)
        ]
        anywhere = reduce(self.builder.or_, hits)
        return self.builder.icmp_unsigned("!=", self._bits(anywhere), _INT64(0))

    def _store_masks(self, closeness: Iterable[list[ir.Value]], address: ir.Value) -> ir.Value:
        """A 64-bit mask for each row, with a bit for each survivor. Returns their union."""
        builder, union = self.builder, _INT64(0)
        for r, vectors in enumerate(closeness):
            row_cutoff = self._broadcast(self.rows.cutoff, r, self.word)
            row_group = self._broadcast(self.rows.group, r, _INT32)
            cutoffs = self._vectors("cutoff", self.word)
            groups = self._vectors("group", _INT32)
            mask = _INT64(0)
            for v, (value, cutoff, group) in enumerate(zip(vectors, cutoffs, groups, strict=True)):
                lower = builder.select(self._reaches(cutoff, row_cutoff), row_cutoff, cutoff)
                apart = builder.icmp_signed("!=", row_group, group)
                bits = self._bits(builder.and_(self._reaches(value, lower), apart))
                mask = builder.or_(mask, builder.shl(bits, _INT64(v * self.backend.lanes)))
            builder.store(mask, self._at(address, 2 * r, _INT64))
            union = builder.or_(union, mask)
        return union

    def store_values(
        self, closeness: Iterable[list[ir.Value]], address: ir.Value, stride: Any
    ) -> None:
        for r, vectors in enumerate(closeness):
            for v, value in enumerate(vectors):
                start = self.builder.mul(stride, _INT64(r))
                index = self.builder.add(start, _INT64(v * self.backend.lanes))
                self.builder.store(value, self._at(address, index, value.type), align=4)


class _MatrixTile(Tile):
    """Its sums are too many for the vector registers, so each row is loaded when it is needed."""

    def _stored_sums(self, words: ir.Value) -> ir.Value:
        (columns,) = self.columns
        return amx.sums(self.builder, self.rows.words, columns.words, columns.bias, words)

    def _by_row(self, sums: ir.Value) -> Iterator[list[ir.Value]]:
        builder, width, lanes = self.builder, self.backend.columns, self.backend.lanes
        for r in range(self.backend.rows):
            bias = self._broadcast(self.rows.bias, r, self.word)
            places = (self._at(sums, r * width + c, bias.type) for c in range(0, width, lanes))
            yield [builder.add(builder.load(place), bias) for place in places]

    def closeness(self, words: ir.Value) -> Iterable[list[ir.Value]]:
        return self._by_row(self._stored_sums(words))

    def survivors(self, words: ir.Value, masks: ir.Value, out: ir.Value | None = None) -> ir.Value:
        """So large a tile often has one, and then a first test for any would be wasted."""
        sums = self._stored_sums(words)
        union = self._store_masks(self._by_row(sums), masks)
        found = self.builder.icmp_unsigned("!=", union, _INT64(0))
        if out is not None:
            with self.builder.if_then(found):
                self.store_values(self._by_row(sums), out, _INT64(self.backend.columns))
        return found


def tile_of(builder: ir.IRBuilder, backend: Backend, rows: Any, columns: Any) -> Tile:
    return (_MatrixTile if backend.line > 1 else Tile)(builder, backend, rows, columns)


def backend_of(tag: Any) -> Backend:
    (name,) = tag.dtype.fields
    return TILES[name]


@intrinsic(types.UniTuple(types.int64, 2))
def tile_shape(builder: ir.IRBuilder, tag: Any) -> ir.Value:
    """The tile's rows and columns, as compile-time constants."""
    backend = backend_of(tag)
    return cgutils.pack_array(builder, [_INT64(backend.rows), _INT64(backend.columns)])


@intrinsic(types.void)
def begin_tiles(builder: ir.IRBuilder, tag: Any) -> None:
    """A kernel calls this before its first tile, and `end_tiles` after its last."""
    if backend_of(tag).line > 1:
        amx.configure(builder)


@intrinsic(types.void)
def end_tiles(builder: ir.IRBuilder, tag: Any) -> None:
    if backend_of(tag).line > 1:
        amx.release(builder)


@intrinsic(types.boolean)
def tile_survivors(
    builder: ir.IRBuilder, tag: Any, rows: Any, columns: Any, steps: Any, masks: Any
) -> ir.Value:
    """Whether any pair reaches a cutoff. If so, each row's survivors are written to `masks`.

    `columns` may be two edges end to end. In a mask, the second's bits then follow the first's.
    """
    return tile_of(builder, backend_of(tag), rows, columns).survivors(steps, masks)


@intrinsic(types.void)
def tile_values(
    builder: ir.IRBuilder, tag: Any, rows: Any, columns: Any, steps: Any, out: Any, stride: Any
) -> None:
    """Write every pair's closeness to `out`, whose rows are `stride` words apart."""
    tile = tile_of(builder, backend_of(tag), rows, columns)
    tile.store_values(tile.closeness(steps), out, stride)


@intrinsic(types.int64)
def lowest_bit(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    """The position of the lowest set bit."""
    return call(builder, "llvm.cttz.i64", _INT64, mask, cgutils.true_bit)
