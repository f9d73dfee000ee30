"""A recipe is a run's settings as text, by name. Two of them show how a script has changed."""

from __future__ import annotations

import functools
import sys
import types
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from renom_like._parts import closure_of
from renom_like._registry import Configurable
from renom_like.callbacks._reach import is_users, own_attributes
from renom_like.core._node import Node, Variable
from renom_like.layers._base import Function, Layer, name_of
from renom_like.metrics import Metric
from renom_like.saving._optimizers import optimizers_of
from renom_like.saving._records import shown, with_losses

Recipe = dict[str, str]
# A name with this ending must be in both recipes. Any other may come with a release, or a build.
KIND = " (kind)"
_SCALARS = (type(None), bool, int, float, str, bytes, slice, PurePath, np.generic)
_NUMBERS = (int, float, np.number)
_PIECE = 1 << 22
_MOST_SHOWN = 6


def checksum(array: Any, most_bytes: float = float("inf")) -> int:
    """The CRC-32 of an array, a piece at a time. Past `most_bytes`, of evenly spaced pieces."""
    if not array.ndim:
        array = array.reshape(1)
    rows = max(int(min(_PIECE, most_bytes / 16)) * len(array) // max(array.nbytes, 1), 1)
    total = 0
    for start in range(0, len(array), rows * (int(array.nbytes // most_bytes) + 1)):
        piece = array[start : start + rows]
        piece = piece if isinstance(piece, np.ndarray) else Node(piece, piece.dtype).as_ndarray()
        total = zlib.crc32(piece.tobytes(), total)
    return total


def as_text(value: Any) -> str:
    """Plain data, the same in every process. What is long becomes a checksum."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray | Node):
        content = as_text(value.tolist()) if value.dtype == object else checksum(value, 1 << 20)
        return f"an array of shape {value.shape}, checksum {content}"
    if isinstance(value, Mapping):
        text = f"{{{', '.join(sorted(f'{key!r}: {as_text(v)}' for key, v in value.items()))}}}"
    elif isinstance(value, set | frozenset):
        text = as_text(sorted(map(as_text, value)))
    elif isinstance(value, _SCALARS):
        text = repr(int(value) if isinstance(value, float) and value.is_integer() else value)
    elif isinstance(value, types.SimpleNamespace):
        text = as_text(vars(value))
    else:
        is_sequence = isinstance(value, list | tuple | deque)
        text = f"[{', '.join(map(as_text, value))}]" if is_sequence else name_of(value)
    return text if len(text) <= 80 else f"{text[:40]}... (checksum {zlib.crc32(text.encode())})"


def recipe_of(model: Any) -> Recipe:
    """Its layers, what is frozen, the settings of `compile`, and its optimisers."""
    recipe: Recipe = {}
    for path, layer in with_losses(model):
        place = "model" if path == "root" else _shown(path, "").rstrip(".")
        recipe[place + KIND] = name_of(layer)
        recipe[f"{place}.trainable"] = repr(layer._trainable)
        for name, weight in layer._own_parameters().items():
            if isinstance(weight, Variable):
                is_trained = getattr(weight, "trainable", weight._auto_update)
                recipe[f"{_shown(path, name)}.trainable"] = repr(bool(is_trained))
        for name, member in layer._members():
            if isinstance(member, Function):
                recipe[_shown(path, name) + KIND] = name_of(member)
                recipe.update(_attributes(_shown(path, name), member, False, 0))
        recipe.update(_attributes(place, layer, False, 0))
        if graph := vars(layer).get("_graph"):  # a functional model of Keras's
            wiring = as_text(graph | {"layers": None})
            recipe[f"{place}'s connections"] = f"checksum {zlib.crc32(wiring.encode())}"
    for name in ("loss", "loss_weights", "metrics", "mixed_precision"):
        recipe.update(_described(name, model._compile_settings().get(name), True, 0))
    for place, optimizer in optimizers_of(model).items():
        recipe[place + KIND] = name_of(optimizer).replace("_Keras", "Keras's ")
        numbers = {
            n: getattr(optimizer, n) for n in ("_clipnorm", "_global_clipnorm", "_clipvalue")
        }
        numbers |= optimizer._numbers_kept()
        for name in numbers.keys() - {"iterations", "_batches"}:
            shown_as = "learning_rate" if name == "_rate" else name.lstrip("_")
            recipe[f"{place}.{shown_as}"] = as_text(numbers[name])
        recipe.update(_described(f"{place}.schedule", optimizer._schedule, True, 0))
    return recipe


def _shown(path: str, name: str) -> str:
    return shown(path, name).replace("_layers.", "layers.")


def _attributes(place: str, owner: Any, is_compiled: bool, depth: int) -> Iterator[Any]:
    """The entries for an object's attributes, but for its automatic name and its statistics."""
    skipped = "name", "_trainable", *getattr(owner, "SERIALIZED", ())
    for name, value in own_attributes(owner).items():
        if name not in skipped:
            yield from _described(f"{place}.{name.lstrip('_')}", value, is_compiled, depth + 1)


def _described(place: str, value: Any, is_compiled: bool, depth: int) -> Iterator[Any]:
    """The entries for one value. `is_compiled` says that it is an optimiser's or `compile`'s.

    A layer's arrays and permutations have none: they may be random, so a backup restores them.
    """
    if depth > 8 or isinstance(value, Layer | Variable):
        return
    if not is_compiled and (
        isinstance(value, np.ndarray | Node | Function) or is_permutation(value)
    ):
        return
    if isinstance(value, (*_SCALARS, np.ndarray, Node)) or _is_list_of_numbers(value):
        yield place, as_text(value)
    elif isinstance(value, list | tuple | dict):
        yield place, f"{len(value)} item{'s' * (len(value) != 1)}"
        items: Any = value.items() if isinstance(value, dict) else enumerate(value)
        for key, each in items if len(value) <= 1024 else ():
            if isinstance(key, str | int) and key != "name":
                yield from _described(f"{place}.{key}", each, is_compiled, depth + 1)
    elif isinstance(value, functools.partial):
        parts = {"function": value.func, "args": value.args, **value.keywords}
        yield from _described(place, parts, is_compiled, depth + 1)
    else:
        yield place, name_of(value)
        if isinstance(value, Metric):  # its attributes are those of a pass
            parts = {"args": value._origin.args, **value._origin.kwargs}
            yield from list(_described(place, parts, True, depth + 1))[1:]
        elif isinstance(value, Configurable) and _is_fixed(value):
            yield from _attributes(place, value, is_compiled, depth)
        elif isinstance(value, types.FunctionType) and is_compiled and is_users(value):
            yield from _code_of(place, value)


def is_permutation(value: Any) -> bool:
    """Whether it is a list or an array that holds each of 0 to n - 1 once."""
    if isinstance(value, list) and value and isinstance(value[0], int | np.integer):
        value = np.array([each if isinstance(each, int | np.integer) else -1 for each in value])
    if not isinstance(value, np.ndarray) or value.ndim != 1 or value.dtype.kind not in "iu":
        return False
    is_writable = value.flags.writeable and not isinstance(value, np.memmap)
    is_in_range = is_writable and value.max(initial=0) == len(value) - 1
    return is_in_range and np.array_equal(np.sort(value), np.arange(len(value)))


def _is_fixed(value: Configurable) -> bool:
    """Whether its attributes are settings. An optimiser's go apart, and a seed may be random."""
    return not hasattr(value, "_numbers_kept") and not hasattr(value, "getstate")


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 0 and isinstance(value[0], _NUMBERS)


def _code_of(place: str, function: types.FunctionType) -> Iterator[tuple[str, str]]:
    """The entries for a function: its bytecode, by version of Python, and the numbers it names."""
    code, version = function.__code__, ".".join(map(str, sys.version_info[:2]))
    numbers = [each for each in code.co_consts if isinstance(each, _NUMBERS)]
    digest = zlib.crc32(code.co_code + repr((code.co_names, numbers)).encode())
    yield f"{place}'s code in Python {version}", f"checksum {digest}"
    named: dict[Any, Any] = {name: function.__globals__.get(name) for name in code.co_names}
    named |= closure_of(function) | dict(enumerate(function.__defaults__ or ()))
    named |= function.__kwdefaults__ or {}
    yield from ((f"{place}.{k}", as_text(v)) for k, v in named.items() if isinstance(v, _NUMBERS))


def differences(earlier: Recipe, present: Recipe) -> list[str]:
    """A line for each of the first few differences. Those within another are not listed."""
    found: dict[str, str] = {}
    for key in {**earlier, **present}:
        was, now = earlier.get(key, "absent"), present.get(key, "absent")
        name = key.removesuffix(KIND)
        is_compared = name != key or (key in earlier and key in present)
        if was != now and is_compared and not name.startswith(tuple(f"{n}." for n in found)):
            found[name] = f"{name} was {was}, and is now {now}"
            if len(found) > _MOST_SHOWN:
                return [*list(found.values())[:-1], "and more"]
    return list(found.values())
