"""Keras's identifiers, and the errors for its names and arguments that are not supported."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

import numpy as np

from renom_like import _dtypes, config
from renom_like._registry import is_ours
from renom_like.core._node import Node

_T = TypeVar("_T", bound=type)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _unsupported(name: str) -> str:
    return f"{name} is not supported by renom_like.keras. docs/keras.md lists what is."


def unknown_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`."""

    def missing(name: str) -> Any:
        raise AttributeError(_unsupported(f"{module.removeprefix('renom_like.')}.{name}"))

    return missing


def lacking(names: str, hooks: str = "") -> Callable[[_T], _T]:
    """A class decorator: to read one of these members of Keras's says that it is not supported.

    `hooks` are such methods that Keras calls, and that subclasses override: see `refuse_hooks`.
    """

    def decorate(kind: _T) -> _T:
        setattr(kind, "_hooks", (*getattr(kind, "_hooks", ()), *hooks.split()))  # noqa: B010
        for name in f"{names} {hooks}".split():
            setattr(kind, name, _Lacking(name))
        return kind

    return decorate


def refuse_hooks(kind: Any, caller: str) -> None:
    """Raise if the class overrides a method that Keras's `caller` would call, and ours does not."""
    for name in kind._hooks if is_ours(getattr(kind, caller)) else ():
        if hasattr(kind, name):
            raise NotImplementedError(
                f"{kind.__name__} defines {name}, which renom_like.keras would never call: to "
                f"override it is not supported. Override {caller} instead."
            )


class _Lacking:
    """A subclass or an instance may still have a member of that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(_unsupported(f"{owner.__name__}.{self._name}"))


def only_defaults(owner: Any, **arguments: tuple[Any, Any]) -> None:
    """Refuse each argument, given as (value, default), that is not at its default."""
    for name, (value, default) in arguments.items():
        if value is not default and not (np.isscalar(value) and value == default):
            owner = owner if isinstance(owner, str) else type(owner).__name__
            raise NotImplementedError(
                f"{owner}: {name}={value!r} is not supported by renom_like.keras, only {default!r}."
            )


def only_float32(owner: Any, dtype: Any) -> None:
    """Losses and metrics follow the outputs' type, and are in float32 at least."""
    if dtype is not None and as_dtype(dtype) != _dtypes.FLOAT32:
        only_defaults(owner, dtype=(dtype, None))


def as_dtype(dtype: Any) -> np.dtype:
    """The type that a name of Keras's stands for. None is the default float."""
    if dtype is None or dtype is float or (isinstance(dtype, str) and dtype == "float"):
        return np.dtype(config.precision)
    return _dtypes.supported(dtype)


def found(kind: str, identifier: Any, known: Mapping[str, Any]) -> Any:
    """The function or the object that a name, a class or a dict of Keras's stands for.

    A name is matched exactly if it can be, and else whatever its case and underscores are.
    """
    settings = {}
    if isinstance(identifier, Mapping):
        if "class_name" not in identifier:
            raise ValueError(f'A dict for a {kind} has "class_name" and "config": {identifier!r}.')
        identifier, settings = identifier["class_name"], identifier.get("config", {})
    if isinstance(identifier, str):
        loose = (name for name in known if _bare(name) == _bare(identifier))
        name = identifier if identifier in known else next(loose, None)
        if name is None:
            names = ", ".join(sorted({_bare(each): each for each in known}.values()))
            raise ValueError(
                f"The {kind} {identifier!r} is not supported by renom_like.keras. Use one of "
                f"{names}."
            )
        identifier = known[name]
    if isinstance(identifier, type) and not issubclass(identifier, Node):  # an op is a function
        return identifier(**settings)
    if not callable(identifier):
        raise ValueError(f"{identifier!r} is no {kind}: give a name, an object or a function.")
    return identifier


def described(given: Any) -> Any:
    """What `found` makes an equal object from. A user's class stands in the place of its name."""
    if not isinstance(given, Configured):
        return given
    kind = type(given)
    return {"class_name": kind.__name__ if is_ours(kind) else kind, "config": given.get_config()}


def _bare(name: str) -> str:
    return name.lower().replace("_", "")


def exported(names: Mapping[str, Any], *but: str) -> dict[str, Any]:
    """What a module exports, by name, from its `globals()`."""
    but += "get", "serialize", "deserialize"
    return {name: names[name] for name in names["__all__"] if name not in but}


class Configured:
    """Gives a `Configurable` Keras's `get_config` and `from_config`."""

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments by name, with defaults, or their attributes' new values."""
        origin = vars(self)["_origin"]
        bound = inspect.signature(type(self).__init__).bind(self, *origin.args, **origin.kwargs)
        bound.apply_defaults()
        settings: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            parameter = bound.signature.parameters[name]
            if parameter.kind == parameter.VAR_KEYWORD:
                settings |= value
            elif parameter.kind != parameter.VAR_POSITIONAL:
                settings[name] = value
        for key, value in vars(self).items():
            name, before = key.removeprefix("_"), origin.attributes.get(key)
            is_list = isinstance(value, list | tuple | dict)
            if value is before or (is_list and repr(value) == repr(before)):
                continue
            is_property = getattr(getattr(type(self), name, None), "fset", None)
            if (name in settings and name == key) or (is_ours(type(self)) and is_property):
                settings[name] = getattr(self, name)
        if settings.get("name", "") is None:
            settings["name"] = getattr(self, "name", None)
        return settings

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Any:
        return cls(**config)
