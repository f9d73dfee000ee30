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
# No more batches than this are read before the first step has run.
_AHEAD = 2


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
    """Has `refuse_signs` judge data that comes in batches. One 0 clears it for good."""

    def __init__(self) -> None:
        # The arrays of y to judge, with their names, by position. The first step says which.
        self.judged: dict[int, str] | None = None
        self._seen: dict[int, set[float]] = {}
        # The targets of the batches that came before the first step had said so.
        self._unread: list[list[Any]] = []
        self._count = 0

    def watching(self, batches: Iterator[Any]) -> Iterator[Any]:
        """The batches of one pass, from its first. It is judged at its end."""
        self._count = 0
        for batch in batches:
            self._count += 1
            if type(batch) is tuple and self.judged != {}:
                self._unread = [*self._unread[-_AHEAD:], _nests.leaves(batch[1])]
                self._read()
            yield batch
        self.judge()

    def judge(self) -> None:
        """Judge the open pass so far, unless it is one batch."""
        self._read()
        for at, name in (self.judged or {}).items() if self._count > 1 else ():
            refuse_signs(self._seen.get(at, set()), name)

    def _read(self) -> None:
        """Labels on a GPU are waited for only until the first 0."""
        while self.judged is not None and self._unread:
            for at, y in enumerate(self._unread.pop()):
                if at in self.judged and 0 not in self._seen.setdefault(at, set()):
                    self._seen[at] |= signs_in(y)
