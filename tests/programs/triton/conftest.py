from importlib.util import find_spec

import pytest


@pytest.fixture(scope="session")
def _triton(tmp_path_factory):
    """Keeps what the tests compile out of the user's cache."""
    if not (find_spec("triton") and find_spec("torch")):
        pytest.skip("needs Triton and PyTorch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield
