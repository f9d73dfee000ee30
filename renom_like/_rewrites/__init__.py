"""Rewrites of a trace, which fuse ops. They serve both devices, and change results by rounding."""

from __future__ import annotations

from collections.abc import Iterable

from renom_like._rewrites import _batch_norms, _cross_entropies, _products, _views
from renom_like._rewrites._flow import Flow, Rewrite
from renom_like.core._node import Node
from renom_like.core._trace import Step

# In the order in which they are applied.
_REWRITES: list[Rewrite] = [
    _cross_entropies.drop_unread_probabilities,
    _views.cancel_views,
    _products.fuse_dense,
    _products.fuse_convolutions,
    _batch_norms.fuse_batch_norms,
    _cross_entropies.fuse_cross_entropies,
]


def rewritten(
    steps: Iterable[Step], kept: Iterable[Node], on_gpu: bool, recording: bool
) -> list[Step]:
    """A list of ops that gives the `kept` values as `steps` does, and the same gradients."""
    flow = Flow(steps, kept, on_gpu, recording)
    for rewrite in _REWRITES:
        rewrite(flow)
    return flow.steps
