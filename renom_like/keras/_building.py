"""What happens around a layer's `build`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from renom_like._mode import mode
from renom_like._registry import frozen, is_ours
from renom_like.keras import _trees
from renom_like.keras._calling import signature_of
from renom_like.keras._symbolic import F


def noting_shapes(build: Callable[..., Any]) -> Callable[..., Any]:
    """Whoever calls `build`, the layer notes the shapes, from which a file builds it again."""

    @functools.wraps(build)
    def noting(self: Any, *args: Any, **kwargs: Any) -> None:
        if self.built and self.params and is_ours(build):
            return
        before, weights, was_built = frozen(vars(self)), dict(self.params), self._built_with
        try:
            with mode.set(recording=False):  # the ops of `build` are not the model's
                build(self, *args, **kwargs)
            if was_built and weights and len(self.params) > len(weights) and not is_ours(build):
                vars(self).update(before)
                raise ValueError(
                    f"{self.name} is already built, and build would give it a second set of "
                    "weights. Ask its `built` first."
                )
        except BaseException:
            self.params = weights  # half of them would pass for all
            raise
        if not args and list(kwargs) == ["input_shape"] == list(signature_of(build).positional):
            args, kwargs = (kwargs["input_shape"],), {}
        self._note_built(args, kwargs)
        # What `build` has set, it will set again.
        made = {k: frozen(v) for k, v in vars(self).items() if _is_new(v, before.get(k, before))}
        self._origin = self._origin.noting(self, made, before)

    return noting


def on_request(build: F) -> F:
    """Marks a `build` that a call does not need: inner layers are built as they are called."""
    vars(build)["is_on_request"] = True
    return build


def _is_new(value: Any, earlier: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return list(map(id, _trees.leaves(value))) != list(map(id, _trees.leaves(earlier)))
    return value is not earlier
