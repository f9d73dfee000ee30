"""The backward pass. It is a loop, so graphs may be of any depth."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from renom_like.core import _arrays, _reads
from renom_like.core._arrays import Array
from renom_like.core._grads import ERASED, Grads, decayed
from renom_like.core._node import Node, Variable, array_of, passes, sequence
from renom_like.core._op import Op, constant
from renom_like.core._operators import Detached
from renom_like.cuda._device import Device
from renom_like.errors import ShapeError


class Exchange:
    """Told of each backward pass on a replica, so that it can combine the replicas' gradients."""

    def begin(self, uses: Iterable[tuple[Any, int]], grads: Grads) -> None:
        """`uses` has each operand of the recorded ops, with its op's number, earliest first."""

    def advance(self, grads: Grads, op: float) -> None:
        """The Nodes that were recorded after `op` have sent their gradients."""

    def finish(self, grads: Grads) -> None:
        """Put the combined gradients in the place of the Variables' own."""

    def combined(self, gradients: Sequence[tuple[Variable, Array]]) -> Grads:
        """The same for the raw gradients of a pass that has run without a graph."""
        grads = Grads(_variables_only=True)
        for variable, gradient in gradients:
            grads._put(variable, gradient)
        self.begin(((variable, 1) for variable, _ in gradients), grads)
        self.finish(grads)
        return grads

    # A replayed step has no backward pass on the host. These say when it may stand in for one.

    def kind(self) -> Any:
        """All that decides its launches, as far as this replica knows."""

    def notes(self) -> Any:
        """What the replicas agreed on in the latest pass."""

    def repeats(self, notes: Any) -> bool:
        """Agree with the others on the coming pass, and say whether it is like an earlier one."""
        return False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Have it told of this thread's passes."""
        try:
            _replica.exchange = self
            yield
        finally:
            _replica.exchange = None


class _Replica(threading.local):
    exchange: Exchange | None = None


_replica = _Replica()


def current_exchange() -> Exchange | None:
    return _replica.exchange


def stop_gradient(x: Any) -> Node:
    """The values of `x`, in its type, as a constant: no gradient goes back through the result."""
    x = constant(x)
    return Detached(x, x.dtype)


def graph_of(root: Node, grads: Grads | None = None) -> list[Node]:
    """The recorded Nodes that lead to `root`, earliest first. `grads` is made ready for a pass."""
    uses = {} if grads is None else grads._pending
    found = [root] if root._recorded else []
    for node in found:
        for operand in node._operands:
            if isinstance(operand, Node):
                uses[id(operand)] = uses.get(id(operand), 0) + 1
                if operand._recorded and uses[id(operand)] == 1:
                    found.append(operand)
                elif operand._erased and grads:
                    grads._meets_erased = max(grads._meets_erased, operand._erased)
                elif grads and not operand._recorded and _is_result(operand):
                    grads._unrecorded[id(operand)] = operand._source
    return sorted(found, key=lambda node: node._recorded)


def _is_result(node: Node) -> bool:
    return isinstance(node, Op) or (type(node) is not Node and bool(node._source))


def _uses_variable(node: Node) -> bool:
    return any(isinstance(each, Variable) for each in node._operands)


def erase_if_dead(node: Node) -> None:
    """Erase a graph that backward passes have left with no Variable, or else a running total or a
    moving average would hold something of every step."""
    graph, seen, erased = [node], {id(node)}, 0
    for each in graph:  # not `graph_of`, since a live graph shows itself early
        if _uses_variable(each) or each._called_by is not None:
            return
        for operand in each._operands:
            if isinstance(operand, Node) and id(operand) not in seen:
                seen.add(id(operand))
                graph += [operand] if operand._recorded else []
                erased = max(erased, operand._erased)
    for each in graph if erased else ():
        each._erase()
        each._erased = erased


def _require_whole_graph(graph: list[Node], erased: int) -> None:
    """A graph may end at an erased Node if the model has been called since, as in truncated
    back-propagation. If not, this is a second loss from the calls that the earlier pass erased."""
    if not any(node._recorded > erased and _uses_variable(node) for node in graph):
        raise RuntimeError(f"This result has lost a part of its graph. {ERASED}")


def backward(
    root: Node,
    initial: Any,
    detach_graph: bool,
    weight_decay: float | None,
    kwargs: dict[str, Any],
    variables_only: bool = False,
) -> Grads:
    """See `Node.grad`. With `variables_only`, no gradient is computed that `update` cannot use."""
    root._require_gradient()
    grads = Grads(_variables_only=variables_only)
    start = _initial_gradient(root, initial)
    grads._meets_erased = root._erased
    if root._is_live:
        grads._put(root, start)
    remaining = graph_of(root, grads)
    if grads._meets_erased and remaining:
        _require_whole_graph(remaining, grads._meets_erased)
    if exchange := _replica.exchange:
        exchange.begin(((each, op._recorded) for op in remaining for each in op._operands), grads)
    while remaining:
        node = remaining.pop()
        if exchange:
            exchange.advance(grads, node._recorded)
        key, alive = id(node), weakref.ref(node)
        dy = grads._find(node)
        if dy is not None:
            grads._op = node._recorded
            node._send_gradients(grads, array_of(dy), kwargs)
        if detach_graph:
            node._erase()
        # Its users are erased by now, so it outlives this line only if the caller holds it.
        del node, dy
        held = alive()
        if held is not None and detach_graph:
            held._barrier, held._erased = None, next(sequence)
        if variables_only or held is None:
            grads._gradients.pop(key, None)
    grads._gradients = {k: entry for k, entry in grads._gradients.items() if entry[0]() is not None}
    grads._pending.clear()
    if detach_graph:
        passes.latest = next(sequence)
    if exchange:
        exchange.finish(grads)
    grads._follows_read, _reads.noted.arrays = _reads.noted.arrays is not None, None
    if _reads.noted.numbers:
        _reads.check(grads._variables)
    if not variables_only:  # or else the update adds it
        _add_weight_decay(grads, weight_decay)
    return grads


def _initial_gradient(root: Node, initial: Any) -> Array:
    if initial is None and root.size != 1:
        raise ShapeError(
            f"grad() needs a Node of one element, but this has shape {root.shape}. Reduce it, "
            "for example with rm.sum, or pass its gradient as `initial`."
        )
    device = _arrays.device_for([array_of(root, copy_variable=False)])
    if initial is None:
        return _arrays.broadcast_to(_one(device, root.dtype), root.shape)
    given = array_of(initial, copy_variable=False)
    if given.size == 1:
        given = given.reshape(())
    elif given.shape != root.shape:
        raise ShapeError(f"The Node has shape {root.shape}, but `initial` has {given.shape}.")
    start = _arrays.moved(_arrays.cast(_arrays.copied(given), root.dtype), device)
    return _arrays.broadcast_to(start, root.shape)


@functools.cache
def _one(device: Device | None, dtype: np.dtype) -> Array:
    """No gradient is written to, so all passes can start from the same array."""
    return _arrays.moved(np.ones((), dtype), device)


def _add_weight_decay(grads: Grads, default: float | None) -> None:
    for variable in grads._variables.values():
        decay = default if variable.weight_decay == 0 else variable.weight_decay
        if decay:
            grads._put(variable, decayed(variable, array_of(grads._find(variable)), decay))
