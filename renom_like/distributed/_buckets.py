"""The exchange of one backward pass's gradients, in flat buckets."""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from renom_like import _dtypes, _layout
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._backward import Exchange, current_exchange
from renom_like.core._grads import Grads
from renom_like.core._node import Node, Variable, array_of
from renom_like.cpu._layout import empty
from renom_like.cuda._formula import Formula
from renom_like.cuda._replay import between_graphs, capturing
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.distributed._group import Member

# Large enough to use a link well, and small enough for the first to leave early in the pass.
BUCKET_BYTES = 16 << 20

weighted = Formula(lambda gradient, weight: gradient * weight, "weighted_gradient")


class _Bucket(NamedTuple):
    """Its gradients are complete once the Node that was recorded at `last_op` has sent its own."""

    variables: list[Any]
    last_op: float


class GradientSum(Exchange):
    """Gives each replica the sum of all replicas' gradients, each times its `weight`.

    `parameters` are the replica's, in an order that all share. One that no replica's loss depends
    on gets no gradient, as on one device; a replica that alone lacks a gradient sends zeros.
    """

    def __init__(self, member: Member, parameters: Sequence[Node], weight: float) -> None:
        self._member = member
        self._parameters = parameters
        self._weight = weight
        self._waiting: collections.deque[_Bucket] = collections.deque()
        self._views: list[tuple[Variable, Array]] = []
        self._unsent: list[Array] = []
        # As bits: the parameters that have a gradient here, and those that have one anywhere.
        self._agreed: tuple[int, int] | None = None
        self._is_agreed_ahead = False

    def kind(self) -> Any:
        return self._weight, len(self._parameters), self._member.count

    def notes(self) -> Any:
        return self._agreed

    def repeats(self, notes: Any) -> bool:
        if notes is not None:
            self._agree(notes[0])
            self._is_agreed_ahead = True
        return self._agreed == notes

    def _agree(self, own: int) -> None:
        everyone = self._member.gather("is in a backward pass", own)
        self._agreed = own, functools.reduce(operator.or_, everyone)

    def begin(self, uses: Iterable[tuple[Any, int]], grads: Grads) -> None:
        positions = {id(each): position for position, each in enumerate(self._parameters)}
        last_ops: dict[int, int] = {}
        for operand, op in uses:
            if isinstance(operand, Variable) and operand._learns_from(op):
                if id(operand) in positions:
                    last_ops.setdefault(positions[id(operand)], op)
                elif operand._layer is not None or grads._variables_only:
                    raise ValueError(_unknown(operand))
        if not self._is_agreed_ahead:
            self._agree(sum(1 << position for position in last_ops))
        _, used = self.notes()
        self._waiting, self._views, self._unsent = collections.deque(), [], []
        # The last layers' gradients come first.
        order = [at for at in reversed(range(len(self._parameters))) if used >> at & 1]
        for group in _grouped(order, self._parameters):
            last_op = min(last_ops.get(at, math.inf) for at in group)
            self._waiting.append(_Bucket([self._parameters[at] for at in group], last_op))

    def advance(self, grads: Grads, op: float) -> None:
        # Every replica starts the buckets in the same order.
        while self._waiting and self._waiting[0].last_op > op:
            bucket = self._packed(self._waiting.popleft().variables, grads)
            self._unsent.append(bucket._borrowed() if capturing.recording else bucket)
            if self._member.sums_meanwhile:
                self._send(finish=False)

    def _send(self, finish: bool) -> None:
        buckets, self._unsent = self._unsent, []
        between_graphs(functools.partial(_sum, buckets, finish))

    def finish(self, grads: Grads) -> None:
        self.advance(grads, 0)
        self._send(finish=True)
        for variable, view in self._views:
            grads._put(variable, _arrays.cast(view, variable.dtype))
        self._views = []

    def _packed(self, variables: list[Variable], grads: Grads) -> Array:
        device = _arrays.device_for(each._data for each in variables)
        size, dtype = sum(each.size for each in variables), _summed_in(variables[0])
        flat = GPUValue._allocate(device, (size,), dtype) if device else empty((size,), dtype)
        for variable, view in zip(variables, _parts(flat, variables), strict=True):
            gradient = grads._find(variable)
            if gradient is None or not self._weight:
                view._clear() if device else view.fill(0)
            else:
                weighted(_arrays.moved(array_of(gradient), device), self._weight, out=(view,))
            grads._put(variable, view)  # which frees the gradient
            self._views.append((variable, view))
        return flat


def _sum(buckets: list[Array], finish: bool) -> None:
    """It asks for the member, since a replay has another than its capture had."""
    exchange = current_exchange()
    assert isinstance(exchange, GradientSum)
    for bucket in buckets:
        exchange._member.start_sum(bucket)
    if finish:
        exchange._member.finish_sums()


def _summed_in(variable: Node) -> np.dtype:
    return _dtypes.computed_in(variable.dtype)


def _grouped(positions: Iterable[int], parameters: Sequence[Node]) -> list[list[int]]:
    """Runs of parameters of one type, each of which ends when it has filled a bucket."""
    groups: list[list[int]] = []
    room, previous = 0, None
    for position in positions:
        dtype = _summed_in(parameters[position])
        if room <= 0 or dtype != previous:
            groups.append([])
            room, previous = BUCKET_BYTES, dtype
        groups[-1].append(position)
        room -= parameters[position].size * dtype.itemsize
    return groups


def _parts(flat: Array, variables: Sequence[Variable]) -> Iterator[Array]:
    """A view for each Variable. Its order in memory goes by the shape alone, so all ranks agree."""
    start = 0
    for variable in variables:
        size, (stored, axes) = variable.size, _layout.stored_channels_last(variable.shape)
        yield _arrays.part(flat, 0, start, size).reshape(stored).transpose(axes)
        start += size


def _unknown(variable: Variable) -> str:
    owner = "a Variable" if variable._layer is None else f"a {type(variable._layer).__name__}"
    return (
        f"The loss depends on {owner} whose weights, of shape {variable.shape}, the replicas do "
        "not share. Either it is no attribute of the model, or the step reaches it through a "
        "variable outside the model, or it made them after the first batch: give it input_size."
    )
