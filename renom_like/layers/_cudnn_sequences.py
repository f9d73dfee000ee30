"""The route of the whole-sequence ops through cuDNN, whose weights lie in a space of its own."""

from collections.abc import Iterator, Sequence

import numpy as np

from renom_like import _dtypes
from renom_like.core._arrays import Array
from renom_like.cuda import _rnn
from renom_like.cuda._cells import split
from renom_like.cuda._handler import CudnnHandle
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.layers._unrolled import Weights

# cuDNN's number for each of our gates: g, f, i, o for an LSTM, and z, r, n for a GRU.
_GATE_IDS = {"lstm": (2, 1, 0, 3), "gru": (1, 0, 2)}


def cudnn_type(dtype: np.dtype) -> np.dtype:
    """The type in which cuDNN is given arrays of `dtype`."""
    return _dtypes.FLOAT32 if _dtypes.is_bfloat16(dtype) else dtype


class CudnnRun:
    """Runs `cell` over x (T, N, D) from a state of zeros. `h` is (T, N, M)."""

    def __init__(self, cell: str, x: GPUValue, weights: Weights, training: bool) -> None:
        steps, batch, features = x.shape
        units = len(weights.wr)
        dtype = cudnn_type(x.dtype)
        self._handle = CudnnHandle(x._device)
        self._rnn = _rnn.RNNDescriptor(cell, features, units, dtype)
        self._call = self._handle, self._rnn, _rnn.RNNDataDescriptor(steps, batch)
        self._gate_ids, self._weights = _GATE_IDS[cell], weights
        self._space = _rnn.cuRNNWeightSpace(self._handle, self._rnn)
        for ours, theirs in self._pairs(weights, self._space):
            theirs._assign(ours)
        self._x, self._y = x._as(dtype), x._empty((steps, batch, units), dtype)
        self._reserve = _rnn.cuRNNForward(
            *self._call, self._space, self._x, self._y, training=training
        )
        self.h = self._y._as(x.dtype)

    @property
    def can_go_back(self) -> bool:
        """A backward pass overwrites the reserve space, so each needs a forward pass of its own."""
        return self._reserve is not None

    def gradients(self, dh: GPUValue, wanted: Sequence[bool]) -> tuple[Array, Weights]:
        reserve, self._reserve = self._reserve, None
        assert reserve is not None
        x, y, dx, dspace = self._x, self._y, self._x._empty(), self._space._empty()
        _rnn.cuRNNBackwardData(*self._call, self._space, reserve, y, dh._as(y.dtype), dx)
        dweights = Weights(*(None if each is None else each._empty() for each in self._weights))
        if any(wanted[1:]):
            _rnn.cuRNNBackwardWeights(*self._call, reserve, x, y, dspace)
            for ours, theirs in self._pairs(dweights, dspace):
                ours._assign(theirs)
        return dx._as(dh.dtype), dweights

    def _pairs(self, weights: Weights, space: GPUValue) -> Iterator[tuple[GPUValue, GPUValue]]:
        """Each gate's part of each of `weights`, with its place in `space`."""
        gates = len(self._gate_ids)
        for first, w, b in ((0, weights.w, weights.b), (gates, weights.wr, weights.br)):
            places = [
                _rnn.cuGetRNNWeightParams(self._handle, self._rnn, space, first + gate)
                for gate in self._gate_ids
            ]
            yield from zip(split(w, gates), (matrix.T for matrix, _ in places), strict=True)
            if b is not None:
                parts = split(b.reshape(-1), gates)
                yield from zip(parts, (bias for _, bias in places), strict=True)
