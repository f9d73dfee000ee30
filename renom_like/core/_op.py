"""The base of the built-in ops. They compute on bare arrays; the bookkeeping is here."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from renom_like import _dtypes, config
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like.core import _arrays, _mixed, _reads
from renom_like.core._arrays import Array, Placeholder
from renom_like.core._mixed import Role
from renom_like.core._node import Node
from renom_like.cuda._device import Device
from renom_like.cuda._elementwise import Launch, remembered
from renom_like.cuda._switches import is_cuda_active
from renom_like.cuda.gpuvalue import GPUValue

if TYPE_CHECKING:
    from renom_like.core._grads import Grads

Gradients = Sequence[Array | None]
_NO_ARRAY = "{} is None, but must be an array. Does a function or `forward` lack its `return`?"


class Saved(NamedTuple):
    """What a backward method works from. All of it is on the device that the method is for."""

    inputs: Sequence[Array]
    output: Array
    extra: Array
    wanted: Sequence[bool]


class _Routine(NamedTuple):
    """What `_apply` found out for operands that the op takes as they are."""

    common: np.dtype
    dtype: np.dtype
    shapes: list[Shape | None]
    on_gpu: bool
    launch: Launch | None


routines: dict[tuple[Any, ...], _Routine] = {}


class Op(Node):
    """An op takes operands (Nodes or arrays; None if left out) and hashable settings.

    A subclass's `__new__` gives its signature and calls `_apply`. It defines:

    - `_shape(*shapes, **settings)`, the result's shape. It checks the arguments, so errors are
      the same on both devices and in a trace.
    - `_oper_cpu` and `_oper_gpu(*arrays, **settings)`, which give the result, or the result and
      one extra array for the backward pass.
    - `_backward_cpu` and `_backward_gpu(context, dy, saved, **settings)`, which give a gradient
      or None for each operand. The engine adds them up and undoes broadcasting.

    Operands are cast to their common float type first, and on the CPU to float32 at least.
    """

    # The positions of operands that are passed in the type they have, such as labels.
    _uncast: ClassVar[tuple[int, ...]] = ()
    # Whether Python numbers reach the op as they are, and not as 0-d arrays.
    _takes_numbers: ClassVar[bool] = False
    _differentiable: ClassVar[bool] = True
    # Whether its gradients are 0, which is right even if an operand has a `_barrier`.
    _is_flat: ClassVar[bool] = False
    # What mixed precision does to it.
    _role: ClassVar[Role] = Role.FOLLOWS
    # The inputs as the forward pass had them, if mixed precision rounded any.
    _narrowed: list[Any] | None = None
    # While it is recorded: the inputs, the result, the extra array, the common type, the settings.
    _kept: Any = None
    # Whether those inputs are in the types that the op computes in.
    _is_prepared = False

    _shape: Any
    _oper_cpu: Any
    _oper_gpu: Any
    _backward_cpu: Any
    _backward_gpu: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`_apply` has done everything."""

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        """The type that the operands are cast to. Those that are not Nodes have no say."""
        dtypes = (each.dtype for each in operands if isinstance(each, Node))
        common, narrow = _dtypes.common_float(dtypes, config.precision), _mixed.state.narrow
        return common if narrow is None else _mixed.common_type(cls._role, common, operands, narrow)

    @classmethod
    def _dtype(cls, common: np.dtype, operands: Sequence[Any], **settings: Any) -> np.dtype:
        """The result's type."""
        return common

    @classmethod
    def _apply(cls, *given: Any, **settings: Any) -> Self:
        """Every op comes through here, so a call like an earlier one takes a short way."""
        if mode.trace or mode.calls is not None or _mixed.state.narrow is not None:
            return cls._apply_in_full(given, settings)
        key: tuple[Any, ...] = cls, is_cuda_active(), config.precision, config.use_cudnn
        inputs, values, is_live, barrier, source = [], [], False, None, None
        for each in given:
            if isinstance(each, Node):
                array = each._data
                if type(array) is GPUValue:
                    address = array._ptr
                    key += array.dtype, array.shape, array._strides, array._device, address & 15
                    values.append(address)
                else:
                    key += array.dtype, array.shape, type(array)
                inputs.append(array)
                is_live, barrier = is_live or each._is_live, barrier or each._barrier
                source = source or each._source
            else:
                key += (type(each),)
                inputs.append(each)
                values.append(each)
        routine = routines.get(key)
        if routine is None:
            return cls._apply_in_full(given, settings, key)
        common, dtype, shapes, on_gpu, launch = routine
        if launch:
            output, extra = launch.result_of(inputs, values), None
        else:
            if settings:
                cls._shape(*shapes, **settings)
                dtype = cls._dtype(common, given, **settings)
            output = (cls._oper_gpu if on_gpu else cls._oper_cpu)(*inputs, **settings)
            output, extra = output if isinstance(output, tuple) else (output, None)
            if output.dtype is not dtype:
                output = _arrays.cast(output, dtype)
        self = object.__new__(cls)
        self._data = output
        if is_live and mode.recording and cls._differentiable:
            self._keep(given, inputs, extra, common, settings)
            self._is_prepared = True
        elif source and mode.recording and cls._differentiable:
            self._source = source
        if barrier and mode.recording and cls._differentiable and not cls._is_flat:
            self._barrier = barrier
        return self

    @classmethod
    def _apply_in_full(
        cls, given: tuple[Any, ...], settings: dict[str, Any], key: tuple[Any, ...] | None = None
    ) -> Self:
        """If no operand has to be converted or moved, that is noted in `routines` under `key`."""
        if given[0] is None:
            raise TypeError(_NO_ARRAY.format("x"))
        common = cls._common_type(given)
        operands = tuple(cls._operand(each, common) for each in given)
        nodes = [each for each in operands if isinstance(each, Node)]
        shapes = [None if each is None else getattr(each, "shape", ()) for each in operands]
        shape: Shape = cls._shape(*shapes, **settings)
        dtype = cls._dtype(common, operands, **settings)
        trace, narrow = mode.trace, _mixed.state.narrow
        if trace and not trace.computes:
            self = cls._of(Placeholder(shape, dtype))
        else:
            found = [each._data if isinstance(each, Node) else each for each in given]
            device = _arrays.device_for(node._data for node in nodes)
            inputs = [each._on(device) if isinstance(each, Node) else each for each in operands]
            compute = cls._oper_cpu if device is None else cls._oper_gpu
            arrays = inputs
            if narrow is not None and common == narrow:
                arrays = _mixed.narrowed(cls._role, operands, inputs, cls._uncast, narrow)
            prepared = cls._prepared(arrays, common, device)
            result = compute(*prepared, **settings)
            if key and nodes and all(map(operator.is_, (*operands, *prepared), (*given, *found))):
                launch = cls._launch(prepared, dtype) if device else None
                remembered(routines, key, _Routine(common, dtype, shapes, bool(device), launch))
            output, extra = result if isinstance(result, tuple) else (result, None)
            self = cls._of(_arrays.cast(output, dtype))
            if cls._differentiable and mode.recording and any(node._is_live for node in nodes):
                self._keep(operands, inputs, extra, common, settings)
                if arrays is not inputs:
                    self._narrowed = arrays
            elif cls._differentiable and mode.recording:
                self._source = next((node._source for node in nodes if node._source), None)
        for node in nodes:
            if node._barrier and mode.recording and cls._differentiable and not cls._is_flat:
                self._barrier = node._barrier
        if narrow is not None:
            _mixed.mark(cls._role, self, nodes)
        if trace:
            trace.note(cls, operands, settings, self)
        if mode.calls is not None:
            mode.calls.append((cls, operands, self))
        return self

    @classmethod
    def _launch(cls, inputs: Sequence[Any], dtype: np.dtype) -> Launch | None:
        """The one elementwise launch that `_oper_gpu` amounts to for such inputs, if it does."""
        return None

    @classmethod
    def _operand(cls, value: Any, common: np.dtype) -> Any:
        if value is None or isinstance(value, Node):
            return value
        if cls._takes_numbers and isinstance(value, int | float | np.integer | np.floating):
            return float(value)
        return constant(value, _dtypes.common_float([common], config.precision))

    @classmethod
    def _prepared(cls, inputs: Sequence[Any], common: np.dtype, device: Device | None) -> list[Any]:
        """The inputs in the type that the op computes in."""
        dtype = _dtypes.computed_in(common) if device is None else common
        return [
            each if each is None or position in cls._uncast else _arrays.cast(each, dtype)
            for position, each in enumerate(inputs)
        ]

    def _keep(
        self,
        operands: tuple[Any, ...],
        inputs: list[Any],
        extra: Array,
        common: np.dtype,
        settings: dict[str, Any],
    ) -> None:
        self._record(operands)
        self._kept = inputs, self._data, extra, common, settings
        self._readers += 1
        for operand in operands:
            if isinstance(operand, Node):
                operand._readers += 1

    def _erase(self) -> None:
        if kept := self._kept:
            self._kept = self._narrowed = None
            for node, array in zip(self._operands, kept[0]):  # noqa: B905
                if isinstance(node, Node) and node._data is array and node._readers:
                    node._readers -= 1
            if self._data is kept[1] and self._readers:
                self._readers -= 1
        self._operands = ()
        self._recorded = 0

    def _send_gradients(self, context: Grads, dy: Array, kwargs: dict[str, Any]) -> None:
        inputs, output, extra, common, settings = self._kept
        operands, on_gpu = self._operands, is_cuda_active()
        wanted = list(map(context._wants, operands))
        if on_gpu:
            is_ready = type(output) is type(dy) is GPUValue
        else:
            is_ready = type(output) is type(dy) is np.ndarray
            is_ready = is_ready and dy.dtype is output.dtype and dy.itemsize > 2
        if not (is_ready and self._is_prepared):
            # The switch may have been flipped since the forward pass.
            device = _arrays.device_for((output, dy))
            *inputs, output, extra, dy = (
                _arrays.moved(each, device) if isinstance(each, np.ndarray | GPUValue) else each
                for each in (*(self._narrowed or inputs), output, extra, dy)
            )
            if device is None:
                real = _dtypes.computed_in(output.dtype)
                output, dy = _arrays.cast(output, real), _arrays.cast(dy, real)
            inputs = self._prepared(inputs, common, device)
        saved = Saved(inputs, output, extra, wanted)
        method = self._backward_gpu if on_gpu else self._backward_cpu
        gradients = method(context, dy, saved, **settings)
        for operand, gradient, wants in zip(operands, gradients, wanted, strict=True):
            if wants and gradient is not None:
                context._accumulate(operand, gradient)


