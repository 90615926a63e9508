from importlib import import_module

import pytest

import bregdask as bd

# All that these tests know of the package's insides: the sizes that small files must exceed.
SIZES = {
    "batch_bytes": ["bregdask._data.formats.rows.BATCH_BYTES"],
    "text_block": ["bregdask._data.formats.text.lines.BLOCK"],
    "text_head": ["bregdask._data.formats.text.delimited._HEAD_SIZE"],
    "longest_line": ["bregdask._data.formats.text.lines.MAX_LINE"],
    "parquet_band": ["bregdask._data.formats.tabular.parquet.BAND"],
    "parquet_large_group": ["bregdask._data.formats.tabular.parquet.LARGE_GROUP"],
    "sparse_values": [
        "bregdask._store.sparse_array.CHUNK_VALUES",
        "bregdask._data.formats.sparse.compressed_rows.CHUNK_VALUES",
    ],
    "chunk_rows": ["bregdask._store.store.CHUNK_ROWS"],
    "chunk_bytes": ["bregdask._store.store.CHUNK_BYTES"],
    "most_categories": ["bregdask._preprocess.encoding.MAX_CATEGORIES"],
    "seconds_between_progress_lines": ["bregdask._runtime.progress.SECONDS_BETWEEN_LINES"],
}


@pytest.fixture
def shrink(monkeypatch):
    """Set some of `SIZES`, as in shrink(chunk_rows=4)."""

    def shrink(**sizes):
        for name, size in sizes.items():
            for target in SIZES[name]:
                monkeypatch.setattr(target, size)

    # A module that is first imported after a change would keep the changed value.
    import_module("bregdask._data.features")
    return shrink


@pytest.fixture
def out(tmp_path):
    return tmp_path / "R.zarr"


@pytest.fixture
def command(cli):
    """`cli` with options as `read_features` takes them. It returns all that was printed."""

    def command(*words, status=0, **options):
        for name, given in options.items():
            flag = name.replace("_", "-")
            for value in given if isinstance(given, list) else [given]:
                switch = f"--{flag}" if value else f"--no-{flag}"
                words += (switch,) if isinstance(value, bool) else (f"--{flag}", value)
        ran = cli(*words, "--no-prefect", code=status)
        return ran.out + ran.err

    return command


@pytest.fixture
def result(command, out):
    """Run a command, and open the store that it wrote."""

    def result(*words, out=out, **options):
        command(*words, out=out, **options)
        return bd.open_result(out)

    return result


@pytest.fixture
def write(tmp_path):
    """Save text or bytes exactly as given, and return the path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write


@pytest.fixture
def refusal():
    """The message with which these sources and options are refused."""

    def refusal(*sources, **options):
        with pytest.raises(bd.InputError) as caught:
            bd.read_features(*sources, **options)
        return str(caught.value)

    return refusal
