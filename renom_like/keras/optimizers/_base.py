"""The arguments and methods that all of Keras's optimisers share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from renom_like import _changes
from renom_like._mode import mode
from renom_like._registry import is_ours
from renom_like._settings import checked, positive
from renom_like.core._arrays import Array
from renom_like.core._node import Node, Variable, array_of
from renom_like.cuda._formula import Formula
from renom_like.cuda._switches import use_cuda
from renom_like.errors import ShapeError
from renom_like.keras import _lookup
from renom_like.optimizer import _base, _keras_rules
from renom_like.optimizer._rule import Rule

# The arguments that every optimiser takes by name.
_SHARED: dict[str, Any] = {
    "weight_decay": None,
    "clipnorm": None,
    "clipvalue": None,
    "global_clipnorm": None,
    "use_ema": False,
    "ema_momentum": 0.99,
    "ema_overwrite_frequency": None,
    "loss_scale_factor": None,
    "gradient_accumulation_steps": None,
    "name": None,
}
_UNSUPPORTED = ("use_ema", "ema_momentum", "ema_overwrite_frequency", "loss_scale_factor")
_HOOKS = ("apply", "apply_gradients", "update_step", "_clip_gradients")
_LIMITS = ("clipnorm", "clipvalue", "global_clipnorm")


def _limit(name: str) -> Any:
    def assign(self: Optimizer, value: float | None) -> None:
        others = [each for each in _LIMITS if each != name and getattr(self, each)]
        if value is not None and others:
            raise ValueError(f"Only one of {name} and {others[0]} can be set.")
        setattr(self, f"_{name}", 0.0 if value is None else positive(name, value))

    return property(lambda self: getattr(self, f"_{name}") or None, assign)


class _Rate(float):
    """A learning rate, with the methods for which scripts use Keras's variable."""

    _optimizer: Optimizer

    def numpy(self) -> np.float32:
        return np.float32(self)

    def assign(self, value: Any) -> None:
        self._optimizer.learning_rate = value

    def assign_add(self, value: Any) -> None:
        self.assign(self._optimizer.learning_rate + value)

    def assign_sub(self, value: Any) -> None:
        self.assign_add(-value)

    def __reduce__(self) -> Any:
        return float, (float(self),)


