"""Fuses batch normalisation in training with the memory-bound ops after it."""

from __future__ import annotations

from typing import Any

from renom_like import _layout
from renom_like._rewrites._flow import Flow
from renom_like.core._node import Node
from renom_like.core._operators import Add
from renom_like.core._trace import Step
from renom_like.layers._activation import relu
from renom_like.layers._fused_batch_norm import FusedBatchNorm, Norm
from renom_like.layers._pooling import MaxPool
from renom_like.layers._standardize import Standardize


def fuse_batch_norms(flow: Flow) -> None:
    """Batch normalisation with the batch's statistics takes in an add and a ReLU, or else a ReLU
    and max pooling. Where two meet in an add, one op does both.
    """
    for step in [step for step in flow.steps if _is_batch_norm(step)]:
        if flow.maker(step.output) is not step:
            continue
        chain, norms = [step], [step]
        addend = _take_addend(flow, chain, norms)
        has_relu = _take(flow, chain, norms, relu) is not None
        pooling = None
        if addend[0] is None and flow.fuses_pooling:
            pooling = _take(flow, chain, norms, MaxPool)
            # ReLU after the pooling gives the same values and gradients as before it.
            has_relu = has_relu or _take(flow, chain, norms, relu) is not None
        flow.fuse(
            [*norms[1:], *chain],
            FusedBatchNorm,
            (*step.operands, *addend),
            norms=tuple(Norm(each.settings["epsilon"], each.settings["track"]) for each in norms),
            relu=has_relu,
            pool=pooling and pooling.settings["window"],
        )


def _take_addend(flow: Flow, chain: list[Step], norms: list[Step]) -> tuple[Any, ...]:
    """What is added next, with its own w and b if it is normalised in the same way."""
    y, w = chain[0].output, chain[0].operands[1]
    add = _take(flow, chain, norms, Add)
    if add is None:
        return None, None, None
    addend = add.operands[add.operands[0] is y]
    if not _is_like(addend, y):
        chain.pop()
        return None, None, None
    other = flow.maker(addend)
    is_norm = other and _is_batch_norm(other) and _is_like(other.operands[1], w)
    if other and is_norm and _take(flow, [other], [other], Add):
        norms.append(other)
        return other.operands
    return addend, None, None


def _take(flow: Flow, chain: list[Step], norms: list[Step], op: type) -> Step | None:
    """Add the only user of the chain's result to it, if that is an `op` which keeps the type.

    None is taken past another call of a norm's layer: the calls must move the running statistics
    in their own order.
    """
    user = flow.follower(chain[-1].output, op)
    if user is None:
        return None
    for norm in norms:
        for step in flow.steps[flow.position(norm) + 1 : flow.position(user)]:
            has_same_w = any(each is norm.operands[1] for each in step.operands)
            if has_same_w or step.settings.get("track", False) == norm.settings["track"]:
                return None
    chain.append(user)
    return user


def _is_batch_norm(step: Step) -> bool:
    if step.op is not Standardize:
        return False
    (x, w, _), settings = step.operands, step.settings
    return (
        w is not None
        and x.ndim > 1
        and x.size > w.size
        and x.dtype == step.output.dtype
        and settings["axes"] in ((0,), _layout.all_but_channels(x.ndim))
        and settings["epsilon"] > 0
        and not settings["margin"]
    )


def _is_like(value: Any, model: Node) -> bool:
    return isinstance(value, Node) and (value.shape, value.dtype) == (model.shape, model.dtype)
