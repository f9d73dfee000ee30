"""cuDNN's LSTM and GRU as low-level calls, for one layer in one direction.

Sequences are (T, N, width) and states are (N, M). Results overwrite the caller's GPUValues.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from renom_like import _dtypes, _layout, config
from renom_like._window import per_axis
from renom_like.cuda import _constants as c
from renom_like.cuda._cudnn_call import retried
from renom_like.cuda._cudnn_graph import ALIGNMENT, DATA_TYPES
from renom_like.cuda._cudnn_ops import Tensor
from renom_like.cuda._cudnn_rnn import Calls, Rnn, RnnData
from renom_like.cuda._device import Device
from renom_like.cuda._elementwise import ElementwiseKernel
from renom_like.cuda._handler import CudnnHandle, device_of
from renom_like.cuda._routes import declined
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError

# The mode of each cell, and its number of gates.
_CELLS = {"lstm": (c.CUDNN_LSTM, 4), "gru": (c.CUDNN_GRU, 3)}
# Several of cuDNN's calls stop at this batch size, and its manual is silent on the RNN's.
_LARGEST_BATCH = 65535
_MASK = ElementwiseKernel("mask", ["x", "counts"], ["y"], "y = counts != 0 ? x : 0;")


class RNNDescriptor:
    """An "lstm" or a "gru", in float16, float32 or float64. It reads `config.allow_tf32` once."""

    def __init__(self, cell: str, input_size: int, hidden_size: int, dtype: Any) -> None:
        if cell not in _CELLS:
            raise ValueError(f'cell is "lstm" or "gru", not {cell!r}.')
        (self._inputs,) = per_axis("input_size", input_size, 1)
        (self._units,) = per_axis("hidden_size", hidden_size, 1)
        self._dtype = _dtypes.named(dtype)
        if self._dtype not in _dtypes.FLOATS or _dtypes.is_bfloat16(self._dtype):
            raise TypeError(f"An RNN holds float16, float32 or float64, not {self._dtype}.")
        self._cell = cell
        mode, self._gates = _CELLS[cell]
        _require_small(self._gates * self._units * (self._inputs + self._units + 2))
        math_type = c.CUDNN_DEFAULT_MATH
        if self._dtype == _dtypes.FLOAT16:
            math_type = c.CUDNN_TENSOR_OP_MATH
        elif self._dtype == _dtypes.FLOAT32 and not config.allow_tf32:
            math_type = c.CUDNN_FMA_MATH  # as PyTorch asks for when TF32 is off
        types = DATA_TYPES[self._dtype], DATA_TYPES[_dtypes.computed_in(self._dtype)]
        self._rnn = Rnn(mode, *types, math_type, self._inputs, self._units)

    def _space_size(self, device: Device) -> int:
        """In elements."""
        with device.lock:
            return -(-self._rnn.weight_space_size(device.cudnn) // self._dtype.itemsize)

    def _data(self, data: RNNDataDescriptor) -> tuple[RnnData, RnnData, Tensor]:
        """cuDNN's descriptors of x, of y and of a state."""
        steps, lengths, data_type = data._steps, data._lengths, DATA_TYPES[self._dtype]
        if len(lengths) > _LARGEST_BATCH:
            raise declined(f"is trusted with {_LARGEST_BATCH} sequences, not {len(lengths)}")
        _require_small(steps * len(lengths) * max(self._inputs, self._gates * self._units))
        x, y = (RnnData(data_type, steps, width, lengths) for width in (self._inputs, self._units))
        state = (1, len(lengths), self._units)
        return x, y, Tensor(0, data_type, state, _layout.dense_strides(state))


class RNNDataDescriptor:
    """A batch of sequences. `lengths` has one whole number from 1 to `steps` for each of them."""

    def __init__(self, steps: int, batch: int, lengths: Any = None) -> None:
        (self._steps,), (batch,) = per_axis("steps", steps, 1), per_axis("batch", batch, 1)
        if lengths is None:
            self._lengths = (self._steps,) * batch
        else:
            self._lengths = per_axis("lengths", lengths, batch)
            if max(self._lengths) > self._steps:
                raise ValueError(f"A length is {max(self._lengths)}, but there are {steps} steps.")
        self._is_padded = min(self._lengths) < self._steps

    def _lengths_on(self, device: Device) -> GPUValue:
        if self._is_padded:
            return GPUValue._upload(device, np.array(self._lengths, np.int32))
        shape = (len(self._lengths),)
        return GPUValue._allocate(device, shape, np.dtype(np.int32))._assign(self._steps)


@dataclasses.dataclass
class _Reserve:
    """What a forward pass leaves for its backward passes, which must come once and in order."""

    space: GPUValue
    descriptors: tuple[RNNDescriptor, RNNDataDescriptor]
    next_call: str = "cuRNNBackwardData"