@_lookup.lacking(
    "add_variable add_variable_from_reference build built finalize_variable_values scale_loss "
    "set_weights stateless_apply update_step variables"
)
class Optimizer(_lookup.Configured, Rule):
    """The base of Keras's optimisers, each of which also takes these arguments by name.

    weight_decay: each update takes learning_rate * weight_decay * w from each weight.
    clipnorm, global_clipnorm, clipvalue: the limit of each gradient's norm, of the norm of them
        all, or of each element. One at most.
    gradient_accumulation_steps: each update applies the mean of so many gradients.
    """

    _KEY_PREFIX = "keras.optimizers."
    # Which weights do not decay: "name:" and a pattern, "listed" for those that `_spare` marked,
    # and "path:" and a path in files that were written before there were marks.
    _spared: tuple[str, ...] = ()
    _decays = False
    use_ema, loss_scale_factor = False, None

    clipnorm, clipvalue, global_clipnorm = map(_limit, _LIMITS)

    def __init__(self, learning_rate: Any = None, **shared: Any) -> None:
        # Keras's `fit` goes through these methods, and ours does not.
        hooks = (getattr(type(self), name, None) for name in _HOOKS)
        if type(self)._own_rule is Optimizer._own_rule or not all(
            map(is_ours, filter(None, hooks))
        ):
            raise NotImplementedError(
                "An optimiser of your own is not supported by renom_like.keras. Derive it from "
                "rm.Optimizer, which `compile` takes too."
            )
        self._spared = tuple(shared.pop("_spared", ()))
        for name in shared.keys() - _SHARED.keys():
            hint = " The rate is learning_rate." * (name == "lr")
            raise TypeError(f"{type(self).__name__} has no argument {name!r}.{hint}")
        given = _SHARED | shared
        _lookup.only_defaults(self, **{k: (given[k], _SHARED[k]) for k in _UNSUPPORTED})
        self.learning_rate = learning_rate
        self.gradient_accumulation_steps = given["gradient_accumulation_steps"]
        self.name = given["name"] or type(self).__name__.lower()
        self._decays = given["weight_decay"] is not None
        self.weight_decay = given["weight_decay"]
        for name in _LIMITS:
            setattr(self, name, given[name])

    @property
    def learning_rate(self) -> Any:
        """The rate of the next update. Assign a number, a tensor of one, or a schedule."""
        rate = _Rate(self._lr)
        rate._optimizer = self
        return rate

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        value = float(value) if isinstance(value, Node | _Rate) else value
        vars(_base.Optimizer)["learning_rate"].fset(self, value)

    @property
    def weight_decay(self) -> float | None:
        return self._weight_decay if self._decays else None

    @weight_decay.setter
    def weight_decay(self, value: float | None) -> None:
        if value is not None and not self._decays:
            raise ValueError("To change weight_decay later, give the constructor one, such as 0.0.")
        self._weight_decay = checked("weight_decay", value or 0)

    @property
    def _lr(self) -> Any:
        """A user's schedule may compute with `keras.ops`, which then run on the host."""
        if self._schedule is None or is_ours(type(self._schedule)):
            return super()._lr
        with use_cuda(False), mode.set(recording=False):
            rate = self._schedule(self.iterations)
            rate = float(rate) if isinstance(rate, Node) else rate
        return checked(f"The schedule's rate at step {self.iterations}", rate)

    @_lr.setter
    def _lr(self, value: Any) -> None:
        vars(_base.Optimizer)["_lr"].fset(self, value)

    def exclude_from_weight_decay(
        self, var_list: Iterable[Any] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these weights, and those in whose name one of these patterns is found.

        It must come before the first update, and costs one more array for each weight.
        """
        if self.iterations or (self._states and not self._spared):
            raise ValueError("exclude_from_weight_decay must be called before the first update.")
        if isinstance(var_names, str):
            raise TypeError(f"var_names is a list of names: [{var_names!r}].")
        listed = list(var_list or ())
        if not all(isinstance(each, Variable) for each in listed):
            raise TypeError("var_list is a list of weights, such as [layer.kernel].")
        patterns = [f"name:{re.compile(each).pattern}" for each in var_names or ()]
        self._spared = (*patterns, *["listed"] * bool(listed))
        self._states.clear()
        self._spare(listed)
        self._origin.kwargs["_spared"] = self._spared  # so that a file makes it with them
        _changes.note(self)

    def _spare(self, variables: Iterable[Variable]) -> None:
        """The mark is part of a weight's state, which follows it into copies and files."""
        for variable in variables if self._spares else ():
            self._state_beside(variable, variable._data)[0][-1][...] = 1

    def reset(self) -> None:
        marks = [(owner(), state.get("spared")) for owner, state in self._states.values()]
        super().reset()
        self._spare(
            v for v, mark in marks if v is not None and mark is not None and mark.as_ndarray().any()
        )

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> int:
        """Update each Variable by its gradient. One that is None is left out."""
        if trainable_variables is None:
            raise NotImplementedError("apply without trainable_variables is not supported.")
        grads, weights = list(grads), list(trainable_variables)
        if len(grads) != len(weights):
            raise ValueError(f"There are {len(grads)} gradients for {len(weights)} variables.")
        return self.apply_gradients(zip(grads, weights, strict=True))

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> int:
        """The same, for pairs of a gradient and its Variable. Both return `iterations`."""
        given = list(grads_and_vars)
        pairs = [(v, array_of(g)) for g, v in given if g is not None]
        if given and not pairs:
            raise ValueError("No gradients provided for any variable: all of them are None.")
        for variable, gradient in pairs:
            if gradient.shape != variable.shape:
                raise ShapeError(f"A gradient has shape {gradient.shape}, not {variable.shape}.")
        with mode.set(recording=False):
            self._apply(pairs, is_raw=True)
        return self.iterations

    def get_config(self) -> dict[str, Any]:
        shared = _SHARED | {"name": self.name}
        settings = shared | super().get_config() | {"learning_rate": self._schedule or self._rate}
        return {name: value for name, value in settings.items() if name != "_spared"}

    # A subclass gives its rule and its numbers, and these add the decay.

    def _own_rule(self) -> tuple[Formula, tuple[str, ...]]:
        """The formula and its slots."""
        raise NotImplementedError

    def _own_settings(self) -> Sequence[Any]:
        raise NotImplementedError

    @property
    def _spares(self) -> bool:
        return self._decays and bool(self._spared)

    @property
    def _formula(self) -> Formula:  # type: ignore[override]
        formula, slots = self._own_rule()
        if not self._decays:
            return formula
        return _keras_rules.with_decay(formula, len(slots), self._spares)

    @property
    def _slots(self) -> tuple[str, ...]:  # type: ignore[override]
        return self._own_rule()[1] + ("spared",) * self._spares

    def _settings(self) -> Sequence[Any]:
        own = self._own_settings()
        return (self._lr * self._weight_decay, *own) if self._decays else own

    def _state_beside(self, variable: Variable, w: Array) -> tuple[list[Array], Array]:
        is_new = self._spares and not self._state_of(variable)
        slots, count = super()._state_beside(variable, w)
        if is_new and self._is_spared(variable):
            slots[-1][...] = 1
        return slots, count

    def _is_spared(self, variable: Variable) -> bool:
        name, path = (getattr(variable, each, "") for each in ("name", "path"))
        patterns = [each.removeprefix("name:") for each in self._spared if each[0] == "n"]
        return f"path:{path}" in self._spared or any(re.search(each, name) for each in patterns)
