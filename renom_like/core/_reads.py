"""Reads of a recorded Node that may be for logging, or may cut a gradient by accident.

Python gives no way to tell `float(node)` from `math.exp(node)`. So such a read is allowed and
noted, and the next backward pass raises if it shows that a gradient was lost.
"""

from __future__ import annotations

import threading
import traceback
import weakref
from typing import Any, NamedTuple

import numpy as np

from renom_like import core
from renom_like._mode import catch_up, mode
from renom_like.core._trace import READS

_ADVICE = (
    "To keep the gradient, use ops, such as those of rm and keras.ops. To do without it, use "
    "node.as_ndarray() or rm.stop_gradient(node)."
)
FED_BACK = (
    "This result depends on an ndarray that was made from a model's recorded result, as by "
    f"np.asarray, so the gradient would be lost. {_ADVICE}"
)


class _Number(NamedTuple):
    """A read of a number: the Variable that it came from, the model that read it, and the ops
    that took the Variable on the way. All are weak references."""

    variable: weakref.ref[Any]
    model: weakref.ref[Any]
    users: list[weakref.ref[Any]]


class _Noted(threading.local):
    def __init__(self) -> None:
        self.numbers: dict[int, _Number] = {}
        # `mode.trainings` at the latest of those reads.
        self.training = 0
        # The arrays that own the memory of results that were read since the latest pass, by id.
        self.arrays: weakref.WeakValueDictionary[int, np.ndarray] | None = None


noted = _Noted()


def note_number(node: Any) -> None:
    """A Node of a training step has become a Python number. That counts within a `forward`."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "forward")
    callers = [frame.f_locals.get("self") for frame in frames]
    models = [each for each in callers if hasattr(type(each), "_parameters")]
    if not models:
        return
    uses: list[tuple[Any, Any]] = [
        (each, op) for op in core._backward.graph_of(node) for each in op._operands
    ]
    for each, op in uses or [(node, None)]:
        if isinstance(each, core.Variable) and each._is_live and not each._learns_though_read:
            catch_up(READS)  # only an eager pass is checked
            noted.training = mode.trainings
            new = _Number(weakref.ref(each), weakref.ref(models[-1]), [])
            known = noted.numbers.get(id(each), new)
            users = [user for user in known.users if user() is not None]
            users += [] if op is None else [weakref.ref(op)]
            noted.numbers[id(each)] = new._replace(users=users)


def note_array(values: np.ndarray, is_copy: bool) -> None:
    """A model's result has become an ndarray before its `grad`. A copy is often made a target."""
    if noted.arrays is None:
        noted.arrays = weakref.WeakValueDictionary()
    if not is_copy:
        noted.arrays[id(_owner(values))] = _owner(values)


def is_fed_back(array: np.ndarray) -> bool:
    """Whether it is such an ndarray, or a view of one."""
    return noted.arrays is not None and id(_owner(array)) in noted.arrays


def _owner(array: np.ndarray) -> np.ndarray:
    return array.base if isinstance(array.base, np.ndarray) else array


def check(reached: dict[int, Any]) -> None:
    """After a pass that has `reached` these Variables, by id: raise if one of the same model was
    used only for a number. Through an op that is still held, a later pass may yet reach it."""
    lost, parameters = None, {}
    for key, (variable, model, users) in list(noted.numbers.items()):
        each, owner = variable(), model()
        if key in reached and each is not None:
            each._learns_though_read = True
        elif each is not None and owner is not None:
            if id(owner) not in parameters:
                parameters[id(owner)] = set(map(id, owner._parameters()))
            is_same_step = not reached and noted.training == mode.trainings
            if not is_same_step and parameters[id(owner)].isdisjoint(reached):
                continue
            if each._is_updated and all(user() is None for user in users):
                lost = each, owner
        del noted.numbers[key]
    if lost:
        raise TypeError(
            f"A Variable of shape {lost[0].shape} in {type(lost[1]).__name__} gets no gradient, "
            "since all that comes of it was made a Python number, as by float(), item(), a "
            f"function of math, or array[i] = node. {_ADVICE}"
        )
