"""A call of every kernel that sums, each large enough to be shared among threads."""

import hashlib

import numpy as np

from renom_like import cpu

from .support import channels_last, window_of

GENERATOR = np.random.default_rng(0)
X = GENERATOR.standard_normal((16, 32, 13, 13), np.float32)
LAYERS = [
    (GENERATOR.standard_normal((filters, 32 // groups, size, size), np.float32), groups)
    for filters, groups, size in [(40, 1, 2), (48, 1, 3), (32, 32, 3)]
]
# Shapes of x and w for the kernels that share out their work in other ways.
WIDE_LAYERS = [
    ((1, 128, 7, 7), (128, 128, 3, 3)),
    ((8, 16, 32, 32), (16, 16, 3, 3)),
    ((8, 16, 32, 32), (24, 16, 1, 1)),
    ((8, 16, 32, 32), (48, 16, 1, 1)),
    ((1, 48, 31, 31), (3, 48, 3, 3)),
    ((1, 64, 4, 4), (96, 64, 2, 2)),
]


def passes():
    x = channels_last(X)
    statistics, rows = cpu.channel_moments(x), x.reshape(-1, 13)
    results = [statistics, *cpu.batch_norm_backward(x, x, None, None, statistics, 1e-5)[:3]]
    results += [*cpu.relu_backward_sum(x, x), cpu.total(x, (0, 1, 2, 3)), cpu.moments(x, (2, 3))]
    results.append(cpu.add_rows(rows, np.arange(len(rows)) % 11, (11, 13)))
    cell = cpu.compiled(lambda product: np.tanh(product / 9), 1)
    # The threads share out the samples of the first two, and each step of the third.
    for batch, units in (37, 64), (37, 288), (3, 288):
        h, w = np.resize(X, (5, batch, units)), np.resize(X[1:], (units, units))
        product = np.empty_like(h[0])
        cpu.recur(cell, (product,), (h[1:],), h[:-1], w, None, product, True)
        results.append(h)
    return results


def digest():
    results = [cpu.matmul(X.reshape(208, -1), X.reshape(-1, 208)), cpu.channel_sum(X)]
    results += passes()
    for w, groups in LAYERS:
        rest = window_of(w.shape[2:]), groups, True
        y = cpu.convolution(X, w, None, *rest)
        dx = cpu.convolution_backward_data(y, w, X.shape, *rest)
        results += [y, dx, cpu.convolution_backward_filter(X, y, w.shape, *rest)]
    for x_shape, w_shape in WIDE_LAYERS:
        x, w = np.resize(X, x_shape), np.resize(X[1:], w_shape)
        rest = window_of(w_shape[2:], 1, w_shape[2] // 2), 1, True
        y = cpu.convolution(x, w, None, *rest)
        results += [y, cpu.convolution_backward_filter(x, y, w_shape, *rest)]
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()
