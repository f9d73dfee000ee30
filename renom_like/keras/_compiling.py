"""Keras's arguments of `compile`, as those of the library's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from renom_like import _nests
from renom_like.keras import losses, mixed_precision, optimizers
from renom_like.keras import metrics as keras_metrics
from renom_like.keras._weighted import Weighted


def compile_arguments(
    optimizer: Any = "rmsprop",
    loss: Any = None,
    loss_weights: Any = None,
    metrics: Any = None,
    weighted_metrics: Any = None,
) -> dict[str, Any]:
    """The keywords for `rm.Model.compile`. A file can hold all of them.

    Lists stay lists and dicts stay dicts. `mixed_precision` is there only if the global policy is
    a mixed one.
    """
    plain = _converted(keras_metrics._as_object, metrics)
    weighted = _converted(keras_metrics._as_object, weighted_metrics)
    arguments = {
        "optimizer": optimizers.get("rmsprop" if optimizer is None else optimizer),
        "loss": _converted(losses._as_object, loss),
        "loss_weights": loss_weights,
        "metrics": _joined(plain, weighted) if weighted else plain,
    }
    mixed = mixed_precision.global_policy()._mixed
    return arguments if mixed is None else arguments | {"mixed_precision": mixed}


def _is_nest(value: Any) -> bool:
    return _nests.is_nest(value) and not (isinstance(value, Mapping) and "class_name" in value)


def _converted(convert: Callable[[Any], Any], given: Any) -> Any:
    if _is_nest(given):
        return _nests.mapped_children(lambda each, _: _converted(convert, each), given)
    return None if given is None else convert(given)


def _joined(plain: Any, weighted: Any) -> Any:
    """Both kinds of metrics in one structure."""
    if not any(map(_is_for_each_output, (plain, weighted))):
        names = {metric.name for metric in _nests.leaves(plain)}
        marked = [Weighted(each, each.name in names) for each in _nests.leaves(weighted)]
        return [*_nests.leaves(plain), *marked]
    if isinstance(weighted, Mapping) and (not plain or isinstance(plain, Mapping)):
        keys = {**(plain or {}), **weighted}
        return {key: _joined((plain or {}).get(key), weighted.get(key)) for key in keys}
    plain = plain or [None] * len(weighted)
    if not isinstance(plain, list) or not isinstance(weighted, list) or len(plain) != len(weighted):
        raise ValueError(
            "With several outputs, give metrics and weighted_metrics in the same form: two dicts, "
            "or two lists with an entry for each output."
        )
    return [_joined(*pair) for pair in zip(plain, weighted, strict=True)]


def _is_for_each_output(given: Any) -> bool:
    return isinstance(given, Mapping) or not _nests.is_flat(given)
