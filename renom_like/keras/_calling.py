"""What a layer's `call` is given beside its caller's arguments: `training`, and masks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from renom_like._mode import PerThread, mode
from renom_like.keras._masks import masks_of


class _Context(PerThread):
    """What the calls around the present one have settled."""

    is_inside = False
    training: Any = None
    # Inside a TimeDistributed, how many rows each sample of the batch has become.
    steps: int | None = None
    # Inside a `compute_output_shape` of the user's, which may call the base's.
    states_shapes = False
    # Whether the latest `Model.compute_loss` added any `losses`.
    has_penalties = False

    def __init__(self) -> None:
        # What each layer's `add_loss` was given in this thread's latest call.
        self.losses: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()

    @contextlib.contextmanager
    def entered(self, training: Any) -> Iterator[None]:
        before = self.is_inside, self.training
        try:
            self.is_inside, self.training = True, training
            yield
        finally:
            self.is_inside, self.training = before


context = _Context()


@contextlib.contextmanager
def following(training: Any, layers: Iterable[Any]) -> Iterator[None]:
    """A block in which layers that have `inference`, and no `training`, follow the latter."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            # A traced step has switched them all, and is spared another walk.
            if not mode.trace or layer.inference == bool(training):
                stack.enter_context(layer._setting("inference", not training))
        yield


class Signature(NamedTuple):
    """The names of a method's parameters after `self`, their defaults, and if it takes others."""

    names: tuple[str, ...]
    defaults: dict[str, Any]
    takes_any: bool
    positional: tuple[str, ...]
    # Whether it takes an argument by position.
    takes_one: bool

    def by_name(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.positional, args, strict=False)) | kwargs

    def first(self, args: Any, kwargs: dict[str, Any]) -> Any:
        """The argument for the first parameter."""
        if args:
            return args[0]
        name = next((each for each in (*self.names, *kwargs) if each in kwargs), None)
        return None if name is None else kwargs[name]

    def supplied(self, args: Any, kwargs: dict[str, Any], training: Any, mask: Any) -> Any:
        """The arguments and keywords with those two, and with such masks as `query_mask`."""
        given, values = self.by_name(args, kwargs), {"training": training, "mask": mask}
        for name in self.names:
            if name.endswith("_mask") and given.get(name) is None:
                values[name] = masks_of(given.get(name.removesuffix("_mask")))
        args, kwargs = list(args), dict(kwargs)
        for name, value in values.items():
            if value is not None and name in self.positional[: len(args)]:
                args[self.names.index(name)] = value
            elif value is not None and name in self.names:
                kwargs[name] = value
        if "training" not in self.names and not self.takes_any:
            kwargs.pop("training", None)  # it reaches the inner layers all the same
        return args, kwargs


@functools.lru_cache(maxsize=1024)
def signature_of(method: Callable[..., Any]) -> Signature:
    _, *parameters = inspect.signature(method).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    defaults = {p.name: p.default for p in named if p.default is not p.empty}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    positional = tuple(p.name for p in named if p.kind != p.KEYWORD_ONLY)
    takes_one = bool(positional) or any(p.kind == p.VAR_POSITIONAL for p in parameters)
    return Signature(tuple(p.name for p in named), defaults, takes_any, positional, takes_one)
