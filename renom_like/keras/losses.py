"""Keras's losses. They take (y_true, y_pred), with classes on the last axis.

The functions give a value for each sample, and the objects reduce those to one number.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._settings import checked, flag, positive, whole_number
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.keras import _lookup
from renom_like.keras._loss import Counting, Loss, LossFunctionWrapper
from renom_like.keras._symbolic import mask_of, symbolic
from renom_like.layers import _labels
from renom_like.layers._cross_entropy import OneHotTerms
from renom_like.layers._loss import Terms
from renom_like.layers._marked_targets import guarded
from renom_like.layers._ranges import BINARY_TARGETS, NOT_NEGATIVE, TWO_CLASSES, Range, rank_of
from renom_like.layers._scores import Reading, reading_of
from renom_like.metrics._weights import weights_and_mask
from renom_like.models import _terms
from renom_like.models._reducing import Values
from renom_like.operation._functions import square, where
from renom_like.operation._reductions import mean, sum

__all__ = [
    "BinaryCrossentropy",
    "BinaryFocalCrossentropy",
    "CategoricalCrossentropy",
    "CategoricalFocalCrossentropy",
    "CategoricalHinge",
    "CosineSimilarity",
    "Hinge",
    "Huber",
    "KLDivergence",
    "LogCosh",
    "Loss",
    "MeanAbsoluteError",
    "MeanAbsolutePercentageError",
    "MeanSquaredError",
    "MeanSquaredLogarithmicError",
    "Poisson",
    "SparseCategoricalCrossentropy",
    "SquaredHinge",
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "categorical_hinge",
    "cosine_similarity",
    "get",
    "hinge",
    "huber",
    "kl_divergence",
    "log_cosh",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_error",
    "mean_squared_logarithmic_error",
    "poisson",
    "sparse_categorical_crossentropy",
    "squared_hinge",
]

_MEAN = "sum_over_batch_size"


class _BuiltIn(Loss):
    """Its values are the means of its `_formula`'s terms along `axis`."""

    axis = -1
    from_logits = False
    _formula: Any
    # Whether a value is made from a whole vector.
    _has_classes = False
    # What its targets are, as a `Reading` says it, and the range that they are in.
    _targets = ""
    _range: Range | None = None

    def __init__(self, reduction: Any = _MEAN, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name, reduction, dtype)

    def call(self, y_true: Any, y_pred: Any) -> Node:
        self._meet(output := constant(y_pred))
        values = self._own_values(output, self._unmarked(y_true))[0]
        return self._guarded(values, y_true, weights_and_mask(output, None))

    def _each(self, output: Node, target: Any, weights: Any) -> Node:
        if not self._is_plain:
            return super()._each(output, target, weights)
        unchecked = copy.copy(self)
        unchecked._check = lambda target, counting: None  # type: ignore[method-assign]
        values = Loss._each(unchecked, output, self._unmarked(target), weights)
        return self._guarded(values, target, weights_and_mask(output, weights))

    def _unmarked(self, target: Any) -> Any:
        """The targets, such that the formula takes those that are negative."""
        return target

    def _guarded(self, values: Node, target: Any, counting: Counting) -> Node:
        """Values that the caller reduces, and may mask."""
        return values if self._range is None else guarded(self._range, values, target, counting)

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        if not self._is_plain:
            return super()._values(output, target)
        self._check(target, counting)
        rank = max(map(rank_of, counting), default=0)
        if self._has_classes or output.ndim > max(rank, self._takes_mean):
            return self._own_values(output, target)
        terms = self._formula(output, target)  # each element has a weight, or is a sample
        return terms if self._takes_mean else terms / output.shape[self.axis], None

    def _own_values(self, output: Node, target: Any) -> Values:
        return mean(self._formula(output, target), self.axis), None

    def _check(self, target: Any, counting: Counting) -> None:
        if self._range is not None:
            self._range.check(target, counting)

    def _check_targets(self, output: Node, y: np.ndarray, name: str) -> None:
        if self._range is not None and mask_of(output) is None:
            self._range(y, name)

    @property
    def _is_plain(self) -> bool:
        return type(self).call is _BuiltIn.call

    @property
    def _reading(self) -> Reading:
        takes_scores = self.from_logits or self._targets == "signs"
        return Reading(self._targets, takes_scores, self.axis, getattr(self, "ignore_class", None))


