"""Node, the value that ops take and give, and Variable, the Node that is trained."""

from __future__ import annotations

import itertools
import types
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from renom_like import _changes, _dtypes, _layout, config, core
from renom_like._mode import catch_up, mode
from renom_like._settings import checked, flag
from renom_like.core import _arrays
from renom_like.core._arrays import Array, Placeholder
from renom_like.core._operand import Operand
from renom_like.cuda._device import Device
from renom_like.cuda._replay import capturing
from renom_like.cuda._switches import current_device, is_cuda_active
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError, TraceError

if TYPE_CHECKING:
    from renom_like.core._grads import Grads
    from renom_like.core._rounded import Rounded

sequence = itertools.count(1)
# `latest` is the number in that sequence at the end of the latest pass that erased a graph.
passes = types.SimpleNamespace(latest=0)
_OP_METHODS = ("_oper_cpu", "_oper_gpu", "_backward_cpu", "_backward_gpu")
_OVERWRITTEN = (
    "This result depends on a recorded Node that was then written to, and a write is not recorded. "
    "Use rm.where to keep the gradient, or write into rm.stop_gradient(node)."
)
_COPIED_ACROSS = (
    "This result depends on a copy from another GPU, and no gradient goes between GPUs. Copy "
    "rm.stop_gradient(node)."
)


class Attrs:
    """What a user's op keeps for its backward pass, as attributes."""

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)

    def get_attrs(self) -> list[Any]:
        return list(vars(self).values())

    def get_names(self) -> list[str]:
        return list(vars(self))

    def clear(self) -> None:
        vars(self).clear()


