"""A rule's update on one GPU, in a form that a graph can replay.

The launches find every changing number in device memory. What the host must do at each step, the
counting and the upload of a changed setting, is a chore of `_replay`.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from renom_like import _changes, _dtypes
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node, Variable
from renom_like.cuda._device import Device
from renom_like.cuda._replay import capturing, each_step
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import TraceError
from renom_like.optimizer import _launches
from renom_like.optimizer._base import Gradients, laid_like, new_state
from renom_like.optimizer._launches import Tensor

if TYPE_CHECKING:
    from renom_like.optimizer._rule import Rule

# The chores of a graph all run before it, so each of its updates needs numbers of its own.
MOST_UPDATES = 16


class GpuSteps:
    """What an optimiser keeps on GPUs that is no part of its state, and so is never saved."""

    def __init__(self) -> None:
        # For each device: a row of numbers for each update of a step, and what the rows hold.
        self._numbers: dict[int, tuple[GPUValue, list[tuple[float, ...]]]] = {}
        # Where each Variable's gradients are added up. A total that is not waiting holds zeros.
        self._totals: dict[int, tuple[weakref.ref[Variable], Node]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return GpuSteps, ()

    def drop_totals(self, rule: Rule) -> None:
        """For when something other than these launches deals with the waiting gradients."""
        if self._totals:
            self._totals = {}
            _changes.note(rule)

    def apply(
        self, rule: Rule, device: Device, gradients: Gradients, is_raw: bool, is_scaled: bool
    ) -> None:
        """See `Optimizer._apply`."""
        turn = sum(getattr(each, "owner", None) is self for each in capturing.chores or ())
        accumulates = rule._accumulation_steps > 1 or rule._batches
        if turn >= (1 if accumulates else MOST_UPDATES):
            raise TraceError(f"One {type(rule).__name__} updates too many times in one step.")
        scale = rule._scale_on(device) if is_scaled else None
        batches, totals = 0, []
        if accumulates:
            totals = self._accumulate(rule, device, gradients, is_raw, scale)
            batches = rule._batches + 1
            if batches < rule._accumulation_steps:
                self._each_step(_waiting_chore(rule, totals))
                return
            totals = _merged(rule._accumulated, totals)
            for variable, total in totals:
                if not variable._is_updated:
                    self._total_of(rule, variable, variable._on(device), total)._data._clear()
            totals = [(variable, total) for variable, total in totals if variable._is_updated]
            gradients = [
                (v, self._total_of(rule, v, _dense(v, device), t)._data) for v, t in totals
            ]
        tensors = []
        for variable, gradient in gradients:
            w = _dense(variable, device)
            slots, count = rule._state_beside(variable, w)
            copy = variable._rounded.array if variable._rounded else None
            decay = is_raw and not batches and variable.weight_decay
            gradient = _readable(gradient, w, copy)
            tensors.append(Tensor(w, gradient, slots, count, copy, decay or 0.0, bool(batches)))
        numbers, chore = self._numbers_for(rule, device, turn, bool(batches))
        self._each_step(chore)
        recipe = _launches.Recipe(rule._formula, len(rule._slots), rule._corrections)
        _launches.update(recipe, tensors, numbers, rule._clipping(), batches, scale)

    def _each_step(self, chore: Any) -> None:
        chore.owner = self
        each_step(chore)

    def _accumulate(
        self, rule: Rule, device: Device, gradients: Gradients, is_raw: bool, scale: Array
    ) -> list[tuple[Variable, Node]]:
        waiting = {id(variable): total for variable, total in rule._accumulated}
        totals, tensors = [], []
        for variable, gradient in gradients:
            w = _dense(variable, device)
            total = self._total_of(rule, variable, w, waiting.get(id(variable)))
            totals.append((variable, total))
            decay = (is_raw and variable.weight_decay) or 0.0
            tensors.append(Tensor(w, _readable(gradient, w), [total._data], decay=decay))
        _launches.accumulate(tensors, scale)
        return totals

    def _total_of(self, rule: Rule, variable: Variable, w: GPUValue, waiting: Node | None) -> Node:
        """A `waiting` total may come from a file, a copy or the CPU. It is taken over."""
        owner, total = self._totals.get(id(variable), (lambda: None, None))
        is_known = owner() is variable and total is not None and total._device is w._device
        if total is None or not is_known or (waiting is not None and waiting is not total):
            new_state()
            _changes.note(rule)
            real = _dtypes.computed_in(w.dtype)
            total = Variable._of(_arrays.zeros_like(w, real)) if waiting is None else waiting
            self._totals = {k: each for k, each in self._totals.items() if each[0]() is not None}
            self._totals[id(variable)] = weakref.ref(variable), total
        laid_like(w, total)
        return total

    def _numbers_for(
        self, rule: Rule, device: Device, turn: int, ends_waiting: bool
    ) -> tuple[GPUValue, Callable[[], None]]:
        """The numbers of one update, and the chore that keeps them right and counts it."""
        settings, to_correct, attributes = rule._settings, rule._to_correct, vars(rule)
        if device.id not in self._numbers:
            new_state()
            shape = MOST_UPDATES, len(settings()) + len(to_correct())
            table = GPUValue._allocate(device, shape, _dtypes.FLOAT64)
            self._numbers[device.id] = table, [()] * MOST_UPDATES
        table, uploaded = self._numbers[device.id]
        row = table._part(0, turn, 1)

        def chore() -> None:
            values = (*settings(), *to_correct())
            if values != uploaded[turn]:
                values = tuple(map(float, values))
                if values:
                    device.upload(row._ptr, np.array(values))
                uploaded[turn] = values
            attributes["iterations"] = rule.iterations + 1
            if ends_waiting:
                attributes.update(_accumulated=(), _batches=0)

        return row, chore


def _waiting_chore(rule: Rule, totals: list[tuple[Variable, Node]]) -> Callable[[], None]:
    def chore() -> None:
        rule._accumulated = _merged(rule._accumulated, totals)
        rule._batches += 1

    return chore


def _merged(
    waiting: Sequence[tuple[Variable, Node]], totals: list[tuple[Variable, Node]]
) -> list[tuple[Variable, Node]]:
    if not waiting or waiting is totals:
        return totals
    merged = {id(pair[0]): pair for pair in (*waiting, *totals)}
    return totals if len(merged) == len(totals) else list(merged.values())


def _dense(variable: Variable, device: Device) -> GPUValue:
    """The weights to write to. The launch writes their copy too, so that does not go stale."""
    w = Node._for_writing(variable, device)
    if not w._is_dense(w._order):
        new_state()
        variable._replace(w.copy())
    return variable._data


def _readable(gradient: Array, w: GPUValue, copy: GPUValue | None = None) -> GPUValue:
    """The gradient in one of the two types that a launch reads."""
    gradient, real = _arrays.moved(gradient, w._device), _dtypes.computed_in(w.dtype)
    narrow = w.dtype if w.dtype != _dtypes.FLOAT32 else (gradient if copy is None else copy).dtype
    is_narrow = gradient.dtype == narrow and narrow.itemsize == 2 and narrow in _dtypes.FLOATS
    return gradient if is_narrow else _arrays.cast(gradient, real)
