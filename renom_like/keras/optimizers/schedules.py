"""Keras's schedules. The library's own have Keras's names and formulas, so these are those."""

from collections.abc import Mapping
from typing import Any

from renom_like import schedules as _library
from renom_like.keras import _lookup
from renom_like.schedules import *  # noqa: F403

__all__ = [*_library.__all__, "deserialize", "serialize"]


def serialize(schedule: _library.LearningRateSchedule) -> dict[str, Any]:
    """A dict from which `deserialize` makes an equal schedule."""
    return {"class_name": type(schedule).__name__, "config": schedule.get_config()}


def deserialize(config: Mapping[str, Any], custom_objects: Any = None) -> Any:
    known = _lookup.exported(vars(_library)) | dict(custom_objects or {})
    return _lookup.found("schedule", config, known)


__getattr__ = _lookup.unknown_names(__name__)
