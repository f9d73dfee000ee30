"""Counts the changes after which a prepared step must be looked at again.

Comparing one number is all that a steady step can afford.
"""

from typing import Any

from renom_like._mode import mode

# Changes that no trace shows, so that graphs must be captured again.
count = 0
# Changes that another trace would show.
edits = 0

_ABSENT = object()


def note(part: Any = None) -> None:
    """Say that a setting has changed, or that some state now lies in other memory."""
    global count
    count += 1


def note_edit(part: Any = None) -> None:
    """Say that a model may now run other ops."""
    global edits
    edits += 1


class Watched:
    """An object whose attributes decide which ops a step runs."""

    # Attributes that ops look up as they run, which for a traced step is after `forward`.
    _READ_LATE: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get(name, _ABSENT) is not value:
            if name in self._READ_LATE and mode.trace and getattr(self, name, None) != value:
                mode.trace.before_changing(self)
            note_edit()
        object.__setattr__(self, name, value)
