"""Batch normalisation in training, with the add, the ReLU and the pooling after it, as one op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from renom_like import cpu
from renom_like._layout import Shape
from renom_like._mode import mode
from renom_like._window import Window
from renom_like.core._arrays import Array, channels_last
from renom_like.core._node import Node
from renom_like.core._op import Gradients, Op, Saved
from renom_like.cuda import _pooling as gpu_pooling
from renom_like.cuda._kernel import pack_width
from renom_like.layers._batch_norm_passes import OnCpu, OnGpu
from renom_like.layers._pooling import MaxPool
from renom_like.layers._standardize import Track

if TYPE_CHECKING:
    from renom_like.core._grads import Grads


class Norm(NamedTuple):
    """The settings of one `Standardize`."""

    epsilon: float
    track: Track | None = None


class FusedBatchNorm(Op):
    """relu(w * (x - mean) / sqrt(variance + epsilon) + b + addend), with the batch's statistics.

    The operands are x, w, b, the addend, and a w and a b for the addend, which is normalised too
    if there are two `norms`. All but x and w may be None. w is (1, C, 1, ...) or
    (1, *x.shape[1:]), and x is not empty. Without an addend, max pooling over `pool` may follow.

    The backward pass works from the operands, so nothing between them and the result is kept.
    """

    _uncast = (1, 2, 4, 5)

    def __new__(
        cls,
        operands: Sequence[Any],
        norms: tuple[Norm, ...],
        relu: bool,
        pool: Window | None = None,
    ) -> Self:
        return cls._apply(*operands, norms=norms, relu=relu, pool=pool)

    @classmethod
    def _apply(cls, *given: Any, **settings: Any) -> Self:
        if not mode.trace or mode.trace.computes:
            live = [mode.recording and isinstance(each, Node) and each._is_live for each in given]
            settings = cls._settings_for(live, settings)
        return super()._apply(*given, **settings)

    @staticmethod
    def _settings_for(live: Sequence[bool], settings: dict[str, Any]) -> dict[str, Any]:
        """Only a recorded norm moves its statistics. `live` says which operands are recorded."""
        pairs = zip(settings["norms"], (live[:3], live[3:]), strict=False)
        norms = tuple(norm if any(own) else Norm(norm.epsilon) for norm, own in pairs)
        return {**settings, "norms": norms}

    @classmethod
    def _common_type(cls, operands: Sequence[Any]) -> np.dtype:
        return super()._common_type(operands[:1])

    @staticmethod
    def _shape(x: Shape, *others: Shape | None, pool: Window | None, **_: Any) -> Shape:
        return x if pool is None else MaxPool._shape(x, pool)

    @classmethod
    def _oper_cpu(
        cls, *arrays: Array, norms: tuple[Norm, ...], relu: bool, pool: Window | None
    ) -> tuple[Array, Any]:
        first = OnCpu(arrays[:3], *norms[0])
        second = OnCpu(arrays[3:], *norms[1]) if len(norms) == 2 else None
        y = first.result(second.result(None, False) if second else arrays[3], relu)
        y, positions = (y, None) if pool is None else cpu.max_pool(y, pool)
        return y, (first, second, positions)

    def _backward_cpu(
        self, context: Grads, dy: Array, saved: Saved, relu: bool, pool: Window | None, **_: Any
    ) -> Gradients:
        (first, second, positions), wanted = saved.extra, saved.wanted
        if pool is not None:
            dy = cpu.max_pool_backward(dy, positions, saved.inputs[0].shape, pool)
        y = None if saved.inputs[3] is None else saved.output
        *own, passed = first.gradients(dy, y, relu, wanted[0])
        if second and any(wanted[3:]):
            return *own, *second.gradients(passed, None, False, wanted[3])[:3]
        return *own, passed, None, None

    @classmethod
    def _oper_gpu(
        cls, *arrays: Array, norms: tuple[Norm, ...], relu: bool, pool: Window | None
    ) -> tuple[Array, Any]:
        arrays = tuple(each if each is None else channels_last(each) for each in arrays)
        x, w, _, addend = arrays[:4]
        width = pack_width(w.size, x) if addend is None else pack_width(w.size, x, addend)
        first = OnGpu(arrays[:3], width, *norms[0])
        second = OnGpu(arrays[3:], width, *norms[1]) if len(norms) == 2 else None
        y, mask = first.result(addend, second, relu, mode.recording)
        y, positions = (y, None) if pool is None else gpu_pooling.max_pool(y, pool)
        return y, (first, second, positions, mask)

    def _backward_gpu(
        self, context: Grads, dy: Array, saved: Saved, relu: bool, pool: Window | None, **_: Any
    ) -> Gradients:
        (first, second, positions, mask), wanted = saved.extra, saved.wanted
        if pool is not None:
            dy = gpu_pooling.max_pool_backward(dy, positions, saved.inputs[0].shape, pool)
        dy = first.fitted(dy)
        *own, passed = first.gradients(dy, mask, relu, wanted[0], wanted[3] and relu and not second)
        if second and any(wanted[3:]):
            return *own, *second.gradients(dy, mask, relu, wanted[3], False)[:3]
        return *own, passed if relu else dy, None, None
