"""Keeps the graphs of calls outside `train()` from growing without end.

A Variable that belongs to no layer is always live, so such calls are recorded. A recurrent state,
or an output that is fed back, would chain each call's graph to the next. The chain is cut, unless
an input leads to a Variable of somebody else's, whose gradient may be wanted.
"""

from __future__ import annotations

import functools
import itertools
import traceback
from collections.abc import Callable
from typing import Any

from renom_like._mode import mode
from renom_like.core._node import Node, Variable, sequence
from renom_like.core._protocol import _nodes_in

_OUTSIDE_TRAIN = (
    "This result depends on an earlier call of the model, whose graph was not kept, since it ran "
    "outside train(). Make the calls within `with model.train():`, or wrap what the earlier one "
    "gave in rm.stop_gradient."
)
# Marks a Node whose graph leads to a Variable from outside the model that computed it.
_FOREIGN = 0


def call_outermost(model: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a model that no other layer is calling, outside a step of `fit` and its like."""
    start = next(sequence)
    with mode.within(model):
        output = function(*args, **kwargs)
        is_inference = not mode.is_training and hasattr(model, "iter_models")
    if is_inference and next(sequence) > start + 1:
        _cut_earlier_calls(model, (args, kwargs), output, start)
    return output


def call_as_sample(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call that is recorded, but whose results NumPy may read, as for Monte Carlo dropout."""
    start = next(sequence)
    output = function(*args, **kwargs)
    found = _nodes_in(output)
    for node in found:
        if node._recorded > start and not node._is_sample:
            node._is_sample = True
            found += _nodes_in(node._operands)
    return output


def _cut_earlier_calls(model: Any, given: Any, output: Any, start: int) -> None:
    """The Nodes of this call are those that were recorded after `start`."""
    kept = [node for layer in model.iter_models() for _, node in layer._attributes_of(Node)]
    found = [node for node in _nodes_in(output, kept) if node._recorded > start]
    seen, variables = set(map(id, found)), []
    earlier, has_attribute, is_foreign = [], False, False
    inputs = set(map(id, _nodes_in(given)))
    for node in found:
        for each in node._operands:
            if not isinstance(each, Node) or id(each) in seen:
                continue
            seen.add(id(each))
            if isinstance(each, Variable):
                if each._is_live and each._layer is not None:
                    return  # a part of the model is in training
                has_attribute |= each._is_live
                is_input = id(each) in inputs or node._recorded < start
                variables += [each] if each._is_trained and is_input else []
            elif each._recorded:
                caller = each._called_by
                has_attribute |= caller is not None
                is_foreign |= caller == _FOREIGN
                if caller == id(model):
                    earlier.append(each)
                elif caller is None:
                    found.append(each)
    if not has_attribute:
        return
    is_foreign = is_foreign or not _are_held(variables, model)
    for node in found:
        if node._recorded > start:
            node._called_by = _FOREIGN if is_foreign else id(model)
    for node in () if is_foreign else earlier:
        number = node._recorded
        node._erase()
        node._recorded = number
        vars(node)["_send_gradients"] = functools.partial(_refuse, mode.trainings)


def _are_held(variables: list[Variable], model: Any) -> bool:
    """Whether all belong to the model, or to one whose method, such as `forward`, calls it."""
    methods = (
        frame for frame, _ in traceback.walk_stack(None) if "self" in frame.f_code.co_varnames
    )
    strangers = set(map(id, variables))
    for holder in itertools.chain([model], (frame.f_locals.get("self") for frame in methods)):
        if holder is not None and hasattr(type(holder), "iter_models"):
            strangers -= set(map(id, holder._parameters()))
        if not strangers:
            return True
    return False


def _refuse(trainings: int, *arguments: Any) -> None:
    """The backward step of a Node whose graph was cut. It raises, unless a training step has begun
    since: for that one the earlier calls are constants, as in a model with no such Variable."""
    if trainings == mode.trainings:
        raise RuntimeError(_OUTSIDE_TRAIN)