class _Averaged(_BuiltIn):
    """The mean of its values is that of its terms, which saves a pass."""

    def _terms_of_mean(self, output: Node, target: Any) -> Terms | None:
        return self._formula(output, target), float(output.size)


class MeanSquaredError(_Averaged):
    """The mean of (y_true - y_pred) ** 2."""

    _formula = staticmethod(_terms.squared_error)


class MeanAbsoluteError(_Averaged):
    """The mean of abs(y_true - y_pred)."""

    _formula = staticmethod(_terms.absolute_error)


class MeanAbsolutePercentageError(_Averaged):
    """The mean of 100 * abs((y_true - y_pred) / y_true)."""

    _formula = staticmethod(_terms.percentage_error)


class MeanSquaredLogarithmicError(_Averaged):
    """The mean of (log(y_true + 1) - log(y_pred + 1)) ** 2."""

    _formula = staticmethod(_terms.squared_log_error)


class LogCosh(_Averaged):
    """The mean of log(cosh(y_pred - y_true))."""

    _formula = staticmethod(_terms.log_cosh)


class Poisson(_Averaged):
    """The mean of y_pred - y_true * log(y_pred)."""

    _formula = staticmethod(_terms.poisson)


class Hinge(_Averaged):
    """The mean of max(1 - y_true * y_pred, 0), for targets of 1, and -1 or 0."""

    _formula = staticmethod(_terms.hinge)
    _targets = "signs"
    _range = TWO_CLASSES


class SquaredHinge(_Averaged):
    """The mean of the squares of `Hinge`'s terms."""

    _targets = "signs"
    _range = TWO_CLASSES

    def _formula(self, output: Node, target: Any) -> Node:
        return square(_terms.hinge(output, target))


