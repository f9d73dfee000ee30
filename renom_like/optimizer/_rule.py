"""The base of our optimisers: each is one formula, and this keeps its state and its numbers."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from renom_like import _dtypes
from renom_like._layout import Shape
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._node import Node, Variable, array_of
from renom_like.cuda._formula import Formula
from renom_like.cuda._switches import current_device, is_cuda_active
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import ShapeError
from renom_like.optimizer import _cpu_steps
from renom_like.optimizer._base import (
    NO_STATE,
    Gradients,
    Optimizer,
    State,
    laid_like,
    new_state,
    uncaptured,
)
from renom_like.optimizer._gpu_steps import GpuSteps

_PROTOCOL = ("__call__", "_get_cpu", "_get_gpu")


class Rule(Optimizer):
    """An optimiser whose step is one formula, which one launch applies to all the Variables.

    `_formula(w, gradient, *slots, *numbers)` gives the step and the new slots. The slots, named
    by `_slots`, are arrays like the Variable, in float32 at least. The numbers are `_settings()`.

    With `_corrections`, the state also has "count", the number of steps of that Variable.
    `_corrections(count, *_to_correct())` gives, in float64, the next count and further numbers.
    """

    _formula: ClassVar[Formula]
    _slots: ClassVar[tuple[str, ...]]
    _corrections: ClassVar[Formula | None] = None
    # Whether the formula alone makes the step, and no method of a user's subclass.
    _is_plain: ClassVar[bool] = True

    _states: dict[int, tuple[weakref.ref[Variable], State]]
    _gpu_steps: GpuSteps

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_plain = cls._inherits(*_PROTOCOL, "_update")

    @classmethod
    def _inherits(cls, *names: str) -> bool:
        return all(getattr(cls, name) is getattr(Rule, name) for name in names)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        self._states, self._gpu_steps = {}, GpuSteps()
        return self

    def _settings(self) -> Sequence[Any]:
        """The formula's numbers, as the attributes give them now."""
        raise NotImplementedError

    def _to_correct(self) -> Sequence[Any]:
        """The arguments of `_corrections`, after the count."""
        return ()

    def _phase(self) -> Hashable | None:
        if not self._is_plain:
            return None
        batches = self._batches + 1
        limits = self._clipnorm, self._global_clipnorm, self._clipvalue
        if batches < self._accumulation_steps:
            return "accumulating"
        if batches == 1:
            return limits
        return limits, batches, *[id(variable) for variable, _ in self._accumulated]

    def _apply(self, gradients: Gradients, is_raw: bool = False, is_scaled: bool = False) -> None:
        if self._is_plain and is_cuda_active():
            arrays = [variable._data for variable, _ in (*gradients, *self._accumulated)]
            arrays += [gradient for _, gradient in gradients]
            devices = {each._device for each in arrays if isinstance(each, GPUValue)}
            if len(devices) < 2:
                device = devices.pop() if devices else current_device()
                self._gpu_steps.apply(self, device, gradients, is_raw, is_scaled)
                return
        self._gpu_steps.drop_totals(self)
        super()._apply(gradients, is_raw, is_scaled)

    def reset(self) -> None:
        super().reset()
        self._states.clear()
        self._gpu_steps.drop_totals(self)

    def _restore(
        self,
        variables: Sequence[Variable],
        settings: Mapping[str, Any],
        arrays: Sequence[Mapping[str, Any]],
    ) -> None:
        super()._restore(variables, settings, arrays)
        self._gpu_steps.drop_totals(self)

    def _get_cpu(self, dy: Any, node: Variable) -> Node:
        if not isinstance(node, Node):
            raise TypeError(
                f"An optimiser takes (gradient, Variable), not a {type(node).__name__}."
            )
        gradient = array_of(dy, copy_variable=False)
        if gradient.shape != node.shape:
            raise ShapeError(f"The gradient has shape {gradient.shape}, not {node.shape}.")
        w = node._on(_arrays.device_for((node._data, gradient)))
        gradient, slots, numbers = self._operands(node, w, gradient)
        step = _arrays.zeros_like(w, _dtypes.computed_in(w.dtype))
        self._formula(w, gradient, *slots, *numbers, out=(step, *slots))
        return Node._of(step)

    def _get_gpu(self, dy: Any, node: Variable) -> GPUValue:
        return Rule._get_cpu(self, dy, node)._data

    def _update(self, variable: Variable, gradient: Array) -> None:
        if not self._inherits(*_PROTOCOL):
            super()._update(variable, gradient)  # a user's subclass has its own say
            return
        w = variable._for_writing(_arrays.device_for((variable._data, gradient)))
        gradient, slots, numbers = self._operands(variable, w, gradient)
        _cpu_steps.descent(self._formula)(w, gradient, *slots, *numbers, out=(w, *slots))

    def _update_all(self, gradients: Gradients) -> None:
        if not self._is_plain or is_cuda_active():
            super()._update_all(gradients)
        else:
            for pair in _cpu_steps.update(self, gradients):
                self._update(*pair)

    def _operands(
        self, variable: Variable, w: Array, gradient: Array
    ) -> tuple[Array, list[Array], Sequence[Any]]:
        """The gradient, the slots and the numbers of the next step, all beside `w`."""
        uncaptured(f"{type(self).__name__} is called on one Variable")
        slots, count = self._state_beside(variable, w)
        numbers: list[Any] = [float(each) for each in self._settings()]
        if self._corrections is not None:
            given = [float(each) for each in self._to_correct()]
            if isinstance(w, np.ndarray):
                count[()], *corrected = map(float, self._corrections.function(float(count), *given))
            else:
                others = self._corrections.kernel.outputs[1:]
                corrected = [count._empty(dtype=_dtypes.computed_in(w.dtype)) for _ in others]
                self._corrections(count, *given, out=(count, *corrected))
            numbers += corrected
        return _arrays.moved(gradient, getattr(w, "_device", None)), slots, numbers

    def _state_beside(self, variable: Variable, w: Array) -> tuple[list[Array], Array]:
        """The slots, which lie as `w` does, and the count or None. They are made at first use."""
        state = self._state_of(variable)
        if not state and (wanted := self._slots_for(variable)):
            new_state()
            state = {
                name: Variable._of(_arrays.zeros_like(w, dtype, () if name == "count" else None))
                for name, (_, dtype) in wanted.items()
            }
            self._set_state(variable, state)
        slots = [laid_like(w, state[name]) for name in self._slots]
        if self._corrections is None:
            return slots, None
        count, device = state["count"], getattr(w, "_device", None)
        if count._device is not device:
            new_state()
        return slots, count._on(device)

    def _slots_for(self, variable: Variable) -> dict[str, tuple[Shape, np.dtype]]:
        slots = dict.fromkeys(self._slots, (variable.shape, _dtypes.computed_in(variable.dtype)))
        return slots | {"count": ((), _dtypes.FLOAT64)} if self._corrections else slots

    def _state_of(self, variable: Variable) -> State:
        owner, state = self._states.get(id(variable), NO_STATE)
        return state if owner() is variable else {}

    def _set_state(self, variable: Variable, state: State) -> None:
        self._states = {key: each for key, each in self._states.items() if each[0]() is not None}
        self._states[id(variable)] = weakref.ref(variable), state

    def __getstate__(self) -> dict[str, Any]:
        """A copy must find its state under the copies of the Variables, which have other ids."""
        pairs = [(owner(), state) for owner, state in self._states.values()]
        states = [pair for pair in pairs if pair[0] is not None]
        return super().__getstate__() | {"_states": states}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        states = saved.pop("_states")
        super().__setstate__(saved)
        self._states = {id(each): (weakref.ref(each), state) for each, state in states}
