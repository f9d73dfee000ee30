"""What all optimisers share, users' own too: the protocol, the learning rate, and being saved."""

from __future__ import annotations

import dataclasses
import math
import numbers
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from renom_like import _changes, _dtypes, schedules
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._parts import renumbered
from renom_like._registry import Configurable, is_ours
from renom_like._settings import checked, whole_number
from renom_like.core import _arrays
from renom_like.core._arrays import Array
from renom_like.core._grads import decayed, descend
from renom_like.core._node import Node, Variable, array_of
from renom_like.cpu._layout import dense, order_of
from renom_like.cuda._device import Device
from renom_like.cuda._formula import Formula
from renom_like.cuda._replay import capturing
from renom_like.cuda._switches import is_cuda_active, use_cuda, use_device
from renom_like.errors import ShapeError, TraceError
from renom_like.optimizer import _limits
from renom_like.schedules import LearningRateSchedule

Rate = float | LearningRateSchedule
# What an optimiser keeps for one Variable, by name.
State = dict[str, Node]
# A weak reference that is dead, and no state.
NO_STATE: tuple[Any, State] = (lambda: None, {})
Gradients = Sequence[tuple[Variable, Array]]

_divided = Formula(lambda total, count: total / count, "divided_gradient")


def uncaptured(what: str) -> None:
    """Refuse to go into a graph, since a replay would not do the same."""
    if capturing.chores is not None:
        raise TraceError(f"{what}, which a captured step cannot repeat.")


def new_state() -> None:
    """Call before making or moving an array that captured steps refer to."""
    uncaptured("The optimiser makes new state")


def laid_like(w: Array, slot: Node) -> Array:
    """The slot's array, after moving it beside `w` and into the same order in memory."""
    array = slot._data
    if isinstance(w, np.ndarray):
        laid = dense(_arrays.moved(array, None), order_of(w))
    elif slot._device is w._device and array._strides == w._strides:
        return array
    else:
        laid = _arrays.moved(array, w._device)._dense(w._order)
    if laid is not array:
        new_state()
        slot._replace(laid)
    return laid


def checked_rate(name: str, value: Any) -> Any:
    """A learning rate: a number that is at least 0, or a schedule."""
    if callable(value) and not isinstance(value, LearningRateSchedule):
        raise TypeError(
            f"{name} must be a number or a schedule, not {value!r}. A schedule is an object of a "
            "class in rm.schedules, or of your own subclass of LearningRateSchedule."
        )
    return value if isinstance(value, LearningRateSchedule) else checked(name, value)


