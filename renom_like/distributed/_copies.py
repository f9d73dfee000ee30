"""Making replicas of a model, whatever its constructor takes."""

from __future__ import annotations

import copy
import io
import threading
import types
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from renom_like import _changes
from renom_like._functions import blank_function, fill_function
from renom_like._parts import bound_to
from renom_like.core._node import Node
from renom_like.cuda._switches import current_device, use_device
from renom_like.layers._base import Layer
from renom_like.layers._holders import found_in
from renom_like.layers._replicas import copy_on
from renom_like.saving._attributes import SWITCHES
from renom_like.saving._sizing import is_unbuilt

L = TypeVar("L", bound=Layer)

_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


def has_unbuilt_layers(model: Layer) -> bool:
    return any(map(is_unbuilt, model.iter_models()))


def statistics_of(model: Layer) -> list[Node]:
    """The running statistics of all its layers."""
    return [node for layer in model.iter_models() for node in layer._statistics()]


def replica_of(model: L, device_id: int, shared: Iterable[Any] = ()) -> L:
    """A deep copy whose weights are on that GPU. The `shared` objects are not copied."""
    with use_device(device_id):
        weights = model._parameters(with_statistics=True)
        made: dict[int, Any] = {id(each): copy_on(each, current_device()) for each in weights}
        shared = [*shared, *(vars(layer).get("_origin") for layer in model.iter_models())]
        shared += _attributes(model, (types.ModuleType, io.IOBase))
        made |= {id(each): each for each in shared}
        # A replica may hold its lock while it waits for the others, so each needs its own.
        made |= {id(each): _LOCKS[type(each)]() for each in _attributes(model, tuple(_LOCKS))}
        try:
            return _copied_with_closures(model, made)
        except Exception as error:
            error.add_note("Each GPU needs a copy of the model, which copy.deepcopy must make.")
            raise


def _attributes(model: Layer, kinds: Any) -> list[Any]:
    return [each for layer in model.iter_models() for _, each in layer._attributes_of(kinds)]


def _copied_with_closures(model: L, made: dict[int, Any]) -> L:
    """`deepcopy` shares functions. Here, one that holds parts of the model gets the replica's."""
    own = {id(each) for each in [*model.iter_models(), *model._parameters(with_statistics=True)]}

    def holds_parts(value: Any) -> bool:
        return any(id(each) in own for _, each in found_in("", value, (Layer, Node)))

    def replicated(value: Any, name: str = "") -> Any:
        if name == "__defaults__":
            return tuple(map(replicated, value))
        if name == "__kwdefaults__":
            return {key: replicated(each) for key, each in value.items()}
        return copy.deepcopy(value, made) if holds_parts(value) else value

    bound = {
        function: {name: each for name, each in bound_to(function).items() if holds_parts(each)}
        for function in _attributes(model, types.FunctionType)
    }
    bound = {function: values for function, values in bound.items() if values}
    made |= {id(function): blank_function(function, values) for function, values in bound.items()}
    replica = copy.deepcopy(model, made)
    for function, values in bound.items():
        fill_function(made[id(function)], {name: replicated(v, name) for name, v in values.items()})
    return replica


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, int | float | str | np.generic)


def mirror(source: Any, replica: Any) -> None:
    """Give a replica's layer or optimiser the numbers and flags that the original has now.

    What the original has dropped, such as recurrent state, is dropped too.
    """
    given, own = vars(source), vars(replica)
    if isinstance(source, Layer):  # a replica's thread is in none of this thread's blocks
        given = given | {name: getattr(source, name) for name in SWITCHES}
    for name in own.keys() - given.keys() - {"_device_id", "_params", "_measured", "_prepared"}:
        delattr(replica, name)
    for name, value in given.items():
        is_new = is_scalar(value) and (
            type(own.get(name, own)) is not type(value) or own[name] != value
        )
        if is_new and name not in ("_device_id", "_measured"):
            if hasattr(getattr(type(replica), name, None), "__set__"):
                own[name] = value  # it has been through the setter
                _changes.note_edit(replica)
            else:
                setattr(replica, name, value)
