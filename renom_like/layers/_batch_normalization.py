"""Batch normalisation: the layer, and its running statistics."""

from __future__ import annotations

import numbers
import warnings
from typing import Any

import numpy as np

from renom_like import _changes, _dtypes, _layout
from renom_like._layout import Shape
from renom_like._settings import checked
from renom_like.core import _arrays
from renom_like.core._node import Node, array_of
from renom_like.cuda._device import Device
from renom_like.errors import ShapeError
from renom_like.layers._base import DEFAULT_INITIALIZER, Weighted
from renom_like.layers._freezing import catch_up_if_used
from renom_like.layers._normalization import check_batch
from renom_like.layers._standardize import Running, Standardize, StandardizeBy
from renom_like.operation._statistics import count_of

BATCH_NORMALIZE_FEATUREMAP = 1
BATCH_NORMALIZE_ELEMENTWISE = 2
_MODES = {"feature": BATCH_NORMALIZE_FEATUREMAP, "activation": BATCH_NORMALIZE_ELEMENTWISE}
_RUNNING = ("_mov_mean", "_mov_std")


class BatchNormalize(Weighted):
    """w * (x - mean) / sqrt(variance + epsilon) + b, with the statistics of the batch.

    With `mode="activation"` each element of a sample has its own, and w and b have the shape
    (1, *x.shape[1:]). With "feature" each channel has, and they are (1, C, 1, ...).

    A recorded call moves the running statistics: running = (1 - momentum) * running + momentum *
    batch. They take the batch's place when `inference` is on or `trainable` is off, and for a
    batch with one value for each statistic. `_mov_std` holds the unbiased variance, in spite of its
    name.
    """

    SERIALIZED = (*_RUNNING, "_epsilon", "_mode")
    _UNSAVED = (*Weighted._UNSAVED, "_has_moved")
    _has_moved = False
    _mov_mean: Any
    _mov_std: Any

    def __init__(
        self,
        input_size: Any = None,
        momentum: float = 0.99,
        mode: str | int = "activation",
        epsilon: float = 1e-5,
        ignore_bias: bool = False,
        initializer: Any = DEFAULT_INITIALIZER,
        weight_decay: float | None = 0,
    ) -> None:
        self._momentum = checked("momentum", momentum, most=1)
        self._epsilon = checked("epsilon", epsilon)
        self._mode = _MODES.get(mode) if isinstance(mode, str) else mode
        if self._mode not in _MODES.values():
            warnings.warn(
                f'mode is "activation" or "feature"; {mode!r} is taken as "activation".',
                stacklevel=2,
            )
            self._mode = BATCH_NORMALIZE_ELEMENTWISE
        self._mov_mean = self._mov_std = 0
        super().__init__(input_size, ignore_bias, initializer, weight_decay)

    def __setattr__(self, name: str, value: Any) -> None:
        """The running statistics change in place, so the layer takes a copy of those given."""
        if name in _RUNNING and not isinstance(value, numbers.Real):
            value = Node._of(_arrays.copied(array_of(value, copy_variable=False)))
            value._changes = True
        if name in (*_RUNNING, "_momentum") and vars(self).get(name, value) is not value:
            if name == "_momentum" and value != self._momentum:
                catch_up_if_used(self.params.values())
            _changes.note(self)  # `_track` reads them, and no trace shows that
        super().__setattr__(name, value)

    def _axes(self, rank: int) -> Shape:
        return _layout.all_but_channels(rank) if self._mode == BATCH_NORMALIZE_FEATUREMAP else (0,)

    def _check_input(self, shape: Shape) -> None:
        check_batch(shape)

    def weight_initiallize(self, input_size: Shape) -> None:
        shape = _layout.reduced((1, *input_size), self._axes(len(input_size) + 1), keepdims=True)
        self._make_parameters(shape, shape)
        for name in _RUNNING:  # those of an input of another size mean nothing now
            if np.size(getattr(self, name)) not in (1, self.params.w.size):
                setattr(self, name, 0)

    def forward(self, x: Any) -> Node:
        w, b = self.params.w, self.params.get("b")
        axes, epsilon = self._axes(len(x.shape)), float(self._epsilon)
        is_single = count_of(x.shape, axes) == 1
        if self.inference or not self.trainable or (is_single and self._has_statistics()):
            mean, variance = map(self._running, _RUNNING)
            return StandardizeBy(x, w, b, mean, variance, axes, epsilon)
        if is_single:
            raise ShapeError(
                f"x has shape {x.shape}: one value for each mean and variance, which need two or "
                "more, and the layer has no running statistics yet.\nTo predict, use "
                "set_models(inference=True). To train, start with a batch of two samples or more."
            )
        return Standardize(x, w, b, axes, epsilon, track=self._track)

    def _has_statistics(self) -> bool:
        """Whether the running ones have ever moved. Only the first yes waits for a GPU."""
        if not self._has_moved:
            vars(self)["_has_moved"] = bool(np.any(np.asarray(self._mov_std)))
        return self._has_moved

    def _statistics(self) -> list[Node]:
        return [self._running(name) for name in _RUNNING] if self.params else []

    def _running(self, name: str) -> Node:
        """A running statistic as a Node of w's shape, in float32 at least."""
        value, w = getattr(self, name), self.params.w
        real = _dtypes.computed_in(w.dtype)
        if not isinstance(value, Node) or (value.shape, value.dtype) != (w.shape, real):
            array = array_of(value)
            if array.size not in (1, w.size):
                raise ShapeError(f"{name} has shape {array.shape}, but w has {w.shape}.")
            array = array.reshape(w.shape if array.size == w.size else ())
            array = _arrays.broadcast_to(_arrays.cast(array, real), w.shape)
            setattr(self, name, _arrays.channels_last(array))
        return getattr(self, name)

    def _track(self, device: Device | None, count: int) -> Running:
        mean, variance = (self._running(name)._for_writing(device) for name in _RUNNING)
        take = float(self._momentum)
        return Running(mean, variance, 1 - take, take, take * count / (count - 1))