class Optimizer(Configurable):
    """`optimizer(gradient, variable)` returns the step to subtract from the Variable.

    A subclass supplies `_get_cpu(dy, node)` and `_get_gpu(dy, node)`, which return that step.
    With only the first, it runs on the host. If it keeps its rate in `_lr`, schedules work on it.
    """

    # How many updates it has made.
    iterations = 0
    _schedule: LearningRateSchedule | None = None
    _rate: Any
    _accumulation_steps = 1
    # The sums of the gradients that wait for an update, and of how many batches.
    _accumulated: Sequence[tuple[Variable, Node]] = ()
    _batches = 0
    # With float16: the loss scale, and the number of updates since it changed.
    _loss_scale: Node | None = None
    # Limits for the gradients of an update, with Keras's meanings; 0 is none.
    _clipnorm = _global_clipnorm = _clipvalue = 0.0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # A rate in a class body would hide the property.
        if isinstance(vars(cls).get("_lr"), numbers.Real):
            cls._rate = vars(cls)["_lr"]
            delattr(cls, "_lr")

    def __call__(self, dy: Any, node: Variable) -> Any:
        if is_cuda_active() and hasattr(self, "_get_gpu"):
            return self._get_gpu(dy, node)
        with use_cuda(False):
            return self._get_cpu(dy, node)

    def _get_cpu(self, dy: Any, node: Variable) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _get_cpu(dy, node).")

    def reset(self) -> None:
        """Forget what earlier steps have left. A schedule starts again."""
        self.iterations, self._accumulated, self._batches = 0, (), 0
        vars(self).pop("_loss_scale", None)
        _changes.note(self)

    @property
    def _lr(self) -> Any:
        """ReNom's name for the rate, which scripts assign to."""
        if self._schedule is not None:
            step = self.iterations
            return checked(f"The schedule's rate at step {step}", self._schedule(step))
        if not hasattr(self, "_rate"):
            raise AttributeError(f"{type(self).__name__} has no learning rate: it sets no _lr.")
        return self._rate

    @_lr.setter
    def _lr(self, value: Any) -> None:
        scheduled = isinstance(value, LearningRateSchedule)
        self._schedule, self._rate = (value, 0.0) if scheduled else (None, value)

    @property
    def learning_rate(self) -> Any:
        """The rate of the next update. Assign a number or a schedule."""
        return self._lr

    @learning_rate.setter
    def learning_rate(self, value: Rate) -> None:
        self._lr = checked_rate("learning_rate", value)

    @property
    def gradient_accumulation_steps(self) -> int:
        """With n, every nth call of `update` applies the mean of the last n gradients."""
        return self._accumulation_steps

    @gradient_accumulation_steps.setter
    def gradient_accumulation_steps(self, value: int | None) -> None:
        steps = 1 if value is None else value
        self._accumulation_steps = whole_number("gradient_accumulation_steps", steps, 1)
        _changes.note(self)

    def _phase(self) -> Hashable | None:
        """Differs whenever the next update would make other launches; None if no graph can."""
        return None

    def _clipping(self) -> _limits.Clipping:
        return _limits.Clipping(self._clipnorm, self._global_clipnorm, self._clipvalue)

    def _scale_on(self, device: Device | None) -> Array:
        """The array of `_loss_scale`, to read and to write."""
        state = self._loss_scale
        if state is None or state._device is not device:
            new_state()
        if state is None:
            state = self._loss_scale = Variable._of(np.array([_limits.FIRST_SCALE, 0], np.float32))
        return state._for_writing(device)

    def _apply(self, gradients: Gradients, is_raw: bool = False, is_scaled: bool = False) -> None:
        """Take the gradients of one backward pass.

        Raw ones may be in 16 bits, and lack their weight decay. Scaled ones are raw, and are those
        of the loss times the loss scale.
        """
        uncaptured("The optimiser updates each Variable in Python")
        if is_raw and (is_scaled or any(g.itemsize == 2 or v.weight_decay for v, g in gradients)):
            scale = float(self._scale_on(None)[0]) if is_scaled else 1.0
            gradients = [(each, _finished(each, raw, scale)) for each, raw in gradients]
        if self._accumulation_steps > 1 or self._batches:
            self._accumulate(gradients)
            if self._batches < self._accumulation_steps:
                return
            count = float(self._batches)
            waiting = (pair for pair in self._accumulated if pair[0]._is_updated)
            gradients = [(each, _divided(total._data, count)) for each, total in waiting]
            self._accumulated, self._batches = (), 0
        if not is_scaled or self._rescale(gradients):
            if self._clipnorm or self._global_clipnorm or self._clipvalue:
                clipped = self._clipping()([gradient for _, gradient in gradients])
                gradients = [(v, g) for (v, _), g in zip(gradients, clipped, strict=True)]
            self._update_all(gradients)
        self.iterations += 1

    def _rescale(self, gradients: Gradients) -> bool:
        """Move the loss scale on, and say whether the gradients are finite."""
        is_finite = math.isfinite(sum(_limits.squares_of(each) for _, each in gradients))
        state = self._scale_on(None)
        state[:] = _limits.rescaling.function(*state, float(is_finite))
        return is_finite

    def _update_all(self, gradients: Gradients) -> None:
        with mode.set(recording=False):
            for variable, gradient in gradients:
                self._update(variable, gradient)

    def _accumulate(self, gradients: Gradients) -> None:
        totals = {id(variable): (variable, total) for variable, total in self._accumulated}
        for variable, gradient in gradients:
            wide = Node(Node._of(gradient), _dtypes.computed_in(gradient.dtype))
            earlier = totals.get(id(variable))
            with mode.set(recording=False):
                totals[id(variable)] = variable, wide if earlier is None else earlier[1] + wide
        self._accumulated, self._batches = list(totals.values()), self._batches + 1

    def _update(self, variable: Variable, gradient: Array) -> None:
        if "_updated" not in vars(self):
            vars(self)["_updated"] = weakref.WeakValueDictionary()
        vars(self)["_updated"][id(variable)] = variable
        device = _arrays.device_for((variable._data, gradient))
        with use_device(device.id if device else 0):
            descend(variable, self(Node._of(_arrays.copied(gradient)), variable))

    def __getstate__(self) -> dict[str, Any]:
        """A user's optimiser keeps its state by the ids of the Variables, which a copy's lack."""
        return vars(self) | {"_updated": list(vars(self).get("_updated", {}).items())}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        updated = saved.pop("_updated", ())
        vars(self).update(renumbered(saved, {key: id(each) for key, each in updated}, {}))
        vars(self)["_updated"] = weakref.WeakValueDictionary({id(v): v for _, v in updated})

    # Saving

    def _export(self, variables: Sequence[Variable]) -> tuple[dict[str, Any], list[State]]:
        """The settings, for JSON, and the state of each Variable, which is not copied.

        The settings are the attributes that are numbers, and the schedule under "schedule".
        """
        settings: dict[str, Any] = {**self._numbers_kept(), "schedule": _described(self._schedule)}
        return settings, [self._state_of(variable) for variable in variables]

    def _restore(
        self,
        variables: Sequence[Variable],
        settings: Mapping[str, Any],
        arrays: Sequence[Mapping[str, Any]],
    ) -> None:
        """Continue from what `_export` gave, taking over its arrays. An error changes nothing.

        A schedule of the user's own class is not made again: the optimiser must have one.
        """
        values = dict(settings)
        schedule = _rebuilt(values.pop("schedule", None), self._schedule)
        self._check_settings(values)
        if len(arrays) != len(variables):
            raise ValueError(f"There is state for {len(arrays)} weights, not {len(variables)}.")
        pairs = enumerate(zip(variables, arrays, strict=True))
        states = [self._checked_state(position, *pair) for position, pair in pairs]
        vars(self).update(values, _schedule=schedule)
        _changes.note(self)
        for variable, state in zip(variables, states, strict=True):
            self._set_state(variable, state)

    def _slots_for(self, variable: Variable) -> dict[str, tuple[Shape, np.dtype]]:
        """The name, shape and type of each array in a Variable's state."""
        return {}

    def _state_of(self, variable: Variable) -> State:
        """The state of a Variable; empty before its first step."""
        return {}

    def _set_state(self, variable: Variable, state: State) -> None:
        """Replace the state of a Variable."""

    def _numbers_kept(self) -> dict[str, Any]:
        own = {
            name: getattr(self, name) for name in ("iterations", "_accumulation_steps", "_batches")
        }
        own |= vars(self)
        own = {k: v.item() if isinstance(v, np.number | np.bool_) else v for k, v in own.items()}
        return {name: value for name, value in own.items() if isinstance(value, int | float)}

    def _check_settings(self, values: Mapping[str, Any]) -> None:
        kind, own = type(self), self._numbers_kept()
        # A user's class may make an attribute at its first step, but a file may hide no method.
        wrong = [name for name in own if name not in values] + [
            name
            for name, value in values.items()
            if not isinstance(value, int | float)
            or (name not in own and (is_ours(kind) or not _may_be_number(self, name)))
        ]
        if wrong:
            raise ValueError(
                f"The saved settings do not fit {kind.__name__}. These are missing, unknown or "
                f"not numbers: {', '.join(wrong)}."
            )

    def _checked_state(self, position: int, variable: Variable, given: Mapping[str, Any]) -> State:
        slots, place = self._slots_for(variable), f"The optimiser's state for weight {position}"
        if given and set(given) != set(slots):
            raise ValueError(
                f"{place} has {sorted(given)}, but {type(self).__name__} keeps {sorted(slots)}."
            )
        state: State = {}
        for name, value in given.items():
            array, (shape, dtype) = array_of(value, copy_variable=False), slots[name]
            if array.shape != shape:
                raise ShapeError(f"{place} has {name!r} of shape {array.shape}, not {shape}.")
            state[name] = Variable._of(_arrays.cast(array, dtype))
        return state


