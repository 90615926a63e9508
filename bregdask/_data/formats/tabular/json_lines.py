"""JSON lines, with an object for each row. Arrow parses them, a block of lines at a time."""

import json
from collections.abc import Iterator
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.json

from bregdask._data.formats.changes import stamp
from bregdask._data.formats.tabular.columnar import Table, by_name
from bregdask._data.formats.text.lines import open_lines
from bregdask._errors import InputError
from bregdask._store.paths import public_name


def json_lines_table(url: str) -> Table:
    schema, rows = _survey(url, json.dumps(stamp(url)))
    return Table(schema, rows, partial(_parts, url, schema))


@lru_cache(1024)
def _survey(url: str, version: str) -> tuple[pa.Schema, int]:
    """Any line may bring a new key, or a column's first fraction. This is kept for each version."""
    schema, rows = pa.schema([]), 0
    for table in _blocks(url, None):
        own = [
            f.with_type(pa.string()) if pa.types.is_timestamp(f.type) else f for f in table.schema
        ]
        try:
            schema = pa.unify_schemas([schema, pa.schema(own)], promote_options="permissive")
        except pa.ArrowException as error:
            raise _unreadable(url, rows, error) from None
        rows += len(table)
    return schema, rows


def _blocks(url: str, schema: pa.Schema | None) -> Iterator[pa.Table]:
    rows, parsing = 0, pyarrow.json.ParseOptions(explicit_schema=schema)
    with open_lines(url, None) as lines:
        for content in (block.encode() for block in lines.blocks() if not block.isspace()):
            whole = pyarrow.json.ReadOptions(block_size=len(content) + 1)
            try:
                table = pyarrow.json.read_json(pa.BufferReader(content), whole, parsing)
            except pa.ArrowException as error:
                raise _unreadable(url, rows, error) from None
            rows += len(table)
            yield table


def _parts(
    url: str, schema: pa.Schema, titles: list[str], size: int
) -> Iterator[dict[str, pa.Array]]:
    for table in _blocks(url, schema):
        yield from map(by_name, table.select(titles).to_batches(size))


def _unreadable(url: str, rows: int, error: Exception) -> InputError:
    counted = f", counting from row {rows:,}" * bool(rows)
    return InputError(
        f"{public_name(url)} cannot be read as JSON lines ({str(error).strip()}{counted}). Write "
        "one object on each line, with one type of value for each key."
    )
