"""Objects that remember how they were made, so that a saved file can make them again."""

import functools
import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

from renom_like import _functions, _parts
from renom_like._foreign import Contents

# The library's own classes, by the names that saved files call them. A name is never reused.
BUILT_IN: dict[str, type] = {}


@dataclass
class Origin:
    """A constructor's arguments, and the attributes as the constructor left them."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    attributes: dict[str, Any] = field(default_factory=dict)
    # Those of a layer's parameters, as its constructor or its `weight_initiallize` left them.
    shapes: dict[str, Any] = field(default_factory=dict)
    # An object has a lower one than those that its constructor makes.
    serial: int = field(default_factory=itertools.count().__next__)
    # For a user's class: the objects in `attributes` by their paths, which plain objects may
    # since have dropped, and the digests of those that belong to other libraries.
    made: dict[str, Any] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    # The numbers and text that a Keras layer's `build` found, if its constructor may not give them.
    before_build: dict[str, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the objects inside others, since their holder's copy may, as with a lock."""
        made: dict[str, Any] = dict(self.made)
        for path, each in made.items():
            is_kept = isinstance(each, _parts.CODE) or any(map(is_ours, type(each).__mro__))
            made[path] = each if is_kept or "." not in path or path[0] == "(" else None
        return vars(self) | {"made": made}

    def members(self) -> dict[str, Any]:
        """`made`. In a copy, the objects inside others are those that the attributes hold now."""
        if any(each is None for each in self.made.values()):
            held = dict(_parts.held_in(self.attributes))
            self.made = {p: held.get(p) if each is None else each for p, each in self.made.items()}
            self.made = {path: each for path, each in self.made.items() if each is not None}
        return self.made

    def noting(self, owner: Any, attributes: dict[str, Any], before: Any = None) -> "Origin":
        """A copy that also records the `attributes` that a constructor or `build` has just set.

        `before` has the owner's attributes from before its `build`.
        """
        origin = replace(self, attributes=self.attributes | attributes, shapes=shapes_of(owner))
        if before is not None:
            given = self.attributes if is_ours(type(owner)) else {}
            new = {k: v for k, v in before.items() if k not in given or v is not given[k]}
            origin.before_build = {k: v for k, v in new.items() if not any(_parts.held_in({k: v}))}
        if is_ours(type(owner)):
            return origin
        weights = vars(owner).get("_params", {})
        penalties = {name: getattr(each, "regularizer", None) for name, each in weights.items()}
        settings = getattr(attributes.get("_compiled"), "arguments", None)
        held = attributes | {"(regularizers)": penalties}
        made = dict(_parts.held_in(held | {"(compile)": settings}))
        kept = {p for p in self.made if p not in made and p.partition(".")[0] not in attributes}
        digests = {p: Contents(each).digest for p, each in made.items() if is_foreign(each)}
        origin.made = {path: each for path, each in self.made.items() if path in kept} | made
        origin.digests = {p: d for p, d in self.digests.items() if p in kept}
        origin.digests |= {path: each for path, each in digests.items() if each}
        return origin


@dataclass
class UsedUp:
    """Stands for an argument that was an iterator."""

    kind: str


def is_ours(kind: Any) -> bool:
    """Whether a class, a function or an object's class is the library's own."""
    return str(getattr(kind, "__module__", "")).startswith("renom_like.")


def is_foreign(value: Any) -> bool:
    """Whether it is neither the library's, nor a plain object."""
    bases = type(value).__mro__
    return not (_parts.is_plain_object(value) or any(map(is_ours, bases)))


def shapes_of(layer: Any) -> dict[str, Any]:
    return {name: each.shape for name, each in vars(layer).get("_params", {}).items()}


def frozen(value: Any, depth: int = 0) -> Any:
    """Containers are copied, so that later edits show as changes. Their entries are not."""
    if type(value) in (list, tuple) and depth < 8:
        return type(value)(frozen(each, depth + 1) for each in value)
    if type(value) in (dict, OrderedDict) and depth < 8:
        return type(value)((key, frozen(each, depth + 1)) for key, each in value.items())
    return value.copy() if type(value) in (set, deque) else value


def _argument(value: Any, is_users: bool) -> Any:
    """A shallow copy of a constructor's argument, since the script may edit it later."""
    if isinstance(value, Iterator):
        return UsedUp(type(value).__name__)
    if not is_users or not _parts.is_plain_object(value):
        return frozen(value)
    entries = frozen(_parts.entries_of(value))
    copy = _parts.blank(type(value), entries)
    _parts.fill(copy, entries, frozen(_parts.state_of(value)))
    return copy


def _remembering(method: Callable[..., Any], is_constructor: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def remember(self: "Configurable", *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        # The outermost call ends last.
        self._origin.shapes = shapes_of(self)
        if is_constructor:
            kept = {name: value for name, value in vars(self).items() if name != "_origin"}
            origin = Origin(self._origin.args, self._origin.kwargs, serial=self._origin.serial)
            vars(self)["_origin"] = origin.noting(self, frozen(kept))
        return result

    return remember


class Configurable:
    """Keeps its `Origin`, with no help from the constructor."""

    _origin: Origin
    # Sets a family's keys apart, where its names are also those of other classes.
    _KEY_PREFIX = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The optimisers that Keras's strings stand for are the only private classes in files.
        is_public = not cls.__name__.startswith("_") or cls.__name__.startswith("_Keras")
        key = cls._KEY_PREFIX + cls.__name__
        if is_ours(cls) and is_public and BUILT_IN.setdefault(key, cls) is not cls:
            raise TypeError(f"Saved files already know another class as {key}.")
        for name in {"__init__", "weight_initiallize"} & set(vars(cls)):
            setattr(cls, name, _remembering(vars(cls)[name], name == "__init__"))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if (args or kwargs) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments. Make it first, then call it.")
        self = super().__new__(cls)
        kept = functools.partial(_argument, is_users=not is_ours(cls))
        keywords = {name: kept(value) for name, value in kwargs.items()}
        vars(self)["_origin"] = Origin(tuple(map(kept, args)), keywords)
        return self

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return _functions.deep_copy(self, memo)
