"""Lets the library's own layers and models, such as `rm.Dropout`, serve among Keras's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from renom_like.keras._calling import context, following, signature_of
from renom_like.keras._layer import Layer, automatic_name
from renom_like.keras._symbolic import tensors_in
from renom_like.layers import _base

KINDS = (_base.Layer, _base.Function)


class LibraryLayer(Layer):
    """Stands for such a `layer` in a functional model or a Sequential."""

    def __init__(self, layer: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name=name or automatic_name(type(layer).__name__), **kwargs)
        self.layer = layer

    def call(self, *args: Any, training: Any = None, **kwargs: Any) -> Any:
        if training is not None and "training" in signature_of(type(self.layer).forward).names:
            kwargs["training"] = training
        return self.layer(*args, **kwargs)


def _with_training(layer: Any, *args: Any, training: Any, **kwargs: Any) -> Any:
    if training is None:
        return layer(*args, **kwargs)
    with following(training, [layer] if isinstance(layer, _base.Layer) else []):
        if not context.is_inside:
            return layer(*args, **kwargs)
        with context.entered(training):
            return layer(*args, **kwargs)


def _keras_form(layer: Any, args: Any, kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    if isinstance(layer, Layer) or not isinstance(layer, KINDS):
        return None
    if tensors_in((args, kwargs)):
        return LibraryLayer(layer)
    if "training" not in kwargs:
        return None
    signature = signature_of(type(layer).forward)
    is_taken = signature.takes_any or "training" in signature.names
    return None if is_taken else functools.partial(_with_training, layer)


_base.keras_form = _keras_form
