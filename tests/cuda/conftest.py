"""These tests need the packages that `make check-cuda` installs, and no GPU."""

import gc

import fake_cupy
import fused_forms
import pytest
import stand_in

from nnrt.backends.cuda.program import open_gpu


@pytest.fixture
def gpu(monkeypatch):
    """The stand-in device. Gives the counts of what it has been asked to do."""
    stand_in.install(monkeypatch.setattr)
    fake_cupy.counts.clear()
    yield fake_cupy.counts
    gc.collect(1)
    assert not fake_cupy.counts["overruns"], "a kernel wrote outside its block"


@pytest.fixture
def fresh_gpu(gpu):
    """As `gpu`, for a test that changes the machine."""
    open_gpu.cache_clear()
    yield gpu
    open_gpu.cache_clear()


@pytest.fixture(scope="module")
def compiled_by_nvrtc():
    """One run of NVRTC compiles all that g++ has built for the module's tests."""
    yield
    if fused_forms.sources:
        stand_in.compile_for_real(fused_forms.sources, "80")
        fused_forms.sources.clear()
