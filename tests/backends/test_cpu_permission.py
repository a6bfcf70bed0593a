"""Systems that do not let a process run the code that it generates."""

import ctypes
import plistlib
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest
from descriptions import classifier, load
from graphs import assert_close, normal

import nnrt
from nnrt.backends.cpu import permission, target

REASON = "does not let memory become executable"
UNSIGNED = "com.apple.security.cs.allow-unsigned-executable-memory"


@pytest.fixture
def model(tmp_path):
    return load(tmp_path, classifier((6,), trained=True))


@pytest.fixture
def forbidden(monkeypatch):
    monkeypatch.setattr(permission, "_may_become_executable", lambda: False)


def test_auto_warns_and_runs_on_numpy_even_with_a_warm_cache(model, request):
    x = {"x": normal(2, 6)}
    expected = model.executor().forward(x)["y"]
    request.getfixturevalue("forbidden")
    with pytest.warns(nnrt.NnrtWarning, match=f"slow numpy context.*{REASON}"):
        assert_close(model.executor().forward(x)["y"], expected)


@pytest.mark.parametrize("ctx", ["cpu", "cpu:bf16", "auto:bf16"])
def test_cpu_by_name_is_refused(model, forbidden, ctx):
    with pytest.raises(nnrt.NnrtError, match=f"{REASON}.*use the numpy context"):
        model.executor(ctx=ctx).forward({"x": normal(2, 6)})


def test_devices_tells_why(forbidden):
    with pytest.warns(nnrt.NnrtWarning):
        (cpu, *_), auto = nnrt.devices()
    assert (cpu.works, auto) == (False, "numpy") and REASON in cpu.detail


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's prctl")
def test_a_process_that_confines_itself_never_crashes(model, tmp_path):
    model.save(tmp_path / "m.nnp")
    script = """
        import ctypes, os, sys, numpy as np, nnrt
        import nnrt.nnabla as nn, nnrt.nnabla.functions as F
        model, x = nnrt.load("m.nnp"), {"x": np.ones((2, 6))}
        before = model.executor(ctx="cpu")
        expected = before.forward(x)["y"]
        unused = model.executor(ctx="cpu")
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, as systemd sets it
            sys.exit(77)
        assert np.allclose(model.executor().forward(x)["y"], expected, atol=1e-5)
        assert (before.forward(x)["y"] == expected).all()
        try:
            unused.forward(x)  # has still to load its kernels
        except nnrt.NnrtError as error:
            print(error)
        os.environ["NNRT_NNABLA_COMPILE"] = "always"
        y = F.relu(nn.Variable.from_numpy_array(np.float32([-1, 2])))
        y.forward()
        assert y.d.tolist() == [0, 2]
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs Linux 6.3")
    assert done.returncode == 0, done.stderr
    assert REASON in done.stdout and REASON in done.stderr


def test_windows_asks_llvm(monkeypatch):
    def refuse():
        raise OSError(1655, "cannot allocate executable memory")

    monkeypatch.setattr(permission, "sys", SimpleNamespace(platform="win32"))
    assert permission.why_code_cannot_run() is None
    monkeypatch.setattr(llvm, "check_jit_execution", refuse)
    assert REASON in permission.why_code_cannot_run()


@pytest.mark.parametrize(
    ("status", "entitlements", "runs"),
    [
        (0x20001, None, True),
        (0x10001, None, False),
        (0x10001, {"com.apple.security.cs.allow-jit": True}, False),
        (0x10001, {UNSIGNED: False, "other": True}, False),
        (0x10001, {UNSIGNED: True}, True),
        (0x10001, {"com.apple.security.cs.disable-executable-page-protection": True}, True),
    ],
)
def test_the_hardened_runtime_of_macos_needs_an_entitlement(
    monkeypatch, status, entitlements, runs
):
    def csops(process, part, answer, size):
        blob = bytes(8) + (plistlib.dumps(entitlements) if entitlements else b"")
        answer.raw = {0: status.to_bytes(4, "little"), 7: blob}[part]
        return 0

    monkeypatch.setattr(permission, "sys", SimpleNamespace(platform="darwin", byteorder="little"))
    monkeypatch.setattr(permission, "_may_become_executable", lambda: True)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(csops=csops))
    reason = permission.why_code_cannot_run()
    assert reason is None if runs else UNSIGNED in reason


def test_an_arm_mac_has_dot_products_though_nothing_lists_them(monkeypatch, tmp_path):
    monkeypatch.setenv("NNRT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin23.0.0")
    monkeypatch.setattr(llvm, "get_host_cpu_features", llvm.FeatureMap)
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {}})
    assert target._detected_target().features == "+dotprod"
