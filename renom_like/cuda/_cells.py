"""The mathematics of one step of each recurrent cell, in the NumPy that a `Formula` can fuse.

An LSTM's gates are g (the candidate), f, i and o, and c is its memory. A GRU's are z, r and n
(the candidate). A gate's gradient is that of its value before the activation.
"""

from typing import Any

import numpy as np

Values = tuple[Any, ...]


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def lstm_memory(g: Any, f: Any, i: Any, c: Any) -> Any:
    return i * g + f * c


def lstm_output(o: Any, c: Any, squash: Any = np.tanh) -> Any:
    return o * squash(c)


def _through_tanh(y: Any, dy: Any) -> Any:
    return dy * (1 - y * y)


def lstm(
    g: Any, f: Any, i: Any, o: Any, c: Any, peepholes: Values = (None,) * 3, squash: Any = np.tanh
) -> Values:
    """From the gates before their activations: the activated gates, and the new c and h."""
    pf, pi, po = peepholes
    g, f, i = squash(g), sigmoid(_peeped(f, pf, c)), sigmoid(_peeped(i, pi, c))
    c = lstm_memory(g, f, i, c)
    o = sigmoid(_peeped(o, po, c))
    return g, f, i, o, c, lstm_output(o, c, squash)


def lstm_backward(
    gates: Values,
    before: Any,
    c: Any,
    dh: Any,
    dc: Any,
    peepholes: Values = (None,) * 3,
    squash: Any = np.tanh,
    back: Any = _through_tanh,
) -> Values:
    """The gradients of the four gates, and of the memory as it was `before` the step.

    `back(y, dy)` takes a gradient through `squash`, whose result was y.
    """
    (g, f, i, o), (pf, pi, po) = gates, peepholes
    do, dc = output_retreat(o, c, dh, dc, po, squash, back)
    written, kept = dc * i, dc * f
    df, di = kept * before * (1 - f), written * g * (1 - i)
    return back(g, written), df, di, do, memory_retreat(kept, df, di, pf, pi)


def output_retreat(
    o: Any, c: Any, dh: Any, dc: Any, po: Any, squash: Any = np.tanh, back: Any = _through_tanh
) -> Values:
    """The gradient of the output gate, and the whole one of c, of which later steps gave `dc`."""
    squashed, passed = squash(c), dh * o
    do = passed * squashed * (1 - o)
    return do, _peeped(dc + back(squashed, passed), po, do)


def memory_retreat(kept: Any, df: Any, di: Any, pf: Any, pi: Any) -> Any:
    """What a step gives the memory before it: through the forget gate, and the peepholes."""
    return _peeped(_peeped(kept, pf, df), pi, di)


def peephole_terms(df: Any, di: Any, do: Any, before: Any, c: Any) -> Values:
    """Their sums over the samples are the gradients of the three peepholes."""
    return df * before, di * before, do * c


def _peeped(total: Any, peephole: Any, value: Any) -> Any:
    return total if peephole is None else total + peephole * value


def gru(xz: Any, xr: Any, xn: Any, hz: Any, hr: Any, hn: Any, h: Any) -> Values:
    """From each gate's input and recurrent terms: the activated gates, `hn` and the new h."""
    z, r = sigmoid(xz + hz), sigmoid(xr + hr)
    n = np.tanh(xn + r * hn)
    return z, r, n, hn, z * h + (1 - z) * n


def gru_backward(gates: Values, before: Any, hn: Any, dh: Any) -> Values:
    """The gradients of the input terms, of the recurrent terms, and of h where it is carried."""
    z, r, n = gates
    carried, written = dh * z, dh * (1 - z)
    dz, dn = written * z * (before - n), written * (1 - n * n)
    dhn = dn * r
    dr = dhn * hn * (1 - r)
    return dz, dr, dn, dz, dr, dhn, carried


def unstack(array: Any) -> list[Any]:
    """A view of each `array[index]`, of an ndarray or a GPUValue."""
    if isinstance(array, np.ndarray):
        return list(array)
    shape, (stride, *strides) = array.shape[1:], array._strides
    return [array._view(shape, tuple(strides), index * stride) for index in range(len(array))]


def split(array: Any, count: int) -> list[Any]:
    """Views of `count` equal parts of the last axis, of an ndarray or a GPUValue."""
    width = array.shape[-1] // count
    if isinstance(array, np.ndarray):
        return [array[..., part * width : (part + 1) * width] for part in range(count)]
    shape, strides = (*array.shape[:-1], width), array._strides
    return [array._view(shape, strides, part * width * strides[-1]) for part in range(count)]
