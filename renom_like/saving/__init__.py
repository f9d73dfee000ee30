"""Saving and loading. docs/saving.md describes the format."""

from renom_like.saving._attributes import plain_attributes, set_attributes
from renom_like.saving._files import (
    check_can_save,
    load_model,
    load_weights,
    save,
)

__all__ = [
    "check_can_save",
    "load_model",
    "load_weights",
    "plain_attributes",
    "save",
    "set_attributes",
]