class Node(Operand):
    """An array on the CPU or on a GPU. The result of every op is an instance of that op.

    `Node(value)` copies an ndarray, a number or a Node, and shares the memory of a GPUValue. The
    values are cast to `dtype`, by default `config.precision`. They move to the device that an op
    needs them on.

    To write an op, subclass it: see docs/ops.md.
    """

    # When it was recorded; 0 if it was not. A backward pass goes through Nodes from the latest.
    _recorded = 0
    _operands: tuple[Any, ...] = ()
    # When a backward pass erased its graph, if it has outlived one.
    _erased = 0
    # Stands for a Node that the caller made. An unrecorded result takes its first operand's.
    _source: object = None
    # Set if a model that was not in training recorded it: see `layers/_inference.py`.
    _called_by: int | None = None
    # Set if only a direct call with `training=True` recorded it, which begins no training step.
    _is_sample = False
    # Why its gradient would be wrong, if it would. Ops pass it on, and `grad` raises it.
    _barrier: str | None = None
    # Made from an array that the caller passed, so that nobody can ask for its gradient.
    _constant = False
    # How many recorded ops keep `_data`. While any does, a write goes to a copy.
    _readers = 0
    _writable = False
    # Whether it is an op that takes words from the random stream.
    _draws = False
    # For a user's op: each operand with the array that it had in the forward pass.
    _operand_values: tuple[tuple[Node, Array], ...] = ()

    def __new__(cls, value: Any, dtype: Any = None) -> Self:
        if cls is not Node and isinstance(value, Node) and isinstance(value._data, Placeholder):
            catch_up(f"makes a {cls.__name__} from a result")
        self = cls._of(_converted(value, _dtypes.supported(dtype or config.precision)))
        if isinstance(self._data, Placeholder):
            mode.trace.adopt(self)
        elif cls is Node:
            self._source = object()
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if any(hasattr(type(self), name) for name in _OP_METHODS):
            core._protocol.finish(self, args, kwargs)

    @classmethod
    def _of(cls, data: Array) -> Self:
        """A Node that takes over an array as it is."""
        self = object.__new__(cls)
        self._data = data
        return self

    # The protocol of users' ops

    @classmethod
    def calc_value(cls, *args: Any, **kwargs: Any) -> Any:
        """Call `_oper_gpu` if CUDA is active, or else `_oper_cpu`."""
        return core._protocol.forward(cls, args, kwargs)

    @classmethod
    def _create_node(cls, value: Any) -> Self:
        """Wrap the result of an op: an ndarray, a number, a GPUValue or a Node."""
        return cls._of(array_of(value))

    @property
    def attrs(self) -> Any:
        """What the op keeps for its backward pass. It is empty unless the op was recorded."""
        return vars(self).setdefault("_attrs", Attrs())

    def _update_diff(self, context: Grads, dy: Any, **kwargs: Any) -> None:
        """Add `dy` to this Node's gradient. An op's backward pass calls it on each operand."""
        context.add(self, dy)

    # The graph

    def _record(self, operands: tuple[Any, ...]) -> None:
        for each in operands:
            if isinstance(each, Node) and 0 < each._recorded < passes.latest:
                core._backward.erase_if_dead(each)
        self._operands = operands
        self._recorded = next(sequence)

    def _erase(self) -> None:
        """Forget how it was computed, which makes it a constant."""
        self._operands = ()
        self._recorded = 0
        vars(self).pop("_attrs", None)
        for node, array in vars(self).pop("_operand_values", ()):
            if node._data is array and node._readers:
                node._readers -= 1

    def _send_gradients(self, context: Grads, dy: Array, kwargs: dict[str, Any]) -> None:
        core._protocol.backward(self, context, dy, kwargs)

    def grad(
        self,
        initial: Any = None,
        detach_graph: bool = True,
        weight_decay: float | None = None,
        **kwargs: Any,
    ) -> Grads:
        """The gradients of this Node, which has one element unless `initial` gives its own.

        The graph is erased on the way, unless `detach_graph` is false. `weight_decay` applies to
        the Variables whose own is 0. Further arguments reach users' backward methods.
        """
        catch_up("calls grad")
        if kwargs.pop("create_graph", False):
            raise NotImplementedError(
                "create_graph=True is not supported yet: there are no second derivatives."
            )
        detach_graph = flag("detach_graph", detach_graph)
        return core._backward.backward(self, initial, detach_graph, _decay(weight_decay), kwargs)

    def detach_graph(self) -> None:
        """Erase the graph from here back to its leaves. Its Nodes become constants."""
        catch_up("calls detach_graph")
        self._barrier, self._erased = None, 0
        for node in core._backward.graph_of(self):
            node._erase()
            node._barrier = None

    def _require_gradient(self) -> None:
        if self._barrier:
            raise NotImplementedError(self._barrier)

    # Where the values are

    def _on(self, device: Device | None) -> Array:
        """The values, after moving them to the host or to a GPU if they are not there."""
        data = self._data
        moved = _arrays.moved(data, device)
        if moved is not data:
            self._replace(moved)
        return moved

    def _replace(self, data: Array) -> None:
        self._data = data
        self._readers = 0

    def _for_writing(self, device: Device | None) -> Array:
        """The values, in memory that no recorded op and no other result depends on."""
        if mode.trace:
            catch_up("writes into a Node")
        if recording := capturing.recording:
            # A capture runs nothing, so a copy that it made would hold no values.
            if self._readers or not self._changes or self._device is not device:
                raise TraceError("A Node must be copied or moved before it is written to.")
            recording.written[id(self)] = self, self._data
        data = self._on(device)
        if self._readers or not self._changes:
            data = _arrays.copied(data)
            self._replace(data)
            self._changes = True
        return data

    @property
    def _gpu(self) -> GPUValue | None:
        return self.get_gpu() if isinstance(self._data, GPUValue) else None

    @_gpu.setter
    def _gpu(self, gpuvalue: GPUValue | None) -> None:
        if gpuvalue is None:
            self.release_gpu()
        else:
            self.set_gpu(gpuvalue)

    @property
    def _device(self) -> Device | None:
        return self._data._device if isinstance(self._data, GPUValue) else None

    @property
    def device_id(self) -> int:
        """The GPU that holds the values; 0 if they are on the host."""
        return self._data.device_id if isinstance(self._data, GPUValue) else 0

    def get_gpu(self) -> GPUValue:
        """The values on a GPU, which may be strided. They go to the current one if on the host."""
        catch_up("works on a GPUValue")
        self._on(self._device or current_device())
        return self._shared()

    def set_gpu(self, gpuvalue: GPUValue) -> None:
        """Take a GPUValue of the same shape as the values, sharing its memory."""
        if not isinstance(gpuvalue, GPUValue):
            raise TypeError(f"set_gpu takes a GPUValue, not {type(gpuvalue).__name__}.")
        self._require_shape(gpuvalue.shape)
        catch_up("writes into a Node")
        self._replace(_converted(gpuvalue, self.dtype))
        self._shared()

    def to_gpu(self) -> None:
        """Move the values to the current GPU."""
        catch_up("works on a GPUValue")
        self._on(self._device or current_device())

    def to_cpu(self) -> None:
        """Wait for the values. No script needs it: every read sees them, wherever they are."""
        if self._device is not None:
            self._device.synchronize()

    def release_gpu(self) -> None:
        """Move the values to the host."""
        self._on(None)

    # Copies and writes

    def copy(self) -> Self:
        """A copy of the values; those on a GPU go to the current one.

        The copy of a recorded result passes its gradient on. That of a Variable is a new Variable,
        except while a model in training is being called.
        """
        is_moved = self._device is not None and is_cuda_active()
        return self._copy_on(current_device() if is_moved else self._device)

    def _copy_on(self, device: Device | None) -> Any:
        is_result = self._recorded or self._barrier or isinstance(self._data, Placeholder)
        is_op = is_result or self._is_in_training
        if is_op and device is self._device and not mode.in_users_op:
            return self._copy_as_op()
        array = array_of(self, copy_variable=False)
        moved = array if device is self._device else transferred(array, device)
        made = _rebuild(
            type(self), _arrays.copied(array) if moved is array else moved, self._flags()
        )
        if is_result and mode.recording:
            made._barrier = self._barrier or _COPIED_ACROSS
        return made

    def _copy_as_op(self) -> Node:
        return core.stop_gradient(self) if _dtypes.is_exact(self.dtype) else +self

    def __copy__(self) -> Self:
        return self._copy_on(self._device)

    @property
    def __deepcopy__(self) -> Any:
        """A result passes its gradient on, unless it is a part of something, such as a model, that
        is copied between calls. Other Nodes are copied as they are pickled."""
        if not self._recorded and not isinstance(self._data, Placeholder):
            return None
        is_part = lambda memo: memo and mode.model is None
        return lambda memo: _rebuild(*self.__reduce__()[1]) if is_part(memo) else self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self) if isinstance(self, Variable) else Node
        return _rebuild, (kind, _arrays.copied(_arrays.moved(self._data, None)), self._flags())

    def _flags(self) -> dict[str, Any]:
        return {}

    def copy_from(self, other: Any) -> None:
        """Overwrite the values with those of an array or a Node of the same shape."""
        source = array_of(other, copy_variable=False)
        self._require_shape(source.shape)
        if mode.shard is not None:
            mode.shard.note_write(self)
        target = self._for_writing(self._device)
        if isinstance(target, GPUValue):
            target.copy_from(source)
        else:
            target[...] = _arrays.moved(source, None)
        self._note_overwritten()

    def setflags(self, write: bool | None = None) -> None:
        """Allow or forbid `node[index] = value`, which records nothing."""
        if write is not None:
            self._writable = write

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._writable:
            raise ValueError("A Node is read-only until setflags(write=True).")
        if isinstance(value, Node) and not isinstance(self, Variable):
            catch_up("writes into a Node")
            value._require_no_gradient("An assignment to a Node's elements")
        if mode.shard is not None:
            mode.shard.note_write(self)
        core._indexing.assign(self, index, value)
        self._note_overwritten()

    def _note_overwritten(self) -> None:
        """Its graph no longer gives its values. Ops that have used it keep the earlier ones."""
        if self._recorded:
            self._barrier = _OVERWRITTEN

    def _require_shape(self, shape: _layout.Shape) -> None:
        if shape != self.shape:
            raise ShapeError(f"The Node has shape {self.shape}, but the new values have {shape}.")


