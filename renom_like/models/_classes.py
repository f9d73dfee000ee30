"""Class labels as the data has them: their weights, and what only a whole data set can show."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from renom_like import _nests
from renom_like._layout import Shape
from renom_like._settings import checked
from renom_like.errors import LabelError
from renom_like.layers._scores import Reading

# Given a batch's x and the shape of its y: the axis of y's classes, or None if y holds labels.
OneHotAxis = Callable[[Any, Shape], int | None]


def as_plain(given: Any) -> Any:
    """A pandas Series as a dict by its index, an ndarray as a list, and anything else as it is."""
    if hasattr(given, "iloc") and given.ndim == 1:
        if not given.index.is_unique:
            raise ValueError(f"The index of the weights has a key twice: {list(given.index)}.")
        return given.to_dict()
    return given.tolist() if isinstance(given, np.ndarray) else given


class ClassWeights:
    """`class_weight`: a dict or a Series by class, or a list with one weight for each class."""

    def __init__(self, given: Any, one_hot_axis: OneHotAxis, reading: Reading) -> None:
        given = as_plain(given)
        if hasattr(given, "iloc") or isinstance(given, str | set | numbers.Number):
            raise TypeError(f"class_weight is a dict, a Series or a list, not {type(given)}.")
        self.weights = {}
        for label, weight in given.items() if isinstance(given, Mapping) else enumerate(given):
            if not isinstance(label, numbers.Real | np.bool_) or not float(label).is_integer():
                raise ValueError(f"The keys of class_weight are classes, from 0 on, not {label!r}.")
            self.weights[int(float(label))] = checked(f"class_weight[{label}]", weight)
        self._one_hot_axis, self._reading = one_hot_axis, reading
        self._axes: dict[int, int | None] = {}

    def of(self, x: Any, y: Any) -> np.ndarray:
        """The sample weights of a batch."""
        if len(_nests.leaves(y)) != 1:
            raise ValueError("class_weight needs one array of targets. Use sample_weight instead.")
        labels = np.asarray(_nests.leaves(y)[0])
        if labels.ndim not in self._axes:
            self._axes[labels.ndim] = self._one_hot_axis(x, labels.shape)
        if (axis := self._axes[labels.ndim]) is not None:
            # A loss of elements keeps the axis of the classes, which need not be the last.
            is_kept = not self._reading.has_classes and axis % labels.ndim < labels.ndim - 1
            labels = labels.argmax(axis, keepdims=is_kept)
        elif self._reading.targets == "binary":
            labels = np.rint(labels) if labels.dtype.kind == "f" else labels
            self._require_two_classes()
        weights = np.ones(labels.shape)
        for label, weight in self.weights.items():
            weights[labels == label] = weight
        return weights

    def _require_two_classes(self) -> None:
        if others := [label for label, weight in self.weights.items() if label > 1 and weight]:
            raise ValueError(
                f"class_weight has the class {others[0]}, but each target of a binary loss is of "
                "class 0 or 1. To weight the columns of y, give a sample_weight of y's shape."
            )


def refuse_signs(values: set[float], name: str) -> None:
    """`values` are all the labels of a data set, for two classes and a loss that ignores -1."""
    if values == {-1, 1}:
        raise LabelError(
            f"The labels in {name} are -1 and 1, but two classes are 0 and 1, and a label of -1 "
            "does not count. Use (y + 1) // 2."
        )


def signs_in(labels: Any) -> set[float]:
    """Which of -1, 0 and 1 occur."""
    labels = np.asarray(labels)
    if not labels.all():
        return {0}
    return {float(labels.min()), float(labels.max())} if labels.size else set()


class Signs:
    """Has `refuse_signs` judge each whole pass over data that comes in batches."""

    def __init__(self) -> None:
        # The arrays of y to judge, with their names, by position. The first step says which.
        self.judged: dict[int, str] | None = None

    def watching(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The batches of one pass, from its first."""
        seen: dict[int, set[float]] = {}
        count = 0
        for count, batch in enumerate(batches, 1):  # noqa: B007
            for at, y in enumerate(_nests.leaves(batch[1]) if type(batch) is tuple else ()):
                is_open = (self.judged is None or at in self.judged) and 0 not in seen.get(at, ())
                if is_open and y._gpu is None:  # reading a GPU would wait for it
                    seen[at] = seen.get(at, set()) | signs_in(y._data)
            yield batch
        for at, name in (self.judged or {}).items() if count > 1 else ():
            refuse_signs(seen.get(at, set()), name)
