"""The LSTM and the GRU over whole sequences, as one op however many steps there are.

Lengths and directions are dealt with around the cell: each sample's steps are put in the order in
which they are read, with zeros after them, and the results are put back. So both routes run plain
full-length sequences, and the calls that they make never depend on the values of the lengths.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from renom_like import _dtypes, config
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._settings import flag
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.core._op import ArrayOp, Gradients, Saved
from renom_like.cuda import _trials
from renom_like.cuda._formula import Formula
from renom_like.cuda._kernel import blocks_for, load_kernel
from renom_like.cuda._routes import by_route
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.layers._cudnn_sequences import CudnnRun, cudnn_type
from renom_like.layers._embedding import as_indices, whole_numbers
from renom_like.layers._unrolled import CELLS, Unrolled, Weights, check_rank, count_units, empty

SEQUENCE_AXES = ("batch", "steps", "features")
_copy = Formula(lambda x: x, "steps")


class _OwnRun:
    """Our route, from a state of zeros. `h` is (T, N, M)."""

    can_go_back = True

    def __init__(self, cell: str, x: Array, weights: Weights) -> None:
        shape = (len(x) + 1, x.shape[1], len(weights.wr))
        # c is a long sum, so it has 32 bits at least.
        dtypes = (x.dtype, _dtypes.computed_in(x.dtype))[: CELLS[cell].states]
        states = [_first_zeros(x, dtype, shape) for dtype in dtypes]
        before = [_steps(state, slice(None, -1)) for state in states]
        after = [_steps(state, slice(1, None)) for state in states]
        self._unrolled = Unrolled(CELLS[cell], x, weights, before, after)
        self.h = after[0]

    def gradients(self, dh: Array, wanted: Sequence[bool]) -> tuple[Array, Weights]:
        return self._unrolled.gradients(dh, None, wanted)[:2]


def _first_zeros(like: Array, dtype: np.dtype, shape: Shape) -> Array:
    """Room for a state at each step, of which the first is zeros."""
    if isinstance(like, GPUValue):
        return _arrays.zeros_like(like, dtype, shape)
    states = empty(like, shape, dtype)
    states[0] = 0
    return states


class _Kept(NamedTuple):
    run: _OwnRun | CudnnRun
    lengths: Array


class RecurrentSequence(ArrayOp):
    """See `lstm_sequence`."""

    _role = Role.NARROW
    _uncast = (5,)

    def __new__(
        cls, x: Any, w: Any, wr: Any, b: Any, br: Any, lengths: Any, **settings: Any
    ) -> Self:
        for name in ("reverse", "return_sequences"):
            settings[name] = flag(name, settings[name])
        check_rank(np.shape(x), SEQUENCE_AXES)
        if lengths is not None:
            lengths = as_indices(lengths, np.shape(x)[1] + 1, "lengths")
        return cls._apply(x, w, wr, b, br, lengths, **settings)

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return super()._common_type(operands[:-1])

    @staticmethod
    def _shape(x: Shape, *shapes: Any, cell: str, reverse: bool, return_sequences: bool) -> Shape:
        w, wr, b, br, lengths = shapes
        units = count_units(CELLS[cell], x, SEQUENCE_AXES, Weights(w, wr, b, br, None))
        if lengths not in (None, x[:1]):
            raise ShapeError(
                f"lengths has shape {lengths} but must have {x[:1]}, one length for each sample, "
                f"because x has shape {x}."
            )
        return (*x[:2], units) if return_sequences else (x[0], units)

    @classmethod
    def _forward(
        cls, *inputs: Array, cell: str, reverse: bool, return_sequences: bool
    ) -> tuple[Array, _Kept]:
        run, lengths = kept = _run(inputs, cell, reverse, mode.recording)
        steps, batch, units = run.h.shape
        y = empty(run.h, (batch, steps if return_sequences else 1, units))
        # The last step is the first one backwards.
        _realign(run.h, _swapped(y), lengths, reverse or not return_sequences)
        return y if return_sequences else y.reshape(batch, units), kept

    def _backward(
        self, dy: Array, saved: Saved, cell: str, reverse: bool, return_sequences: bool
    ) -> Gradients:
        run, lengths = saved.extra
        if not run.can_go_back or isinstance(run.h, GPUValue) != isinstance(dy, GPUValue):
            run, lengths = _run(saved.inputs, cell, reverse, True)
        dy = _swapped(dy) if return_sequences else dy.reshape(1, *dy.shape)
        dh = empty(dy, run.h.shape)
        _realign(dy, dh, lengths, reverse or not return_sequences)
        dsteps, dweights = run.gradients(dh, saved.wanted)
        dx = None
        if saved.wanted[0]:
            dx = empty(dy, saved.inputs[0].shape)
            _realign(dsteps, _swapped(dx), lengths, reverse)
        return dx, *dweights[:4], None


def _run(inputs: Sequence[Array], cell: str, reverse: bool, training: bool) -> _Kept:
    x, w, wr, b, br, lengths = inputs
    batch, steps, features = x.shape
    if lengths is not None:
        lengths = whole_numbers(lengths, steps + 1, "lengths")
    elif isinstance(x, GPUValue):
        lengths = x._empty((batch,), _dtypes.INT64)._assign(steps)
    else:
        lengths = np.full(batch, steps)
    ordered = empty(x, (steps, batch, features))
    _realign(_swapped(x), ordered, lengths, reverse)
    arguments = cell, ordered, Weights(w, wr, b, br, None)
    own = functools.partial(_OwnRun, *arguments)
    if not isinstance(x, GPUValue) or not x.size or not wr.size:
        return _Kept(own(), lengths)
    # cuDNN does not promise that its RNNs repeat bit for bit, and takes bfloat16 as float32.
    is_better = not config.deterministic and not _dtypes.is_bfloat16(x.dtype)

    def cudnn() -> _OwnRun | CudnnRun:
        _try_cudnn(cell, x)
        return CudnnRun(*arguments, training)

    return _Kept(by_route(cudnn, own, is_better), lengths)


def _try_cudnn(cell: str, like: GPUValue) -> None:
    """Decline cuDNN's RNN, whose accuracy NVIDIA does not state, unless it agrees with our own.

    Ours runs on the host in float64: on the GPU it would cost kernels and cuBLAS's workspace.
    """
    dtype = cudnn_type(like.dtype)

    def results(by_cudnn: bool) -> list[Array]:
        def sample(shape: Shape, limit: float) -> Array:
            array = _trials.sample(like, shape, dtype, -limit, limit)
            return array if by_cudnn else _trials.read(array).astype(np.float64)

        steps, batch, features, units = 4, 8, 8, 16  # multiples of 8, as tensor cores want
        columns = (4 if cell == "lstm" else 3) * units
        w, wr, b = (sample((rows, columns), 0.25) for rows in (features, units, 1))
        x, dh = (sample((steps, batch, width), 2) for width in (features, units))
        arguments = cell, x, Weights(w, wr, b, -b if cell == "gru" else None, None)
        run = CudnnRun(*arguments, True) if by_cudnn else _OwnRun(*arguments)
        dx, dweights = run.gradients(dh, [True] * 6)
        biases = dweights[2 : 4 if cell == "gru" else 3]
        if not by_cudnn:  # our route leaves these in rows
            biases = tuple(each.sum(0, keepdims=True) for each in biases)
        return [run.h, dx, dweights.w, dweights.wr, *biases]

    is_exact = dtype == _dtypes.FLOAT64 or (dtype == _dtypes.FLOAT32 and not config.allow_tf32)
    key = like._device, cell, dtype, is_exact
    _trials.require_agreement(f"its {cell.upper()}", key, results, 1e-5 if is_exact else 1e-2)


def _realign(source: Array, out: Array, lengths: Array, reverse: bool) -> None:
    """Copy each sample's steps, backwards if `reverse`, and put zeros after its length.

    Both are (steps, batch, features), and steps that `source` lacks count as zeros. The gradient
    of this is the same call with the two arrays' gradients swapped.
    """
    if isinstance(out, GPUValue):
        kernel = load_kernel(__package__, "sequences.cu", "realign", T=out.dtype)
        arrays = source, source._strides, len(source), out, out._strides
        kernel(blocks_for(out.size), *arrays, out.shape, lengths, bool(reverse))
        return
    each_length = lengths.tolist()
    are_alike = len(set(each_length)) == 1
    for samples, length in [(slice(None), each_length[0])] if are_alike else enumerate(each_length):
        given, target = source[:length, samples], out[:, samples]
        first = length - len(given) if reverse else 0
        given = (given[::-1] if reverse else given)[: max(len(out) - first, 0)]
        target[:first] = target[first + len(given) :] = 0
        _copy(given, out=(target[first : first + len(given)],))


def _swapped(array: Array) -> Array:
    return array.transpose(1, 0, 2)


def _steps(array: Array, steps: slice) -> Array:
    if isinstance(array, GPUValue):
        return array._view_by_numpy(lambda each: each[steps])
    return array[steps]


def lstm_sequence(
    x: Any,
    w: Any,
    wr: Any,
    b: Any = None,
    *,
    lengths: Any = None,
    reverse: bool = False,
    return_sequences: bool = False,
) -> Node:
    """An LSTM over x (N, T, D) from a state of zeros, with the parameters of an `Lstm`.

    It gives the last h (N, M), or with `return_sequences` the h at each step (N, T, M).
    `lengths` (N,) says how many leading steps of each sample count: the others are never read,
    and their h is 0. With `reverse`, a sample is read from its last step that counts to its
    first, and each h stays at the position of its input.
    """
    settings = {"reverse": reverse, "return_sequences": return_sequences}
    return RecurrentSequence(x, w, wr, b, None, lengths, cell="lstm", **settings)


def gru_sequence(
    x: Any,
    w: Any,
    u: Any,
    b: Any = None,
    bu: Any = None,
    *,
    lengths: Any = None,
    reverse: bool = False,
    return_sequences: bool = False,
) -> Node:
    """`lstm_sequence` for the parameters of a `Gru`.

    `bu` (1, 3M) is a second bias, added to `h @ u`, as the GRUs of Keras and PyTorch have.
    """
    settings = {"reverse": reverse, "return_sequences": return_sequences}
    return RecurrentSequence(x, w, u, b, bu, lengths, cell="gru", **settings)