def cuRNNWeightSpace(handle: CudnnHandle, rnn_desc: RNNDescriptor) -> GPUValue:
    """A new flat array of zeros, with room for all the weights, or for their gradients."""
    device = device_of(handle)
    size = _descriptor(rnn_desc, RNNDescriptor, "rnn_desc")._space_size(device)
    return GPUValue._allocate(device, (size,), rnn_desc._dtype)._clear()


def cuGetRNNWeightParams(
    handle: CudnnHandle, rnn_desc: RNNDescriptor, weights: GPUValue, part: int
) -> tuple[GPUValue, GPUValue]:
    """Views into a weight space: one gate's matrix, (M, D) or (M, M), and its bias (M,).

    An LSTM's parts 0 to 3 act on x and 4 to 7 on h, in the order input, forget, candidate, output.
    A GRU's are 0 to 2 and 3 to 5, in the order reset, update, candidate.
    """
    device = _check_space(handle, rnn_desc, weights)
    gates, units = rnn_desc._gates, rnn_desc._units
    if not isinstance(part, int | np.integer) or not 0 <= part < 2 * gates:
        raise ValueError(f"part is a whole number from 0 to {2 * gates - 1}, not {part!r}.")
    described = [Tensor(0, DATA_TYPES[weights.dtype], (1, 1, 1), (1, 1, 1)) for _ in range(2)]
    with device.lock:
        addresses = rnn_desc._rnn.locate(device.cudnn, _space(weights), part, *described)
    matrix, bias = ((address - weights._ptr) // weights.itemsize for address in addresses)
    # Row-major, with the GRU's second bias inside its reset gate, as PyTorch passes them.
    width = rnn_desc._inputs if part < gates else units
    return weights._view((units, width), (width, 1), matrix), weights._view((units,), (1,), bias)


def cuRNNForward(
    handle: CudnnHandle,
    rnn_desc: RNNDescriptor,
    data_desc: RNNDataDescriptor,
    weights: GPUValue,
    x: GPUValue,
    y: GPUValue,
    *,
    hx: GPUValue | None = None,
    cx: GPUValue | None = None,
    hy: GPUValue | None = None,
    cy: GPUValue | None = None,
    training: bool = True,
) -> _Reserve | None:
    """Write each step's h to y (T, N, M), from x (T, N, D), with zeros after each length.

    hx and cx are the first state, zeros if left out; hy and cy receive the last. With `training`,
    the result is the `reserve` that the backward calls take.
    """
    reads, writes = {"x": x, "hx": hx, "cx": cx}, {"y": y, "hy": hy, "cy": cy}
    mode = c.CUDNN_FWD_MODE_TRAINING if training else c.CUDNN_FWD_MODE_INFERENCE
    with _prepared(handle, rnn_desc, data_desc, weights, reads, writes) as (calls, addresses):
        work, reserve = (_bytes(weights, size) for size in calls.space_sizes(mode))
        spaces = map(_space, (weights, work, reserve))
        retried(weights._device, calls.forward, mode, *spaces, *addresses)
    return _Reserve(reserve, (rnn_desc, data_desc)) if training else None


def cuRNNBackwardData(
    handle: CudnnHandle,
    rnn_desc: RNNDescriptor,
    data_desc: RNNDataDescriptor,
    weights: GPUValue,
    reserve: _Reserve,
    y: GPUValue,
    dy: GPUValue,
    dx: GPUValue,
    *,
    hx: GPUValue | None = None,
    cx: GPUValue | None = None,
    dhy: GPUValue | None = None,
    dcy: GPUValue | None = None,
    dhx: GPUValue | None = None,
    dcx: GPUValue | None = None,
) -> None:
    """Write dx, and dhx and dcx if given, from dy and any dhy and dcy.

    The weights, y, hx and cx are those of the forward call. dx is 0 after each length.

    y and dy are (T, N, M), dx is (T, N, D), and the states are (N, M).
    """
    reads = {"y": y, "dy": dy, "hx": hx, "cx": cx, "dhy": dhy, "dcy": dcy}
    writes = {"dx": dx, "dhx": dhx, "dcx": dcx}
    _check_reserve(handle, rnn_desc, data_desc, reserve, "cuRNNBackwardData")
    with _prepared(handle, rnn_desc, data_desc, weights, reads, writes) as (calls, addresses):
        work = _bytes(weights, calls.space_sizes(c.CUDNN_FWD_MODE_TRAINING)[0])
        # It works in the reserve, so one that fails half-way cannot be repeated.
        reserve.next_call = "cuRNNForward"
        calls.backward_data(_space(weights), _space(work), _space(reserve.space), *addresses)
    reserve.next_call = "cuRNNBackwardWeights"
    if data_desc._is_padded:  # cuDNN promises to fill the padding of y alone
        counts = np.arange(data_desc._steps)[:, None] < data_desc._lengths
        mask = GPUValue._upload(dx._device, counts[..., None])
        _MASK((dx, mask), (dx,), _dtypes.computed_in(dx.dtype))


def cuRNNBackwardWeights(
    handle: CudnnHandle,
    rnn_desc: RNNDescriptor,
    data_desc: RNNDataDescriptor,
    reserve: _Reserve,
    x: GPUValue,
    y: GPUValue,
    dweights: GPUValue,
    *,
    hx: GPUValue | None = None,
) -> None:
    """Overwrite `dweights`, a weight space, with the gradients. It follows `cuRNNBackwardData`.

    x is (T, N, D), y (T, N, M) and hx (N, M).
    """
    reads = {"x": x, "y": y, "hx": hx}
    _check_reserve(handle, rnn_desc, data_desc, reserve, "cuRNNBackwardWeights")
    with _prepared(handle, rnn_desc, data_desc, dweights, reads, {}) as (calls, addresses):
        work = _bytes(dweights, calls.space_sizes(c.CUDNN_FWD_MODE_TRAINING)[0])
        spaces = _space(work), _space(reserve.space)
        retried(
            dweights._device,
            lambda: calls.backward_weights(_space(dweights._clear()), *spaces, *addresses),
        )
    reserve.next_call = "cuRNNForward"


@contextlib.contextmanager
def _prepared(
    handle: CudnnHandle,
    rnn: RNNDescriptor,
    data: RNNDataDescriptor,
    weights: GPUValue,
    reads: dict[str, Any],
    writes: dict[str, Any],
) -> Iterator[tuple[Calls, list[int]]]:
    """Check a call's arguments, and give the arrays' addresses in C order, with 0 for None.

    An array that cuDNN cannot take as it lies is copied in, or copied back afterwards.
    """
    device = _check_space(handle, rnn, weights)
    _descriptor(data, RNNDataDescriptor, "data_desc")
    sequences = {"x": rnn._inputs, "dx": rnn._inputs, "y": rnn._units, "dy": rnn._units}
    given = {name: a for name, a in (reads | writes).items() if a is not None or name in sequences}
    device_of(handle, weights=weights, **given)
    leases = [array._lease for array in (weights, *given.values())]
    staged = {}
    for name, array in given.items():
        if rnn._cell == "gru" and name.endswith(("cx", "cy")):
            raise ValueError(f"A GRU has no cell state, so {name} must be None.")
        batch = len(data._lengths)
        shape = (data._steps, batch, sequences[name]) if name in sequences else (batch, rnn._units)
        if array.shape != shape:
            raise ShapeError(f"{name} has shape {array.shape}, but the descriptors give {shape}.")
        if name in reads:
            staged[name] = array if _lies_well(array) else array._empty()._assign(array)
        else:
            array._require_writable()
            is_alone = sum(lease is array._lease for lease in leases) == 1
            staged[name] = array if is_alone and _lies_well(array) else array._empty()
    lengths = data._lengths_on(device)
    with device.lock:
        calls = Calls(device.cudnn, rnn._rnn, *rnn._data(data), lengths._ptr)
        device.context.hold(calls)
        yield calls, [staged[name]._ptr if name in staged else 0 for name in reads | writes]
    for name in writes:
        if name in given:
            given[name]._assign(staged[name])


def _check_space(handle: CudnnHandle, rnn: RNNDescriptor, space: GPUValue) -> Device:
    device = device_of(handle, weights=space)
    _descriptor(rnn, RNNDescriptor, "rnn_desc")
    if space.dtype != rnn._dtype:
        raise TypeError(f"The weights hold {space.dtype}, but rnn_desc is for {rnn._dtype}.")
    shape = (rnn._space_size(device),)
    if space.shape != shape or not _lies_well(space):
        raise ShapeError(
            f"The weights have shape {space.shape}, but rnn_desc needs a whole array of shape "
            f"{shape}. Make it with cuRNNWeightSpace."
        )
    return device


def _check_reserve(
    handle: CudnnHandle, rnn: RNNDescriptor, data: RNNDataDescriptor, reserve: Any, call: str
) -> None:
    if not isinstance(reserve, _Reserve):
        raise TypeError(
            f"reserve is what cuRNNForward gives with training=True, not {type(reserve).__name__}."
        )
    if reserve.descriptors != (rnn, data) or reserve.space._device is not device_of(handle):
        raise ValueError("reserve comes from a forward call with other descriptors or another GPU.")
    if reserve.next_call != call:
        raise ValueError(
            f"{reserve.next_call} must come before {call}: each forward call allows one "
            "cuRNNBackwardData, and then one cuRNNBackwardWeights."
        )


def _descriptor(given: Any, kind: type, name: str) -> Any:
    if not isinstance(given, kind):
        raise TypeError(f"{name} must be an {kind.__name__}, not {type(given).__name__}.")
    return given


def _require_small(elements: int) -> None:
    if elements >= 2**31:
        raise declined(f"counts elements in 32 bits, and this RNN needs an array of {elements}")


def _lies_well(array: GPUValue) -> bool:
    return array._is_dense() and array._ptr % ALIGNMENT == 0


def _bytes(like: GPUValue, size: int) -> GPUValue:
    return like._empty((size,), np.dtype(np.uint8))


def _space(array: GPUValue) -> tuple[int, int]:
    return array.nbytes, array._ptr
