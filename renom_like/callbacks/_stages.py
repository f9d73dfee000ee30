"""Says which backup in a folder is this run's, when a script calls `fit` more than once.

Each call is a stage, which its `Marks` identify. A backup holds the marks of its own stage, and of
those that ended before it in that folder. When the script is run again, an earlier stage finds its
marks among the latter, and leaves the backup for the later stage.
"""

from __future__ import annotations

import collections
import itertools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from renom_like.callbacks import _backup_file
from renom_like.callbacks._baselines import notes_on
from renom_like.callbacks._random_states import GLOBAL
from renom_like.callbacks._recipe import Recipe, as_text, checksum
from renom_like.saving._generators import state_of


class Marks(NamedTuple):
    """What tells two calls apart, the surest first. Only `recipe` need be the same in a rerun."""

    recipe: int
    # The first weights and random state, which repeat in a seeded script.
    start: int
    # How many calls this model had finished.
    stage: int
    initial_epoch: int
    epochs: int

    def likeness(self, other: Any) -> tuple[bool, ...]:
        return tuple(own == theirs for own, theirs in zip(self, other, strict=True))


# The calls that have ended in this process, by folder.
_ended: dict[Path, dict[Marks, None]] = collections.defaultdict(dict)


class Stage:
    """One call of `fit`. `path` is its backup, whether or not that exists."""

    def __init__(self, folder: Path, run: Any, recipe: Recipe) -> None:
        self._folder = folder.resolve()
        self._of_model: list[Marks] = notes_on(run.model).setdefault("stages", [])
        weights = run.model._parameters(with_statistics=True)
        start = [state_of(GLOBAL["numpy"]), *(checksum(each, 1 << 12) for each in weights)]
        settings, state = (zlib.crc32(as_text(each).encode()) for each in (recipe, start))
        self.marks = Marks(settings, state, len(self._of_model), run.epoch, run.epochs)
        self.earlier = dict(_ended[self._folder])
        names = (f"backup{f'-{n}' * (n > 1)}.safetensors" for n in itertools.count(1))
        self.path = next(folder / name for name in names if not (folder / name).exists())

    def find(self, differences: Callable[[dict[str, Any]], list[str]]) -> dict[str, Any] | None:
        """The state in the backup that is most like this call, of those that no other stage owns.

        `differences(state)` lists how a backup's settings differ from this call's.
        """
        found = []
        for path in sorted(self.path.parent.glob("backup*.safetensors")):
            if not re.fullmatch(r"backup(-\d+)?", path.stem):
                continue
            state = _backup_file.state_in(path)
            marks = Marks(*state.get("marks", self.marks))
            is_same = not differences(state)
            own = (is_same, *self.marks.likeness(marks)[1:])
            before = max(map(self.marks.likeness, state.get("earlier", ())), default=(False,))
            is_later = before[0] and before > own
            is_kept = marks in self._of_model and not is_same
            if not is_later and not is_kept:
                found.append((own, path, state))
        if not found:
            return None
        _, self.path, state = max(found, key=lambda each: each[0])
        self.earlier |= dict.fromkeys(Marks(*each) for each in state.get("earlier", ()))
        return state

    def end(self) -> None:
        _ended[self._folder][self.marks] = None
        self._of_model.append(self.marks)
