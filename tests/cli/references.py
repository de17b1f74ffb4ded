"""What the references in NumPy share."""

import numpy as np


def gradient_of(function, x):
    """By central differences."""
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + step) - function(x - step)) / 2e-6 for step in steps], x.shape)


def close(got, expected):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=2e-5, atol=5e-6)


def softmax(x):
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def pick(x, columns):
    return np.take_along_axis(x, columns[..., None], -1)[..., 0]


def rms_norm(x, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def silu(x):
    return x / (1 + np.exp(-x))


def values_of(dtype):
    """Every finite value of an 8-bit dtype, in order."""
    if dtype == "i8":
        return np.arange(-128.0, 128.0)
    fraction_bits, bias, codes = {"e4m3": (3, 7, 127), "e5m2": (2, 15, 124)}[dtype]
    exponent, fraction = np.divmod(np.arange(codes), 2**fraction_bits)
    sizes = ((exponent > 0) + fraction / 2**fraction_bits) * 2.0 ** (exponent.clip(1) - bias)
    return np.concatenate([-sizes[:0:-1], sizes])


def nearest(dtype, x):
    values = values_of(dtype)
    return values[np.abs(x[..., None] - values).argmin(-1)]
