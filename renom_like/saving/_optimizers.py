"""The state of the optimisers that a model's layers hold."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from renom_like._parts import renumbered
from renom_like._registry import is_ours
from renom_like.core._node import Variable
from renom_like.errors import FileFormatError
from renom_like.layers._base import Layer
from renom_like.layers._holders import Indirect, found_in
from renom_like.optimizer._base import Optimizer
from renom_like.saving._attributes import OPTIMIZERS_OWN, holds_arrays, is_plain, is_settable
from renom_like.saving._records import with_losses


def optimizers_of(model: Layer) -> dict[str, Optimizer]:
    """`model.optimizer`, any others that a `train_step` works with, and those inside them."""
    return dict(_held_by(model.get_models("root"), ()))


def _held_by(
    owners: Iterable[tuple[str, Any]], around: tuple[Any, ...]
) -> Iterator[tuple[str, Optimizer]]:
    for path, owner in owners:
        for name, value in vars(owner).items():
            for place, each in found_in(name, value, Optimizer):
                if not any(each is outer for outer in around):
                    is_direct = not (around or Indirect in (type(path), type(place)))
                    full = f"{path}.{place}".removeprefix("root.")
                    yield full if is_direct else Indirect(full), each
                    if not is_ours(type(each)):
                        yield from _held_by([(full, each)], (*around, each))


def states_of(model: Layer) -> dict[str, Any]:
    """Each optimiser's settings, and its state beside the Variable that it belongs to."""
    by_id: dict[int, Any] = {
        id(each): each
        for _, layer in with_losses(model)
        for each in layer._own_parameters().values()
    }
    variables = list(by_id.values())
    states = {}
    for place, optimizer in optimizers_of(model).items():
        settings, slots = optimizer._export(variables)
        states[place] = {
            "kind": type(optimizer).__name__,
            "settings": settings,
            "slots": [pair for pair in zip(variables, slots, strict=True) if pair[1]],
            "accumulated": [pair for pair in optimizer._accumulated if id(pair[0]) in by_id],
            **_users_state(place, optimizer, by_id),
        }
        if optimizer._loss_scale is not None:
            states[place]["loss_scale"] = optimizer._loss_scale
    return states


def _users_state(place: str, optimizer: Optimizer, by_id: dict[int, Any]) -> dict[str, Any]:
    """A user's optimiser keeps its state in attributes, mostly in dicts by a Variable's id."""
    attributes = {}
    for name, value in () if is_ours(type(optimizer)) else vars(optimizer).items():
        if name in OPTIMIZERS_OWN or isinstance(value, int | float | np.number):
            continue
        if is_plain(value) and is_settable(optimizer, name):
            attributes[name] = value
        elif holds_arrays(value):
            raise ValueError(
                f"Cannot save the arrays that {place} ({type(optimizer).__name__}) keeps in {name}."
                " Keep them in lists, dicts and SimpleNamespaces, with numbers and text alone."
            )
    ids = [(each, key) for key, each in by_id.items()] if attributes else []
    return {"attributes": attributes, "tables": {}, "ids": ids}


def restore(model: Layer, states: dict[str, Any], placed: dict[int, Any]) -> None:
    """`placed` gives the model's Variable for each of the file's, by id. All or none changes."""
    optimizers = optimizers_of(model)
    if not any("ids" in each for each in states.values()):  # version 1 has the direct ones alone
        optimizers = {k: v for k, v in optimizers.items() if not isinstance(k, Indirect)}
    own = {place: type(each).__name__ for place, each in optimizers.items()}
    saved = {place: state["kind"] for place, state in states.items()}
    if own.keys() != saved.keys() or any(
        own[place] != saved[place] and is_ours(type(optimizers[place])) for place in own
    ):
        raise FileFormatError(f"It has the optimisers {saved}, but the model has {own}.")
    before = [(each, dict(vars(each))) for each in optimizers.values()]
    try:
        for place, optimizer in optimizers.items():
            _restore(optimizer, states[place], placed)
    except BaseException:
        for optimizer, attributes in before:
            vars(optimizer).clear()
            vars(optimizer).update(attributes)
        raise


def _restore(optimizer: Optimizer, state: dict[str, Any], placed: dict[int, Any]) -> None:
    for name in (*state["attributes"], *state["tables"]):
        if name in OPTIMIZERS_OWN or not is_settable(optimizer, name):
            raise FileFormatError(f"It sets an optimiser's {name}, which is no plain attribute.")
    scale = state.get("loss_scale")
    if scale is not None and not (
        isinstance(scale, Variable) and (scale.shape, scale.dtype) == ((2,), np.float32)
    ):
        raise FileFormatError("An optimiser's loss scale is not two float32 numbers.")
    # The model's weights are written last, so the file's stand in for them: they have the type.
    stand_ins = [variable for variable, _ in state["slots"]]
    optimizer._restore(stand_ins, state["settings"], [slots for _, slots in state["slots"]])
    for variable in stand_ins:
        optimizer._set_state(placed[id(variable)], optimizer._state_of(variable))
    optimizer._accumulated = [(placed[id(v)], total) for v, total in state["accumulated"]]
    vars(optimizer).pop("_loss_scale", None)
    ids = {key: id(placed[id(variable)]) for variable, key in state.get("ids", ())}
    attributes = renumbered(state["attributes"], ids, placed)
    vars(optimizer).update(attributes, **{} if scale is None else {"_loss_scale": scale})
    for name, pairs in state["tables"].items():  # in version 1
        present = vars(optimizer).get(name)  # it may be a defaultdict
        table = vars(optimizer)[name] = copy.copy(present if isinstance(present, dict) else {})
        table.update((id(placed[id(variable)]), value) for variable, value in pairs)
