import os
import signal
from collections import Counter
from contextlib import suppress

import pytest


def pytest_configure():
    """A shell starts background jobs with Ctrl-C ignored, and commands would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before `-m` chooses
def pytest_collection_modifyitems(items):
    """One case in seven of a `sampled` test is quick. A prime meets every value of short lists."""
    seen = Counter()
    for item in items:
        if item.get_closest_marker("sampled"):
            if seen[item.function] % 7:
                item.add_marker(pytest.mark.slow)
            seen[item.function] += 1


@pytest.fixture(autouse=True, scope="session")
def _private_kernel_cache(tmp_path_factory):
    """Tests never read or fill the user's cache."""
    os.environ["NNRT_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(params=["numpy", "cpu"])
def ctx(request):
    return request.param


@pytest.fixture
def symlinks(tmp_path_factory):
    """Windows lets few users make them, and Wine only pretends to."""
    link = tmp_path_factory.mktemp("links") / "link"
    with suppress(OSError):
        link.symlink_to("target")
    if not link.is_symlink():
        pytest.skip("this system makes no symbolic links")