class ArrayOp(Op):
    """An op whose `_forward` and `_backward` serve both devices, through `_arrays` or formulas."""

    _forward: Any
    _backward: Any

    @classmethod
    def _oper_cpu(cls, *arrays: Any, **settings: Any) -> Any:
        return cls._forward(*arrays, **settings)

    def _backward_cpu(self, context: Grads, *arguments: Any, **settings: Any) -> Gradients:
        return self._backward(*arguments, **settings)

    _oper_gpu: Any = _oper_cpu
    _backward_gpu: Any = _backward_cpu


def as_operand(value: Any, name: str = "An operand") -> Any:
    """A Node or a GPUValue as it is, and anything else as an ndarray that loses no gradient."""
    if isinstance(value, Node | GPUValue):
        return value
    if value is None:
        raise TypeError(_NO_ARRAY.format(name))
    array = _dtypes.as_numbers(value, name)
    if mode.recording and isinstance(value, list | tuple) and _holds_live_node(value):
        raise TypeError(
            f"{name} is a {type(value).__name__} of Nodes, which would get no gradient. Add them "
            "with +, or join them with rm.concat."
        )
    return array


def _holds_live_node(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_live_node, value))
    return isinstance(value, Node) and value._is_live


def constant(value: Any, floats: Any = None) -> Node:
    """A caller's array as a Node. It is copied, since the caller may change it before `grad`.

    Floats become `floats` (by default `config.precision`); integers stay exact.
    """
    if isinstance(value, Node):
        return value
    if isinstance(value, GPUValue):
        return as_constant(value.copy())
    array = as_operand(value)
    node = Node(array, array.dtype if _dtypes.is_exact(array.dtype) else floats)
    node._constant, node._source = True, None
    if mode.recording and _reads.is_fed_back(array):
        node._barrier = _reads.FED_BACK
    return node


def float_constant(value: Any) -> Node:
    """The same, but integers become floats too."""
    node = constant(value)
    return as_constant(Node(node)._data) if _dtypes.is_exact(node.dtype) else node


def argument(array: Array) -> Node:
    """A layer's argument as a Node. 8- and 16-bit integers become floats, as in a batch."""
    is_narrow = array.dtype.kind in "iu" and array.dtype.itemsize <= 2
    return float_constant(array) if is_narrow else constant(array)


def as_constant(array: Array) -> Node:
    """A Node that takes over an array, and gets no gradient."""
    node = Node._of(array)
    node._constant = True
    return node
