"""Gives a layer that has never been called blank weights, to which a record's can be compared."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from renom_like import _initializers
from renom_like._layout import Shape
from renom_like._registry import is_ours, shapes_of
from renom_like.errors import ShapeError
from renom_like.layers._base import Layer, Parametrized
from renom_like.layers._replicas import ATTRIBUTE
from renom_like.saving._records import Record

# Whether the layers that are being made keep the weights that their initialisers give them.
cloning = ContextVar("cloning", default=False)


@contextlib.contextmanager
def making_blanks() -> Iterator[None]:
    """Layers made here get weights that cost nothing, and NumPy's generator is left as it was."""
    if cloning.get():
        yield
        return
    state = np.random.get_state()
    try:
        with _initializers.blank():
            yield
    finally:
        np.random.set_state(state)


def snapshot(layer: Layer) -> dict[str, Any]:
    return vars(layer) | {"_params": dict(layer.params)}


def put_back(layer: Layer, attributes: dict[str, Any]) -> None:
    vars(layer).clear()
    vars(layer).update(attributes)
    owners = [(each, getattr(each, "_owner", None)) for each in attributes["_params"].values()]
    layer.params = attributes["_params"]
    for parameter, owner in owners:
        vars(parameter)["_owner"] = owner


def is_unbuilt(layer: Layer) -> bool:
    """Whether it has yet to make its weights. A layer of Keras's says so itself."""
    if isinstance(layer, Parametrized):
        return not layer.params
    return hasattr(layer, "_lacks_weights") and layer._lacks_weights()


def _shapes_in(record: Record) -> dict[str, Shape]:
    return {k: v.shape for k, v in record["values"].items() if not k.startswith(ATTRIBUTE)}


def resize_for(layer: Layer, record: Record) -> None:
    """Build it again if its parameters do not fit, as when a setting of its has changed."""
    if isinstance(layer, Parametrized) and shapes_of(layer) != _shapes_in(record):
        layer.params = {}
        size_for(layer, record)


def size_for(layer: Any, record: Record) -> None:
    """Build it for the input that fits the record best. If there is none, it stays unbuilt."""
    if "built_with" in record and hasattr(layer, "_build_with") and not layer.built:
        _build_as_it_was(layer, record)
    if not isinstance(layer, Parametrized) or layer.params:
        return
    wanted = _shapes_in(record)
    if is_ours(type(layer)) and len(w := wanted.get("w", ())) > 1:
        _take_open_size(layer, w)
    before = snapshot(layer)

    def misfits(size: Shape) -> float:
        put_back(layer, before)
        try:
            with making_blanks():
                layer._build(size)
        except Exception:  # the size is a guess, which any layer may refuse in its own way
            put_back(layer, before)
            return math.inf
        return len(shapes_of(layer).items() ^ wanted.items())

    if not is_ours(type(layer)) and record["input_size"] is not None and wanted:
        misfits(tuple(record["input_size"]))
        return
    scores = {}
    for size in _input_sizes(layer, list(wanted.values())):
        scores[size] = misfits(size)
        if not scores[size]:
            return
    put_back(layer, before)
    # The nearest fit shows which names are wrong. A user's layer may just need another guess.
    if scores and is_ours(type(layer)):
        misfits(min(scores, key=scores.__getitem__))


def _take_open_size(layer: Any, w: Shape) -> None:
    """A Dense or a convolution that was given None for its size takes that of the weights."""
    if vars(layer).get("_output_size", 0) is None:
        layer._output_size = w[1]
    if vars(layer).get("_channel", 0) is None:
        layer._channel = w[1] * layer._groups if layer._transposed else w[0]


def _build_as_it_was(layer: Any, record: Record) -> None:
    args, kwargs = record["built_with"]
    try:
        with making_blanks():
            layer._build_with(args, kwargs)
    except (MemoryError, TypeError, ValueError) as error:
        raise ShapeError(
            f"The file does not fit the model: {layer.name} cannot be built for the input of its "
            f"{record['kind']}. {error}"
        ) from error


def _input_sizes(layer: Layer, shapes: list[Shape]) -> Iterator[Shape]:
    """The inputs that might have given these parameters.

    They come from arrays that the file really holds, so a false size cannot claim much memory.
    """
    held = sum(map(math.prod, shapes))
    width = max(getattr(layer, name, 0) or 0 for name in ("_output_size", "_channel"))
    if is_ours(type(layer)) and width > max(held, 1 << 20):
        return
    for w in sorted(shapes, key=math.prod, reverse=True)[:8]:
        if max(w, default=0) > max(held, 1 << 20) or math.prod(filter(None, w)) > held + (1 << 20):
            continue
        if len(w) > 2 and hasattr(layer, "_groups"):
            # A convolution's weights do not depend on the image, if that is large enough.
            image = (1 << 20,) * (len(w) - 2)
            yield from ((channels, *image) for channels in (w[1] * layer._groups, w[0]))
        else:
            yield from (w[:1], w[1:], w)
