import pytest

from bregdask._kernels import backends


@pytest.fixture(params=list(backends.KERNELS))
def kernel(request, monkeypatch):
    if request.param not in backends.available():
        pytest.skip(f"this CPU cannot run the {request.param} kernel")
    monkeypatch.setenv(backends.SETTING, request.param)
    return request.param
