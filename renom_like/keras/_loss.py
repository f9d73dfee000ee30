"""The base of Keras's losses, and how the library's `fit` comes to use one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from renom_like import _nests
from renom_like._mode import mode
from renom_like._registry import Configurable
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.keras import _lookup
from renom_like.keras._masks import set_mask
from renom_like.keras._symbolic import mask_of
from renom_like.layers._base import name_of
from renom_like.layers._loss import Terms, share
from renom_like.layers._scores import Reading, reading_of, refuse_squashing_twice, set_reading
from renom_like.metrics._weights import weights_and_mask
from renom_like.models import _losses, _reducing
from renom_like.models._reducing import Values
from renom_like.operation._numeric import widened
from renom_like.operation._reductions import wide_sum

_PLAIN_MEANS = ("sum_over_batch_size", "mean")
_REDUCTIONS = (*_PLAIN_MEANS, "mean_with_sample_weight", "sum", "none", None)


# The sample weights and the mask, as far as there are any.
Counting = tuple[Node, ...]


def values_of(function: Callable[..., Any], target: Any, output: Any, **settings: Any) -> Node:
    """Call a function of the user's as Keras does: on floats, whose ranks agree if a 1 is all."""
    if _nests.is_nest(output):
        target = _nests.mapped(lambda each: widened(constant(each)), target)
    else:
        target = widened(constant(target))
        output = output if output.dtype == bool else _widened_output(output)
        if (*target.shape, 1) == output.shape or target.shape == (*output.shape, 1):
            target = target.reshape(output.shape)
    values = function(target, output, **settings)
    if values is None:
        raise TypeError(f"{name_of(function)} returned None, not a tensor.")
    return constant(values)


def _widened_output(output: Node) -> Node:
    if (wide := widened(output)) is not output:
        set_reading(set_mask(wide, mask_of(output)), reading_of(output))
    return wide


def name_for(function: Any) -> str:
    """Keras's name for a function, or for an object that is called."""
    name = name_of(function).strip("<>")
    return name if hasattr(function, "__name__") else _lookup.snake_case(name)


class Loss(_lookup.Configured, Configurable):
    """A subclass of the user's defines `call(y_true, y_pred)`, which gives each sample's loss."""

    _KEY_PREFIX = "keras.losses."
    reduction: str | None = "sum_over_batch_size"
    dtype = "float32"
    # Whether the divisor counts the labels that are not -1.
    _counts_labels = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls, *args, **kwargs)
        self.name = _lookup.snake_case(cls.__name__)
        return self

    def __init__(
        self,
        name: str | None = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> None:
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction is one of {_REDUCTIONS}, not {reduction!r}.")
        _lookup.only_float32(self, dtype)
        self.name: str = name or self.name
        self.reduction = reduction

    def call(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call(self, y_true, y_pred).")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Node:
        output = y_pred if not self._is_plain and _is_nest_of_tensors(y_pred) else constant(y_pred)
        self._meet(output)
        if self.reduction in ("none", None):
            return self._each(output, y_true, sample_weight)
        return share(*self._parts(output, y_true, sample_weight))

    def _each(self, output: Any, target: Any, weights: Any) -> Node:
        """The weighted values, not reduced."""
        values = self._values(output, target, weights_and_mask(output, weights))
        return _reducing.scaled(_reducing.masked(*values, mask_of(output))[0], weights)

    @property
    def _takes_mean(self) -> bool:
        return self.reduction not in ("sum", "none", None)

    @property
    def _is_plain(self) -> bool:
        """Whether its `call` is the library's formula."""
        return False

    @property
    def _has_own_reduction(self) -> bool:
        return type(self).__call__ is not Loss.__call__

    @property
    def _reading(self) -> Reading:
        return Reading(axis=-1)

    def _values(self, output: Any, target: Any, counting: Counting = ()) -> Values:
        return values_of(self.call, target, output), None

    def _terms_of_mean(self, output: Node, target: Any) -> Terms | None:
        """A shorter way to the values' plain mean, if it has one."""
        return None

    def _meet(self, output: Any) -> None:
        """Refuse probabilities for scores. In a step, tell the metrics what the output is."""
        reading = self._reading
        if not reading.targets or not self._is_plain:
            return
        if getattr(self, "from_logits", False):
            loss = f"{type(self).__name__}(from_logits=True)"
            refuse_squashing_twice(output, reading.squashing, loss, "leave from_logits out")
        if mode.model is not None and not reading_of(output).targets:
            set_reading(output, reading)

    def _check(self, target: Any, counting: Counting) -> None:
        """Refuse a target that counts and is out of range."""

    def _parts(self, output: Any, target: Any, weights: Any) -> Terms:
        """The total and its divisor."""
        counting = weights_and_mask(output, weights)
        is_plain = not counting and self._takes_mean and self._is_plain
        if is_plain and (terms := self._terms_of_mean(output, target)):
            self._check(target, ())
            return wide_sum(terms[0]), terms[1]
        values, counted = self._values(output, target, counting)
        if not values.ndim and counted is None:  # it has taken the mean itself
            if weights is not None and constant(weights).ndim:
                raise _losses.unweighable(self.name)
            first = _nests.leaves(output)[0]
            samples = float(len(first) if first.ndim else 1)
            return _reducing.scaled(values, weights) * samples, samples
        values, counted = _reducing.masked(values, counted, mask_of(output))
        return _reducing.total_and_divisor(values, counted, weights, str(self.reduction))

    def _check_targets(self, output: Node, y: np.ndarray, name: str) -> None:
        """Check a whole array of targets, given the output of one batch."""

    def _for_fit(self) -> _losses.Loss:
        if self.reduction in ("none", None):
            raise ValueError(
                f"The loss {self.name} has reduction={self.reduction!r}, but training needs one "
                'number. Leave the argument out, or use "sum".'
            )
        return _ForFit(self.name, self._values, self._reading, loss=self)


def _is_nest_of_tensors(value: Any) -> bool:
    """Several outputs, and not the rows of one array."""
    if isinstance(value, list | tuple):
        return any(isinstance(each, Node) and each.ndim for each in value)
    return isinstance(value, Mapping)


class LossFunctionWrapper(Loss):
    """A function of (y_true, y_pred) as a loss."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(name_for(fn))
        self.fn = fn

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.fn(y_true, y_pred)


@dataclass(frozen=True)
class _ForFit(_losses.Loss):
    loss: Any = None

    @property
    def is_users(self) -> bool:
        return not self.loss._is_plain

    def total(self, output: Any, target: Any, weights: Node | None) -> tuple[Node, Node | float]:
        loss, samples = self.loss, _losses.samples_in(target)
        if loss._has_own_reduction:
            return loss(target, output, weights) * samples, float(samples)
        loss._meet(output)
        total, divisor = loss._parts(output, target, weights)
        counts_labels = loss._counts_labels and mask_of(output) is None
        counts_labels &= weights is None or loss.reduction in _PLAIN_MEANS
        return _reducing.for_fit(total, divisor, samples, target if counts_labels else None)

    def check_targets(self, output: Node, y: np.ndarray, name: str) -> None:
        if self.loss._is_plain and not self.loss._has_own_reduction:
            self.loss._check_targets(output, y, name)
