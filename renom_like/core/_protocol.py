"""Runs the ops that users write in ReNom's form, and the two base classes that shorten them."""

from __future__ import annotations

import contextlib
import itertools
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from renom_like import _dtypes, config
from renom_like._mode import catch_up, mode
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node, barrier_among
from renom_like.cuda._switches import is_cuda_active, use_cuda, use_device
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import TraceError

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value


def _nodes_in(*values: Any) -> list[Node]:
    return list({id(leaf): leaf for leaf in _leaves(values) if isinstance(leaf, Node)}.values())


def _users_stack_level() -> int:
    """The `stacklevel` with which the caller's warning points at the user's code."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    ours = itertools.takewhile({"renom_like", "contextlib"}.__contains__, packages)
    return len(list(ours)) + 1


@contextlib.contextmanager
def _method(op: type, stem: str, nodes: list[Node]) -> Iterator[str]:
    """The name of the op's method to call, with the switches set as that method expects."""
    device = _arrays.device_for(node._data for node in nodes)
    # Nodes made inside the op are its scratch values: it gives its gradients itself.
    with mode.set(recording=False, in_users_op=True):
        if device is not None and hasattr(op, f"{stem}_gpu"):
            with use_device(device.id):
                yield f"{stem}_gpu"
            return
        if not hasattr(op, f"{stem}_cpu"):
            raise NotImplementedError(f"{op.__name__} has no {stem}_cpu to run on the CPU with.")
        if is_cuda_active() and "_warned_of_host" not in vars(op):
            op._warned_of_host = True  # type: ignore[attr-defined]
            warnings.warn(
                f"{op.__name__} has no {stem}_gpu, so it runs on the host, with a copy each way.",
                RuntimeWarning,
                stacklevel=_users_stack_level(),
            )
        with use_cuda(False):
            yield f"{stem}_cpu"


def forward(op: type[Node], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    catch_up(f"calls {op.__name__}, an op of your own")
    if mode.trace and not mode.trace.computes:
        raise TraceError(f"{op.__name__} cannot be traced, since it has no shape rule.")
    with _method(op, "_oper", _nodes_in(args, kwargs)) as name:
        return getattr(op, name)(*args, **kwargs)


def finish(node: Node, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Give a new result its type, and record it or drop what it kept."""
    arguments = list(_leaves((args, kwargs)))
    if any(node is each for each in arguments):  # the op handed an operand back
        return
    kept = vars(node.attrs)
    operands = [each for each in _nodes_in(arguments, kept) if each is not node]
    # The caller may change these before the backward pass, and an update changes Variables.
    given = [each for each in arguments if isinstance(each, np.ndarray | GPUValue)]
    changing = given + [each._data for each in operands if each._changes]
    dtype = _dtypes.common_float((each.dtype for each in operands), config.precision)
    node._data = _apart(_arrays.cast(node._data, dtype), changing)
    if mode.trace:
        mode.trace.note(type(node), operands, {}, node)
    # With no backward method, an op is a constant, unless it keeps an operand for one.
    has_backward = hasattr(node, "_backward_cpu") or hasattr(node, "_backward_gpu")
    followed = operands if has_backward else _nodes_in(kept)
    if mode.recording:
        node._barrier = barrier_among(followed)
    if not mode.recording or not any(each._is_live for each in followed):
        node._erase()
        return
    kept.update(_apart(kept, changing))
    node._record(tuple(operands))
    node._operand_values = tuple((each, each._data) for each in operands)
    for each in operands:
        each._readers += 1


def _apart(value: Any, arrays: list[Array]) -> Any:
    """`value`, with a copy in place of each array in it that may share memory with `arrays`."""
    if type(value) is dict:
        return {key: _apart(each, arrays) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_apart(each, arrays) for each in value)
    shares = any(_may_share_memory(value, array) for array in arrays)
    return _arrays.copied(value) if shares else value


def _may_share_memory(a: Any, b: Array) -> bool:
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        return np.may_share_memory(a, b)
    return isinstance(a, GPUValue) and isinstance(b, GPUValue) and a._overlaps(b)


def backward(node: Node, context: Grads, dy: Array, kwargs: dict[str, Any]) -> None:
    with _as_they_were(node._operand_values), _method(type(node), "_backward", [node]) as name:
        if isinstance(dy, GPUValue):
            dy = dy.copy()  # other Nodes may share this gradient, and kernels write in place
        getattr(node, name)(context, Node._of(dy), **kwargs)


@contextlib.contextmanager
def _as_they_were(read: tuple[tuple[Node, Array], ...]) -> Iterator[None]:
    """Give operands that were written since the forward pass their old values, for a while."""
    changed = [(node, old) for node, old in read if node._changes and node._data is not old]
    now = [(node, node._data, node._readers) for node, _ in changed]
    try:
        for node, old in changed:
            node._data = old
        yield
    finally:
        for node, data, readers in now:
            node._data, node._readers = data, readers


class UnaryOp(Node):
    """An op whose `_oper_cpu` and `_oper_gpu` return a bare array; `attrs._arg` is its operand."""

    def __new__(cls, arg: Any, *args: Any, **kwargs: Any) -> Self:
        self = cls._create_node(cls.calc_value(arg, *args, **kwargs))
        self.attrs._arg = arg
        return self


class BinOp(Node):
    """`UnaryOp` for two operands, which are `attrs._lhs` and `attrs._rhs`."""

    def __new__(cls, lhs: Any, rhs: Any, *args: Any, **kwargs: Any) -> Self:
        self = cls._create_node(cls.calc_value(lhs, rhs, *args, **kwargs))
        self.attrs._lhs, self.attrs._rhs = lhs, rhs
        return self
