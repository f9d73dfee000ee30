"""Copies of functions: the same code around other data."""

import copy
import functools
import types
from typing import Any

from renom_like import _parts


def blank_function(made: Any, names: Any) -> Any:
    """A function with the same code, and cells of its own for these names."""
    if isinstance(made, functools.partial):
        return functools.partial(made.func)
    cells = zip(made.__code__.co_freevars, made.__closure__ or (), strict=True)
    closure = tuple(types.CellType() if name in names else cell for name, cell in cells)
    blank = types.FunctionType(made.__code__, made.__globals__, None, made.__defaults__, closure)
    blank.__kwdefaults__, blank.__name__ = made.__kwdefaults__, made.__name__
    blank.__qualname__ = made.__qualname__
    vars(blank).update(vars(made))
    return blank


def fill_function(made: Any, state: dict[str, Any]) -> None:
    """Give what `blank_function` made the values that `_parts.state_of` lists."""
    if isinstance(made, functools.partial):
        made.__setstate__((state["func"], state["args"], state["keywords"], None))  # type: ignore[attr-defined]
        return
    for name, cell in zip(made.__code__.co_freevars, made.__closure__ or (), strict=True):
        if name in state:
            cell.cell_contents = state[name]
    for name in state.keys() & {"__defaults__", "__kwdefaults__"}:
        setattr(made, name, state[name])


def deep_copy(owner: Any, memo: dict[Any, Any]) -> Any:
    """`copy.deepcopy` of a layer or the like. Its closures are copied too, and use its copy."""
    is_outermost = deep_copy not in memo
    closures = memo.setdefault(deep_copy, [])
    _note_closures(vars(owner), memo)
    try:
        made = copy._reconstruct(owner, memo, *owner.__reduce_ex__(4))  # type: ignore[attr-defined]
        for layer in owner.iter_models() if is_outermost and closures and _is_layer(owner) else ():
            for part in [layer, *layer._own_parameters().values()]:  # some, only a closure holds
                copy.deepcopy(part, memo)
        for function in closures if is_outermost else ():
            state = _parts.state_of(function)
            copied = {name: _if_copied(each, memo) for name, each in state.items()}
            fill_function(memo[id(function)], copied)
    finally:
        if is_outermost:
            del memo[deep_copy]
    return made


def _is_layer(value: Any) -> bool:
    return hasattr(type(value), "iter_models")


def _note_closures(attributes: dict[str, Any], memo: dict[Any, Any]) -> None:
    for _, each in _parts.held_in(attributes):
        if isinstance(each, functools.partial):
            _note_closures(_parts.state_of(each), memo)
        is_new = isinstance(each, types.FunctionType) and id(each) not in memo
        if is_new and (state := _parts.state_of(each)):
            memo[id(each)] = blank_function(each, state)
            memo[deep_copy].append(each)
            _note_closures(state, memo)


def _if_copied(value: Any, memo: dict[Any, Any]) -> Any:
    """The copy of a value that the model holds. What only the script holds stays shared."""
    if id(value) in memo:
        return memo[id(value)]
    if type(value) in (list, tuple, dict) and any(
        id(each) in memo for _, each in _parts.held_in({"": value})
    ):
        if isinstance(value, dict):
            return {key: _if_copied(each, memo) for key, each in value.items()}
        return type(value)(_if_copied(each, memo) for each in value)
    if isinstance(value, types.MethodType) and id(value.__self__) in memo:
        return types.MethodType(value.__func__, memo[id(value.__self__)])
    return value
