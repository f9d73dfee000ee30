"""Targets for scores with their classes on axis 1: one-hot arrays, or integer labels."""

from typing import Any

import numpy as np

from renom_like import _dtypes
from renom_like._layout import Shape
from renom_like.core._deferred import check_on_host
from renom_like.core._node import Node
from renom_like.core._op import constant
from renom_like.core._views import Reshape
from renom_like.cuda.gpuvalue import GPUValue
from renom_like.errors import LabelError, ShapeError
from renom_like.operation._functions import where
from renom_like.operation._numeric import cast
from renom_like.operation._reductions import class_axis, wide_sum

IGNORED = -1
# Labels are checked this many at a time, so that a file larger than memory is never copied.
_PIECE = 1 << 16


def label_shape(scores: Shape, target: Shape) -> Shape | None:
    """The shape of the labels in `target`, or None if it is one-hot. A trailing 1 is dropped."""
    labels = (class_axis(scores)[0], *scores[2:])
    if target == scores:
        return None
    if target in (labels, (*labels, 1)):
        return labels
    cure = ""
    if len(target) == len(scores) and target[0] == scores[0] and target[2:] == scores[2:]:
        cure = f" The model gives {scores[1]} classes, and the targets have {target[1]}."
    raise ShapeError(
        f"The scores have shape {scores}, read as (batch, classes, ...), and the targets have "
        f"{target}.\nThey must be integer labels of shape {labels}, or one-hot of shape "
        f"{scores}.{cure}"
    )


def check_labels(labels: np.ndarray, classes: int, name: str = "y") -> None:
    """Raise at the first label that is neither a class nor IGNORED."""
    rows = max(_PIECE * len(labels) // max(labels.size, 1), 1)
    for start in range(0, len(labels), rows):
        piece = labels[start : start + rows]
        if not _dtypes.is_exact(piece.dtype):
            piece = piece.astype(np.float64)
        good = (piece >= IGNORED) & (piece < classes)
        if piece.dtype.kind == "f":
            good &= piece == np.floor(piece)
        if not good.all():
            place = np.argwhere(~good)[0]
            label = float(piece[tuple(place)])
            place[0] += start
            raise LabelError._of(label, classes, f" at {name}[{', '.join(map(str, place))}]")


def as_target(scores: Node, target: Any) -> tuple[Node, bool]:
    """`target` as a Node, and whether it holds labels. Those keep their type, so none is rounded.

    Labels on the host are checked here. Those on a GPU are checked by the kernel that reads them.
    """
    if not isinstance(target, Node | GPUValue):
        target = _dtypes.as_numbers(target, "y")
    shape = label_shape(scores.shape, target.shape)
    if shape is None:
        return constant(target, _dtypes.computed_in(scores.dtype)), False
    labels = constant(target, _dtypes.FLOAT64)
    check_on_host(labels, check_labels, scores.shape[1])
    vars(labels)["_classes"] = scores.shape[1]
    return labels if labels.shape == shape else Reshape(labels, shape), True


def classes_of(labels: Node) -> int | None:
    """For how many classes `as_target` last took them, if it has."""
    return vars(labels).get("_classes")


def relabeled(target: Any, ignored: int | None) -> Any:
    """The labels, with IGNORED in the place of `ignored`."""
    if ignored in (None, IGNORED):
        return target
    labels = constant(target, _dtypes.FLOAT64)
    if labels.dtype.kind in "bu" or labels.dtype.itemsize < 4:
        labels = cast(labels, _dtypes.INT64)
    return where(labels == ignored, IGNORED, labels)


def count_labels(labels: Node) -> Node:
    """How many of the labels count."""
    return wide_sum(labels != IGNORED)
