"""A folder of Parquet files as one table, as Spark, Dask and Arrow write it.

A sub-folder such as kind=oak gives its rows a column.
"""

from collections.abc import Iterator
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from bregdask._data.formats.folders import parquet_parts
from bregdask._data.formats.tabular.columnar import Table
from bregdask._data.formats.tabular.parquet import parquet_table
from bregdask._errors import InputError
from bregdask._store.paths import public_name

_NULL = "__HIVE_DEFAULT_PARTITION__"
Part = tuple[Table, dict[str, str]]  # with its partition keys


def parquet_folder_table(url: str) -> Table:
    name = public_name(url)
    found = {path: (parquet_table(part), _keys(path)) for path, part in parquet_parts(url).items()}
    found = {path: part for path, part in found.items() if part[0].rows}
    if not found:
        raise InputError(f"{name} has no rows. Export it again, or leave it out.")
    schemas = {path: _schema(*part) for path, part in found.items()}
    (first, usual), *others = schemas.items()
    for path, schema in others:
        if unshared := sorted(set(schema.names) ^ set(usual.names)):
            raise InputError(
                f"{name}: only one of {first} and {path} has the column {unshared[0]!r}. Keep one "
                "table in a folder, or name its files with a glob."
            )
    try:
        schema = pa.unify_schemas(list(schemas.values()), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{name}: its files differ in type ({error}). Write them alike.") from None
    parts = list(found.values())
    return Table(schema, sum(table.rows for table, _ in parts), partial(_read, parts, schema))


def _keys(path: str) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {unquote(key): "" if value == _NULL else unquote(value) for key, value in pairs}


def _schema(table: Table, keys: dict[str, str]) -> pa.Schema:
    """Each file has dictionaries of its own."""
    fields = [
        each.with_type(each.type.value_type) if pa.types.is_dictionary(each.type) else each
        for each in table.schema
    ]
    fields += [pa.field(key, pa.string()) for key in keys if key not in table.schema.names]
    return pa.schema(fields, table.schema.metadata)


def _read(
    parts: list[Part], schema: pa.Schema, titles: list[str], size: int
) -> Iterator[dict[str, pa.Array]]:
    for table, keys in parts:
        own = [title for title in titles if title in table.schema.names]
        for columns in table.parts(own or table.schema.names[:1], size):
            rows = len(next(iter(columns.values())))
            yield {
                title: columns[title].cast(schema.field(title).type, safe=False)
                if title in own
                else pa.repeat(keys[title], rows)
                for title in titles
            }