def _finished(variable: Variable, raw: Array, scale: float) -> Array:
    """A raw gradient as a rule takes it."""
    if scale != 1:
        raw = _divided(raw, scale, dtype=_dtypes.computed_in(variable.dtype))
    elif raw.itemsize == 2:
        raw = _arrays.cast(raw, variable.dtype)
    return decayed(variable, raw, variable.weight_decay)


def _may_be_number(optimizer: Optimizer, name: str) -> bool:
    return name != "_schedule" and isinstance(getattr(optimizer, name, None), int | float | None)


def _described(schedule: Any) -> dict[str, Any] | None:
    if schedule is None:
        return None
    is_listed = type(schedule).__module__ == schedules.__name__
    arguments = dataclasses.asdict(schedule) if is_listed else None
    return {"class": type(schedule).__name__, "arguments": arguments}


def _rebuilt(saved: Any, present: LearningRateSchedule | None) -> LearningRateSchedule | None:
    if saved is None:
        return None
    if saved == _described(present):
        return present
    name = saved["class"]
    if saved["arguments"] is None or name not in schedules.__all__:
        raise ValueError(
            f"The optimiser was saved with a schedule of the class {name}, which is not the "
            f"library's. Give the optimiser a {name} as its learning rate before loading."
        )
    return getattr(schedules, name)(**saved["arguments"])
