"""Edits of a layer's settings: the attributes that have the names of its arguments."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from renom_like import _initializers
from renom_like._registry import is_ours
from renom_like.core._node import Node
from renom_like.errors import ShapeError
from renom_like.keras import _trees, activations, regularizers
from renom_like.keras._calling import signature_of

# The settings that may decide which weights a layer has, and their shapes.
_SIZING = (
    *("units", "filters", "kernel_size", "groups", "depth_multiplier", "data_format"),
    *("input_dim", "output_dim", "num_heads", "key_dim", "value_dim", "reset_after"),
    *("use_bias", "center", "scale", "axis", "shared_axes"),
)


# A switch that a method of the user's hides is given that method back after a block.
_SWITCHES = int, np.bool_, types.MethodType
# The library's members that Keras's Layer lacks, each with the test of a value that it may have.
RESERVED: dict[str, Callable[[Any], bool]] = {
    "params": lambda value: isinstance(value, Mapping) and _are(Node, value.values()),
    **dict.fromkeys(("inference", "auto_update"), lambda value: _are(_SWITCHES, [value])),
    **dict.fromkeys(("forward", "truncate"), lambda value: False),
}


def _are(kinds: Any, values: Iterable[Any]) -> bool:
    return all(isinstance(each, kinds) for each in values)


def check_reserved(layer: Any, name: str, value: Any) -> None:
    if not RESERVED[name](value):
        refuse_reserved(layer, name)


def refuse_reserved(layer: Any, name: str) -> NoReturn:
    raise AttributeError(
        f"{type(layer).__name__} has an attribute called {name}, which every layer of this library "
        "uses for itself. Rename it."
    )


def names_of(layer: Any) -> tuple[str, ...]:
    """The arguments that the library's constructors among its bases take."""
    return _names_of(layer.__class__)


@functools.lru_cache(maxsize=1024)
def _names_of(kind: type) -> tuple[str, ...]:
    names: list[str] = []
    for base in kind.__mro__:
        if is_ours(base) and "__init__" in vars(base):
            signature = signature_of(vars(base)["__init__"])
            names += signature.names
            if not signature.takes_any:
                break
    return tuple(name for name in dict.fromkeys(names) if name != "name")


def attributes_for(layer: Any, name: str, value: Any) -> dict[str, Any]:
    """What to set for a new value of a setting. A built-in layer's constructor checks it."""
    if name.endswith("_regularizer"):
        value = regularizers.get(value)
        for key in layer._roles.get(name.removesuffix("_regularizer"), ()):
            if key in layer.params:
                layer.params[key].regularizer = value
    if name.endswith("_regularizer") or not is_ours(type(layer)):
        return {name: value}
    twin = type(layer)(**layer.get_config() | {name: value})
    made = vars(twin)
    if name == "seed":
        return {name: made[name], "_drawn": made["_drawn"]}
    if name in _SIZING and layer.params:
        weights, needed = _shapes(layer, twin)
        return {name: made[name], "_resized_by": None if weights == needed else name}
    return {name: made[name]}


def _shapes(layer: Any, twin: Any) -> list[dict[str, Any]]:
    """Of the layer's weights, and of those that its unbuilt twin makes for the same input."""
    with _initializers.blank(), contextlib.suppress(ShapeError):  # then it has none
        twin._build_with(*layer._built_with)
    keys = list(twin.params | layer.params)
    weights = ({key: vars(of).get(key, of.params.get(key)) for key in keys} for of in (layer, twin))
    return [{key: w.shape for key, w in each.items() if w is not None} for each in weights]


def check_weights(layer: Any) -> None:
    """Raise unless it has the weights that `build` would now make."""
    weights, needed = _shapes(layer, type(layer)(**layer.get_config()))
    if weights != needed:
        name = layer._resized_by
        raise ShapeError(
            f"{layer.name} has the weights {weights}, but since {name} was set to "
            f"{getattr(layer, name)!r} it needs {needed}. Set it back, or make a new layer with "
            "from_config or clone_model."
        )
    del vars(layer)["_resized_by"]


def present_settings(layer: Any, passed: dict[str, Any]) -> dict[str, Any]:
    """Those that stand in the place of the arguments that its constructor was `passed`."""
    own, made, known = vars(layer), layer._origin.attributes, names_of(layer)
    is_built_in, settings = is_ours(type(layer).__init__), {}
    takes_any = signature_of(type(layer).__init__).takes_any
    for name in known if is_built_in else dict.fromkeys([*passed, *known * takes_any]):
        if name not in own or name not in made:
            continue
        is_unchanged = _is_same(own[name], made[name])
        if name.endswith("_initializer") and is_unchanged and name in passed:
            continue
        # A constructor of the user's may keep something else under an argument's name.
        is_setting = is_built_in or (name in passed and _is_same(made[name], passed[name]))
        may_differ = not is_unchanged or (name in passed and name.endswith("_regularizer"))
        if is_setting or (name in known and may_differ):
            settings[name] = own[name]
    named = (name for name in settings if name in known and name.endswith("activation"))
    return settings | {name: activations.serialize(settings[name]) for name in named}


def _is_same(a: Any, b: Any) -> bool:
    a, b = _trees.leaves(a), _trees.leaves(b)
    return len(a) == len(b) and all(
        x is y or (type(x) is type(y) and isinstance(x, int | float | str) and x == y)
        for x, y in zip(a, b, strict=True)
    )