class Variable(Node):
    """A Node that `Grads.update` changes, unless `auto_update` is false.

    Ops on it are recorded if it belongs to no layer, or while its layer is in `train()`.
    `weight_decay` times its value is added to its gradient; 0 takes the decay given to `grad`.
    """

    _changes = True
    _auto_update = True
    _owner: weakref.ref[Any] | None = None
    # Its 16-bit copy, in mixed precision. One whose memory others can write to has none.
    _rounded: Rounded | None = None
    _is_shared = False
    # When it was frozen or thawed while graphs held it, and whether it was trained until then.
    _switches: tuple[tuple[int, bool], ...] = ()
    # Whether a `forward` has frozen it, after ops that it still learns from.
    _was_frozen_in_call = False
    # Whether it has got a gradient in a step that also read it: see `_reads.py`.
    _learns_though_read = False

    def __new__(
        cls,
        value: Any,
        auto_update: bool = True,
        weight_decay: float | None = None,
        dtype: Any = None,
    ) -> Self:
        self = super().__new__(cls, value, dtype)
        if self.dtype not in _dtypes.FLOATS:
            raise TypeError(f"A Variable holds floats, which have gradients, not {self.dtype}.")
        self._auto_update = flag("auto_update", auto_update)
        vars(self)["weight_decay"] = _decay(weight_decay)
        if isinstance(value, GPUValue):
            self._shared()
        return self

    @property
    def weight_decay(self) -> float | None:
        return vars(self).get("weight_decay")

    @weight_decay.setter
    def weight_decay(self, value: float | None) -> None:
        vars(self)["weight_decay"] = _decay(value)
        _changes.note_edit(self)
        _changes.note(self)

    def _replace(self, data: Array) -> None:
        if isinstance(self._data, GPUValue):  # a captured step may have its address
            self._rounded, self._is_shared = None, False
            _changes.note(self)
        super()._replace(data)

    def _shared(self) -> Array:
        if self._rounded:
            _changes.note(self)
        self._rounded, self._is_shared = None, True
        return self._data

    def _for_writing(self, device: Device | None) -> Array:
        data = super()._for_writing(device)
        if self._rounded:
            self._rounded.expect_write()
        return data

    @property
    def _layer(self) -> Any:
        return self._owner and self._owner()

    @property
    def _is_trained(self) -> bool:
        layer = self._layer
        return self._auto_update and (layer is None or layer._trainable)

    @property
    def _is_updated(self) -> bool:
        """Whether an update applies a gradient that it has."""
        return self._was_frozen_in_call or self._is_trained

    def _learns_from(self, op: float) -> bool:
        """Whether it was trained when the op of that number was recorded, and is updated."""
        was_trained = next((was for at, was in self._switches if at > op), self._is_trained)
        return was_trained and self._is_updated

    @property
    def _is_live(self) -> bool:
        layer = self._layer
        return self._is_trained and (layer is None or layer.auto_update or layer._has_live_input)

    def _flags(self) -> dict[str, Any]:
        flags = {"_auto_update": self._auto_update, "weight_decay": self.weight_decay}
        return flags | {name: vars(self)[name] for name in ("aggregation",) if name in vars(self)}


