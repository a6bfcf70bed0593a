"""Fourier transforms, against NumPy's."""

import numpy as np
import pytest
from graphs import Call, assert_close, normal

import nnrt

SIGNAL, NUMBERS = normal(2, 25), normal(2, 3, 5, 2)
FRAMES = {
    "window_size": 6,
    "stride": 2,
    "fft_size": 8,
    "window_type": "hanning",
    "center": True,
    "pad_mode": "reflect",
}
SPECTRA = normal(2, 5, 13), normal(2, 5, 13, seed=1)


@pytest.mark.parametrize(
    "call",
    [
        Call("FFT", NUMBERS, signal_ndim=2),
        Call("IFFT", NUMBERS, signal_ndim=1, normalized=True),
        Call("STFT", SIGNAL, outputs=2, **FRAMES),
        Call("STFT", SIGNAL, outputs=2, as_istft_backward=True, **FRAMES),
        Call("ISTFT", *SPECTRA, **FRAMES),
        Call("ISTFT", *SPECTRA, as_stft_backward=True, **FRAMES),
    ],
    ids=str,
)
def test_gradients(call):
    call.check_gradients()


@pytest.mark.parametrize(("kind", "transform"), [("FFT", np.fft.fft2), ("IFFT", np.fft.ifft2)])
@pytest.mark.parametrize("norm", ["backward", "ortho"])
def test_scaling_is_numpys(kind, transform, norm):
    y = Call(kind, NUMBERS, signal_ndim=2, normalized=norm == "ortho").run()
    expected = transform(NUMBERS @ [1, 1j], norm=norm)
    assert_close(y, np.stack([expected.real, expected.imag], -1))


def test_the_window_is_periodic_and_centred():
    real, imaginary = Call("STFT", SIGNAL, outputs=2, **FRAMES).run()
    padded, window = np.pad(SIGNAL, [(0, 0), (4, 4)], "reflect"), np.pad(np.hanning(7)[:-1], 1)
    expected = np.stack([np.fft.rfft(padded[:, i : i + 8] * window) for i in range(0, 26, 2)], -1)
    assert_close(real, expected.real)
    assert_close(imaginary, expected.imag)


@pytest.mark.parametrize(("fft_size", "stride"), [(9, 3), (8, 3)])
def test_the_inverse_restores_the_signal_at_any_size_and_stride(fft_size, stride):
    frames = FRAMES | {"fft_size": fft_size, "stride": stride}
    x = Call("ISTFT", *Call("STFT", SIGNAL, outputs=2, **frames).run(), **frames).run()
    assert_close(x, SIGNAL[:, : 24 + fft_size % 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Call("FFT", SIGNAL, signal_ndim=1), "real, imaginary"),
        (Call("IFFT", NUMBERS, signal_ndim=4), "signal_ndim"),
        (Call("STFT", SIGNAL, **FRAMES | {"stride": 0}), "stride must be"),
        (Call("STFT", SIGNAL, **FRAMES | {"fft_size": 2**40}), "fft_size must be"),
        (Call("STFT", SIGNAL, **FRAMES | {"window_size": 9}), "window_size must be"),
        (Call("STFT", SIGNAL, **FRAMES | {"fft_size": 32, "center": False}), "does not fit"),
        (Call("ISTFT", *SPECTRA, **FRAMES | {"fft_size": 12}), "y_r of shape"),
        (Call("ISTFT", *SPECTRA, **FRAMES | {"center": False}), "leave a gap"),
        (Call("ISTFT", *SPECTRA, **FRAMES | {"stride": 6}), "leave a gap"),
        (Call("ISTFT", *SPECTRA, **FRAMES | {"stride": 2**20}), "leave a gap"),
    ],
    ids=str,
)
def test_refusals(call, message):
    with pytest.raises(nnrt.NnrtError, match=message):
        call.build()
