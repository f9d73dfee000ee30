"""A functional model as plain data, which saved files hold and which can be run."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from renom_like.core._protocol import _users_stack_level
from renom_like.keras import _trees
from renom_like.keras._symbolic import FUNCTIONS, KerasTensor, SymbolicCall, tensors_in

# {_VALUE: n} stands for the nth tensor, counting the inputs and then each step's results.
_VALUE = "$"


class Graph(TypedDict):
    """A step is [a position in `layers` or a name in FUNCTIONS, arguments, keywords].

    The number of its results follows, except in older files.
    """

    layers: list[Any]
    # For each input, the position of its InputLayer.
    input_layers: list[int]
    inputs: Any
    steps: list[list[Any]]
    outputs: Any
    # For each output, the position of the layer or the name of the function that gives it.
    output_makers: list[int | str]


def is_graph(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == Graph.__annotations__.keys()


def calls_between(inputs: list[KerasTensor], outputs: Any) -> list[SymbolicCall]:
    """The calls that lead from the inputs to the outputs, as a search backwards meets them."""
    found: dict[SymbolicCall, None] = {}
    given, waiting = set(inputs), tensors_in(outputs)[::-1]
    while waiting:
        tensor = waiting.pop()
        if tensor not in given and not (hasattr(tensor, "_call") and tensor._call.inputs):
            raise ValueError(
                f"The outputs depend on {tensor}, which is not among the inputs: {inputs}."
            )
        if tensor._call not in found:
            found[tensor._call] = None
            waiting += [] if tensor in given else tensor._call.inputs[::-1]
    return list(found)


def _in_layer_order(calls: list[SymbolicCall]) -> list[Any]:
    """Keras's order, on which that of the weights depends: farthest from the outputs first."""
    depths = dict.fromkeys(calls, 0)
    layers = {call.target: 0 for call in calls if not isinstance(call.target, str)}
    for call in sorted(calls, key=lambda call: -call.serial):
        if call.target in layers:
            depths[call] = layers[call.target] = max(depths[call], layers[call.target])
        for maker in (each._call for each in call.inputs):
            if maker in depths:
                depths[maker] = max(depths[maker], depths[call] + 1)
    return sorted(layers, key=lambda layer: -layers[layer])


def graph_of(inputs: Any, outputs: Any) -> Graph:
    """Each of the inputs is an InputLayer's."""
    given = tensors_in(inputs)
    calls = calls_between(given, outputs)
    layers = _in_layer_order(calls)
    layers = [each._call.target for each in given if each._call not in calls] + layers
    positions = {layer: position for position, layer in enumerate(layers)}
    numbers = {tensor: number for number, tensor in enumerate(given)}

    def numbered(tree: Any) -> Any:
        return _trees.mapped(lambda tensor: {_VALUE: numbers[tensor]}, tree, KerasTensor)

    steps = []
    for call in sorted(calls, key=lambda call: call.serial):
        if call.inputs:
            target = positions.get(call.target, call.target)
            results = tensors_in(call.output)
            steps.append([target, numbered(call.args), numbered(call.kwargs), len(results)])
            for tensor in results:
                numbers[tensor] = len(numbers)
    return Graph(
        layers=layers,
        input_layers=[positions[each._call.target] for each in given],
        inputs=numbered(inputs),
        steps=steps,
        outputs=numbered(outputs),
        output_makers=[positions.get(t._call.target, t._call.target) for t in tensors_in(outputs)],
    )


def is_flat(structure: Any) -> bool:
    """Whether a graph's inputs are one tensor or a list, and not a dict."""
    return not isinstance(structure, dict) or isinstance(structure.get(_VALUE), int)


def picked(given: Mapping[Any, Any], keys: list[Any]) -> list[Any]:
    if missing := [key for key in keys if key not in given]:
        raise ValueError(f"The inputs have the keys {list(given)}, but lack {missing}.")
    return [given[key] for key in keys]


def matched(structure: Any, given: Any, is_checked: bool) -> Any:
    """`given`, with a list for each dict of a graph's inputs. Further keys are left out."""
    if not is_flat(structure):
        keys = sorted(structure, key=str)
        if isinstance(given, Mapping):
            given = picked(given, keys)
        elif is_checked and len(keys) > 1 and isinstance(given, list | tuple):
            problem = (
                "The structure of `inputs` doesn't match the expected structure. The model takes "
                f"a dict with the keys {list(structure)}, but was given a {type(given).__name__}."
            )
            if keys != list(structure):
                raise ValueError(problem)
            warnings.warn(f"{problem} It is read in that order.", stacklevel=_users_stack_level())
        structure = [structure[key] for key in keys]
    are_lists = isinstance(structure, list | tuple) and isinstance(given, list | tuple)
    if are_lists and len(structure) == len(given):
        return [matched(*pair, is_checked) for pair in zip(structure, given, strict=True)]
    return given


def output_names(graph: Graph) -> list[str]:
    """Their makers' names, of which any repeat gets a number."""
    names: list[str] = []
    for maker in graph["output_makers"]:
        name = maker.rpartition(".")[2] if isinstance(maker, str) else graph["layers"][maker].name
        names.append(f"{name}_{len(names)}" if name in names else name)
    return names


def filled(tree: Any, value_of: Callable[[int], Any]) -> Any:
    """Part of a graph, with the values in the places of their numbers."""
    if isinstance(tree, dict):
        if isinstance(tree.get(_VALUE), int):
            return value_of(tree[_VALUE])
        return {key: filled(each, value_of) for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return _trees.like(tree, [filled(each, value_of) for each in tree])
    return tree


def last_uses(graph: Graph) -> list[list[int]]:
    """For each step, the values that nothing needs after it."""
    last: dict[int, int] = {}
    for at, step in enumerate([*graph["steps"], graph["outputs"]]):
        filled(step, lambda number: last.update({number: at}))  # noqa: B023
    freed: list[list[int]] = [[] for _ in range(len(graph["steps"]) + 1)]
    for number, at in last.items():
        freed[at].append(number)
    return freed[:-1]


def run(graph: Graph, freed: list[list[int]], inputs: list[Any], kinds: Any, call: Any) -> Any:
    """The outputs. `call(target, args, kwargs)` does a step, whose results are of these kinds."""
    values = list(inputs)
    for (target, args, kwargs, *count), unneeded in zip(graph["steps"], freed, strict=True):
        target = target if isinstance(target, str) else graph["layers"][target]
        args, kwargs = filled((args, kwargs), values.__getitem__)
        results = _trees.leaves(call(target, args, kwargs), kinds)
        if count and len(results) != count[0]:
            raise ValueError(
                f"{getattr(target, 'name', target)} gives {len(results)} tensors, but gave "
                f"{count[0]} when the model was made. In a functional model that cannot change."
            )
        values += results
        del results  # so that each is freed after its last use
        for number in unneeded:
            values[number] = None
    return filled(graph["outputs"], values.__getitem__)


def function_of(target: Any) -> Any:
    return FUNCTIONS[target] if isinstance(target, str) else target