class Huber(_Averaged):
    """Half the squared error up to `delta`, and a straight line from there."""

    def __init__(
        self,
        delta: float = 1.0,
        reduction: Any = _MEAN,
        name: str = "huber_loss",
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.delta = positive("delta", delta)

    def _formula(self, output: Node, target: Any) -> Node:
        return _terms.huber(output, target, self.delta)


class KLDivergence(_BuiltIn):
    """The sum of y_true * log(y_true / y_pred)."""

    _has_classes = True

    def _own_values(self, output: Node, target: Any) -> Values:
        return sum(_terms.divergence(output, target), -1), None


class CategoricalHinge(_BuiltIn):
    """By how much the true class fails to lead the best other one by 1."""

    _has_classes = True

    def _own_values(self, output: Node, target: Any) -> Values:
        return _terms.categorical_hinge(output, target), None


class CosineSimilarity(_BuiltIn):
    """Minus the cosine of the angle between y_true and y_pred along `axis`."""

    _has_classes = True

    def __init__(
        self, axis: int = -1, reduction: Any = _MEAN, name: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.axis = whole_number("axis", axis)

    def _own_values(self, output: Node, target: Any) -> Values:
        return -_terms.cosine(output, target, self.axis), None


class _Entropy(_BuiltIn):
    def __init__(
        self,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: Any = _MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(reduction, name, dtype)
        self.from_logits = flag("from_logits", from_logits)
        self.label_smoothing = checked("label_smoothing", label_smoothing, most=1)
        self.axis = whole_number("axis", axis)


class BinaryCrossentropy(_Entropy, _Averaged):
    """For targets from 0 to 1, and probabilities or, with `from_logits`, scores."""

    _targets = "binary"
    _range = BINARY_TARGETS

    def _formula(self, output: Node, target: Any) -> Node:
        return _terms.binary_entropy(output, target, self.from_logits, self.label_smoothing)


class BinaryFocalCrossentropy(BinaryCrossentropy):
    """`BinaryCrossentropy` times (1 - the true class's probability) ** gamma."""

    def __init__(
        self,
        apply_class_balancing: bool = False,
        alpha: float = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: Any = _MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.apply_class_balancing = flag("apply_class_balancing", apply_class_balancing)
        self.alpha, self.gamma = checked("alpha", alpha, most=1), checked("gamma", gamma)

    def _formula(self, output: Node, target: Any) -> Node:
        alpha = self.alpha if self.apply_class_balancing else None
        settings = self.from_logits, self.label_smoothing, self.gamma, alpha
        return _terms.binary_focal(output, target, *settings)


class CategoricalCrossentropy(_Entropy):
    """For one-hot or soft targets, and probabilities or, with `from_logits`, scores."""

    _targets = "one-hot"
    _has_classes = True

    def _operands(self, output: Node, target: Any) -> tuple[Node, Node]:
        target = _terms.one_hot_rows(output, target, self.axis, self.label_smoothing)
        return _terms.log_probabilities(output, self.from_logits, self.axis), target

    def _formula(self, output: Node, target: Any) -> Node:
        return OneHotTerms(*self._operands(output, target))

    def _own_values(self, output: Node, target: Any) -> Values:
        values = sum(self._formula(output, target), axis=1)
        return _terms.as_samples(values, output, self.axis), None

    def _terms_of_mean(self, output: Node, target: Any) -> Terms | None:
        terms = self._formula(output, target)
        return terms, float(len(terms))


class CategoricalFocalCrossentropy(CategoricalCrossentropy):
    """Each class's term times alpha * (1 - its probability) ** gamma. `alpha` may be a list."""

    def __init__(
        self,
        alpha: Any = 0.25,
        gamma: float = 2.0,
        from_logits: bool = False,
        label_smoothing: float = 0.0,
        axis: int = -1,
        reduction: Any = _MEAN,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        self.alpha, self.gamma = alpha, checked("gamma", gamma)
        alpha = alpha.sort_index() if hasattr(alpha, "sort_index") else alpha  # a Series by class
        self._alpha = constant(np.asarray(alpha, float)) if np.ndim(alpha) else float(alpha)

    def _formula(self, output: Node, target: Any) -> Node:
        return _terms.categorical_focal(*self._operands(output, target), self._alpha, self.gamma)


class SparseCategoricalCrossentropy(_Entropy):
    """`CategoricalCrossentropy` for integer labels, of which `ignore_class` does not count."""

    _targets = "labels"
    _has_classes = True

    def __init__(
        self,
        from_logits: bool = False,
        ignore_class: int | None = None,
        reduction: Any = _MEAN,
        axis: int = -1,
        label_smoothing: float = 0.0,
        name: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(from_logits, label_smoothing, axis, reduction, name, dtype)
        is_given = ignore_class is not None
        self.ignore_class = whole_number("ignore_class", ignore_class) if is_given else None

    def _values(self, output: Node, target: Any, counting: Counting = ()) -> Values:
        """As a metric, it ignores what the output's loss does."""
        loss = self
        if self.ignore_class is None and (ignored := reading_of(output).ignored) is not None:
            loss = copy.copy(self)
            loss.ignore_class = ignored
        return _BuiltIn._values(loss, output, target, counting)

    def _unmarked(self, target: Any) -> Any:
        """A negative label has the value 0, as in Keras."""
        labels = constant(target, _dtypes.FLOAT64)
        if labels.dtype.kind in "bu":
            return labels
        is_marked = labels < 0
        if self.ignore_class is not None:
            is_marked = is_marked & (labels != self.ignore_class)
        return where(is_marked, _labels.IGNORED, labels)

    def _labelled_terms(self, output: Node, target: Any) -> tuple[Node, Node]:
        labels = _terms.label_rows(output, target, self.axis, self.ignore_class)
        log_p = _terms.log_probabilities(output, self.from_logits, self.axis)
        return _terms.label_entropy(log_p, labels, self.label_smoothing), labels

    def _own_values(self, output: Node, target: Any) -> Values:
        terms, labels = self._labelled_terms(output, target)
        values = _terms.as_samples(terms, output, self.axis)
        if self.ignore_class is None:
            return values, None
        return values, _terms.as_samples(labels != _labels.IGNORED, output, self.axis)

    def _terms_of_mean(self, output: Node, target: Any) -> Terms | None:
        terms, labels = self._labelled_terms(output, target)
        all_count = self.ignore_class is None
        return terms, float(len(terms)) if all_count else _labels.count_labels(labels)

    @property
    def _counts_labels(self) -> bool:  # type: ignore[override]
        return self._is_plain and self.ignore_class == _labels.IGNORED

    @property
    def _range(self) -> Range:  # type: ignore[override]
        return NOT_NEGATIVE._replace(but=self.ignore_class or 0)

    def _check_targets(self, output: Node, y: np.ndarray, name: str) -> None:
        shape = (len(y), *_terms.without_classes(output, self.axis)[1:])
        if y.shape in (shape, (*shape, 1)):
            super()._check_targets(output, y, name)
            labels = y if self.ignore_class is None else np.where(y == self.ignore_class, 0, y)
            _labels.check_labels(labels, output.shape[self.axis], name)


# The class that each function stands for in `compile`.
_CLASSES: dict[Any, type[_BuiltIn]] = {}


def _function(kind: type[_BuiltIn], *settings: str) -> Callable[..., Node]:
    """The function form. After (y_true, y_pred) it takes these arguments of the class."""

    def function(y_true: Any, y_pred: Any, *args: Any, **kwargs: Any) -> Node:
        named = dict(zip(settings, args, strict=False))
        if len(args) > len(settings) or not set(kwargs) <= set(settings) - set(named):
            parameters = ", ".join(["y_true", "y_pred", *settings])
            raise TypeError(f"The arguments of {function.__name__} are ({parameters}).")
        return kind(**named, **kwargs).call(y_true, y_pred)

    function.__name__ = function.__qualname__ = _lookup.snake_case(kind.__name__)
    function.__doc__ = f"`{kind.__name__}` for each sample."
    either = symbolic(function, f"losses.{function.__name__}")
    _CLASSES[either] = kind
    return either


_ENTROPY = "from_logits", "label_smoothing", "axis"
mean_squared_error = _function(MeanSquaredError)
mean_absolute_error = _function(MeanAbsoluteError)
mean_absolute_percentage_error = _function(MeanAbsolutePercentageError)
mean_squared_logarithmic_error = _function(MeanSquaredLogarithmicError)
log_cosh = _function(LogCosh)
poisson = _function(Poisson)
hinge = _function(Hinge)
squared_hinge = _function(SquaredHinge)
categorical_hinge = _function(CategoricalHinge)
huber = _function(Huber, "delta")
kl_divergence = _function(KLDivergence)
cosine_similarity = _function(CosineSimilarity, "axis")
binary_crossentropy = _function(BinaryCrossentropy, *_ENTROPY)
binary_focal_crossentropy = _function(
    BinaryFocalCrossentropy, "apply_class_balancing", "alpha", "gamma", *_ENTROPY
)
categorical_crossentropy = _function(CategoricalCrossentropy, *_ENTROPY)
categorical_focal_crossentropy = _function(
    CategoricalFocalCrossentropy, "alpha", "gamma", *_ENTROPY
)
sparse_categorical_crossentropy = _function(
    SparseCategoricalCrossentropy, "from_logits", "ignore_class", "axis", "label_smoothing"
)

_BY_NAME = _lookup.exported(globals(), "Loss") | {
    "mse": mean_squared_error,
    "mae": mean_absolute_error,
    "mape": mean_absolute_percentage_error,
    "msle": mean_squared_logarithmic_error,
    "kld": kl_divergence,
    "bce": binary_crossentropy,
}


def get(identifier: Any) -> Any:
    """The loss for a name, a class, a dict or a function of (y_true, y_pred); or None."""
    return None if identifier is None else _lookup.found("loss", identifier, _BY_NAME)


def _as_object(identifier: Any) -> Any:
    """What `compile` keeps, and a file can hold. A top-level loss keeps its (output, target)."""
    loss = get(identifier)
    if isinstance(loss, Loss) or hasattr(loss, "_terms"):
        return loss
    kind = next((kind for function, kind in _CLASSES.items() if function is loss), None)
    return LossFunctionWrapper(loss) if kind is None else kind(name=loss.__name__)


def _for_fit(function: Any) -> Any:
    return _as_object(function)._for_fit()


# An `rm.Model` would take them for functions of (output, target).
for _function in _CLASSES:
    _function._for_fit = functools.partial(_for_fit, _function)

__getattr__ = _lookup.unknown_names(__name__)
