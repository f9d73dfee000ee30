"""The functions among a model's attributes: which code they have, and which weights they hide."""

import inspect
import types
import zlib
from collections.abc import Container, Iterator, Sequence
from typing import Any

from renom_like import _parts
from renom_like._parts import FUNCTIONS
from renom_like.core._node import Variable
from renom_like.errors import FileFormatError
from renom_like.layers._base import Layer
from renom_like.layers._holders import found_in


def refuse_hidden_weights(layers: Sequence[tuple[str, Layer]]) -> None:
    """Raise if a function among the attributes of these layers holds weights that none has."""
    saved = {id(each) for _, layer in layers for each in layer._own_parameters().values()}
    tree = {id(layer) for _, layer in layers}
    for path, layer in layers:
        for name, function in layer._attributes_of(FUNCTIONS):
            for _, held in found_in(name, _parts.bound_to(function), (Layer, Variable)):
                # A model around these layers is not theirs to save.
                if isinstance(held, Layer) and any(id(m) in tree for m in held.iter_models()):
                    continue
                weights = held._parameters() if isinstance(held, Layer) else [held]
                if any(id(weight) not in saved for weight in weights):
                    raise ValueError(
                        f"Cannot save {path}.{name}: that function holds a {type(held).__name__} "
                        "whose weights would be lost. Make it an attribute of the model as well."
                    )


def code_name(function: Any) -> str | None:
    """Tells a function from the others that a constructor might pick, wherever its lines are."""
    if isinstance(function, types.MethodType):
        return getattr(function, "__name__", None)
    return _checksum(function.__code__) if isinstance(function, types.FunctionType) else None


def _checksum(code: types.CodeType) -> str:
    def shown(value: Any) -> Any:
        if isinstance(value, frozenset):
            return sorted(map(repr, value))
        return _checksum(value) if isinstance(value, types.CodeType) else value

    parts = code.co_name, code.co_names, code.co_freevars, [*map(shown, code.co_consts)]
    return f"{zlib.crc32(code.co_code + repr(parts).encode()):08x}"


def with_code(found: Any, name: str, saved: Container[str], owner: Any, path: str) -> Any:
    """The function that was saved, where the constructor has picked `found` this time.

    If its module has that code no more, it has been edited, and `found` takes its place. The
    variables in `saved` are left for the caller to set.
    """
    if isinstance(found, types.FunctionType):
        others = _codes_near(found, type(owner))
        code, defaults = next((pair for pair in others if _checksum(pair[0]) == name), (None, None))
        if code is None:
            return found
        cells = dict(zip(found.__code__.co_freevars, found.__closure__ or (), strict=True))
        cells |= {each: types.CellType() for each in code.co_freevars if each in saved}
        if "self" in code.co_freevars:
            cells.setdefault("self", types.CellType(owner))
        if cells.keys() >= set(code.co_freevars):
            closure = tuple(cells[each] for each in code.co_freevars)
            return types.FunctionType(code, found.__globals__, None, defaults, closure)
    elif isinstance(found, types.MethodType) and not hasattr(found.__self__, name):
        return found
    raise FileFormatError(
        f"The constructor has picked another function as {path} than the saved model had. Make "
        "the choice an argument of the constructor."
    )


def _codes_near(function: Any, kind: type) -> Iterator[tuple[types.CodeType, Any]]:
    """The lambdas and inner functions of its module, with their defaults where those are known."""
    module = {k: v for k, v in function.__globals__.items() if not k.startswith("__")}
    classes = [*kind.__mro__, *(each for each in module.values() if isinstance(each, type))]
    spaces = [module, *(dict(vars(c)) for c in classes if c.__module__ == function.__module__)]
    held = (each for space in spaces for _, each in _parts.held_in(space))
    held = (
        each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in held
    )
    functions = [inspect.unwrap(each) for each in held if isinstance(each, types.FunctionType)]
    waiting = [
        (each.__code__, each.__defaults__)
        for each in functions
        if getattr(each, "__globals__", None) is function.__globals__
    ]
    while waiting:
        code, defaults = waiting.pop()
        waiting += ((each, None) for each in code.co_consts if isinstance(each, types.CodeType))
        if "<" in code.co_qualname and code.co_flags & inspect.CO_OPTIMIZED:
            yield code, defaults
