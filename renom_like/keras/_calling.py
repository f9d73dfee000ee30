"""What a layer's `call` is given beside its caller's arguments: `training`, and masks."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from renom_like.keras._masks import masks_of


class _Context(threading.local):
    """What the calls around the present one have settled."""

    is_inside = False
    training: Any = None
    # Inside a TimeDistributed, how many rows each sample of the batch has become.
    steps: int | None = None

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

    @contextlib.contextmanager
    def folding(self, steps: int) -> Iterator[None]:
        before = self.steps
        try:
            self.steps = steps * (before or 1)
            yield
        finally:
            self.steps = before


context = _Context()


@contextlib.contextmanager
def following(training: Any, layers: Iterable[Any]) -> Iterator[None]:
    """A block in which layers that have `inference`, and no `training`, follow the latter."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            if layer.inference == bool(training):
                stack.enter_context(layer._setting("inference", not training))
        yield


class Signature(NamedTuple):
    """The names of a method's parameters after `self`, their defaults, and if it takes others."""

    names: tuple[str, ...]
    defaults: dict[str, Any]
    takes_any: bool
    positional: tuple[str, ...]

    def by_name(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.positional, args, strict=False)) | kwargs

    def supplied(self, args: Any, kwargs: dict[str, Any], training: Any, mask: Any) -> Any:
        """The arguments and keywords with those two, and with such masks as `query_mask`."""
        given, values = self.by_name(args, kwargs), {"training": training, "mask": mask}
        for name in self.names:
            if name.endswith("_mask") and given.get(name) is None:
                values[name] = masks_of(given.get(name.removesuffix("_mask")))
        args, kwargs = list(args), dict(kwargs)
        for name, value in values.items():
            if name in self.positional[: len(args)]:
                args[self.names.index(name)] = value
            elif name in self.names and value is not None:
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
    return Signature(tuple(p.name for p in named), defaults, takes_any, positional)


def first_of(args: Any, kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)
