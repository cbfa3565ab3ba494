"""Compiled Fourier transforms of lengths that only the run decides, against numpy."""

import numpy as np
from packed_cases import Cases, random_feeds


def test_any_length(tmp_path):
    cases = Cases(
        tmp_path,
        "float[3, L, 1] real, double[L, 2, 2] both, int64 length",
        [
            "DFT<onesided=1>(real)",
            "DFT(both, length, #0)",
            'DFT<inverse=1>(both, "", #0)',
            "DFT<inverse=1, onesided=1>(both, length, #0)",
        ],
    )
    for size, length in [(1, 1), (8, 5), (30, 64), (1031, 4000)]:
        real, both, _ = random_feeds(cases.model, L=size, length=length).values()
        both = both @ [1, 1j]
        wanted = [
            np.fft.rfft(real[..., 0].astype(float)),
            np.fft.fft(both, length, 0),
            np.fft.ifft(both, axis=0),
            np.fft.irfft(both, length, 0),
        ]
        for got, own in zip(cases.run(L=size, length=length), wanted, strict=True):
            np.testing.assert_allclose(got @ [1, 1j][: got.shape[-1]], own, 1e-6, 1e-9)
    cases.refuse("DFT", L=4, length=0)