def barrier_among(operands: Iterable[Any]) -> str | None:
    """The first `_barrier` that one of them has."""
    for each in operands:
        if isinstance(each, Node) and each._barrier:
            return each._barrier
    return None


def _decay(value: Any) -> float | None:
    return None if value is None else checked("weight_decay", value)


def _rebuild(kind: type[Node], data: Array, flags: dict[str, Any]) -> Any:
    node = kind._of(data)
    vars(node).update(flags)
    return node


def _converted(value: Any, dtype: np.dtype) -> Array:
    """The array for a new Node: one with no gaps or repeats, which is its own unless a GPUValue."""
    if isinstance(value, list | tuple):
        raise ValueError("A Node is made from an ndarray, not a list. Wrap it in np.array.")
    if isinstance(value, Node) and isinstance(value._data, Placeholder) and mode.trace:
        return core._operators.Detached(value, dtype)._data
    array = array_of(value, copy_variable=False)
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):
            return array.astype(dtype, order="K")
    if isinstance(value, Node) and array.dtype == dtype:
        return array.copy()
    return array._as(dtype)._dense(array._order)


def transferred(array: Array, device: Device | None) -> Array:
    """`array` on the host or on a GPU; itself if it is there. Between GPUs it goes directly."""
    if not isinstance(array, GPUValue) or device is None:
        return _arrays.moved(array, device)
    return GPUValue._allocate(device, (0,), array.dtype)._from_peer(array)


def array_of(value: Any, copy_variable: bool = True) -> Array:
    """The ndarray or GPUValue in or of `value`. By default, never one that an update changes."""
    if isinstance(value, Node):
        if value._changes:
            value._settle()
        data = _arrays.moved(value._data, value._device)
        return _arrays.copied(data) if copy_variable and value._changes else data
    return value if isinstance(value, GPUValue) else _dtypes.as_numbers(value)


def to_value(value: Any) -> Any:
    """An ndarray for a Node or a GPUValue. Anything else is returned as it is."""
    if isinstance(value, GPUValue):
        return value.new_array()
    return value.as_ndarray() if isinstance(value, Node) else value
