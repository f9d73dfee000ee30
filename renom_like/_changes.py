"""A model's version, which its layers, Variables, regularisers and optimisers raise.

Comparing one number is all that a steady step can afford.
"""

import weakref
from collections.abc import Iterable
from typing import Any

_ABSENT = object()


class Version:
    """Counts what has happened to the objects that it watches."""

    def __init__(self) -> None:
        # Changes that another trace would show.
        self.edits = 0
        # Changes that no trace shows, so that graphs must be captured again.
        self.changes = 0

    def watch(self, parts: Iterable[Any]) -> None:
        for part in parts:
            if (key := id(part)) not in _watched:
                # The callback takes `pop`, since the module may be gone at exit.
                alive = weakref.ref(part, lambda _, key=key, pop=_watched.pop: pop(key, None))  # type: ignore[misc]
                _watched.setdefault(key, (alive, []))
            own, versions = weakref.ref(self), _watched[key][1]
            if own not in versions:
                versions[:] = [*(each for each in versions if each()), own]


# By id, and not among the objects' attributes, which are copied and saved.
_watched: dict[int, tuple[Any, list[weakref.ref[Version]]]] = {}


def _versions_of(part: Any) -> list[Version]:
    return [version for each in _watched.get(id(part), (None, ()))[1] if (version := each())]


def note(part: Any) -> None:
    """Say that a setting of `part` has changed, or that its state now lies in other memory."""
    for version in _versions_of(part):
        version.changes += 1


def note_edit(part: Any) -> None:
    """Say that a model which has this part may now run other ops."""
    for version in _versions_of(part):
        version.edits += 1


class Watched:
    """An object whose attributes decide which ops a step runs."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_edit = id(self) in _watched and vars(self).get(name, _ABSENT) is not value
        object.__setattr__(self, name, value)
        if is_edit:
            note_edit(self)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        note_edit(self)
