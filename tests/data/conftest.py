import pytest

import bregdask as bd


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
