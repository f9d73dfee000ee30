"""Resuming a run that was killed, exactly where its last backup was made."""

from __future__ import annotations

import os
import random
from pathlib import Path
from typing import Any

from renom_like import _random, saving
from renom_like.callbacks._base import Callback, as_floats, frequency
from renom_like.errors import FileFormatError


class BackupAndRestore(Callback):
    """Keeps a backup in `backup_dir`, from which the same script goes on when it is run again.

    It is made after each epoch, or every `save_freq` batches as well, and holds the weights, the
    optimisers, the random streams, the place in the data, the metrics and each callback's state.
    It is deleted when `fit` ends, unless `delete_checkpoint` is false.
    """

    _STATE = ("_batches",)
    _reads_lazily = True
    _turn = 1  # it must see what every other callback has done

    def __init__(
        self,
        backup_dir: str | os.PathLike[str],
        save_freq: str | int = "epoch",
        *,
        delete_checkpoint: bool = True,
    ) -> None:
        self.backup_dir = Path(backup_dir)
        self.delete_checkpoint = delete_checkpoint
        self._path = self.backup_dir / "backup.safetensors"
        self._every = frequency("save_freq", save_freq)
        self._run: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        saving.check_can_save(self.model, self.backup_dir, self._path, whole=False)
        self._batches = 0

    def _resume(self, run: Any) -> None:
        self._run = run
        if not self._path.exists():
            return
        with saving.read_backup(self.model, self._path) as state:
            expected = self._outline()
            if state["outline"] != expected:
                raise FileFormatError(
                    f"It is the backup of another run, which had {state['outline']}. This one "
                    f"has {expected}."
                )
        run.epoch, run.done, run.logs = state["epoch"], state["done"], state["logs"]
        self.model.stop_training = state["stop_training"]
        if state["outputs"] is not None:
            self.model._compiled.match(state["outputs"])
        for metric, attributes in zip(self.model.metrics, state["metrics"], strict=True):
            saving.set_attributes(metric, attributes)
        for callback, attributes in zip(run.callbacks.members, state["callbacks"], strict=True):
            callback._set_state(attributes)
        if run.validation is not None:
            run.validation.restore(state["validation"])
        run.feed.restore(state["feed"])
        _random.go_to(*state["stream"])
        random.setstate(state["python"])

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._every and self._batches % self._every == 0:
            self._save()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._save()

    def on_train_end(self, logs: Any = None) -> None:
        if self.delete_checkpoint:
            self._path.unlink(missing_ok=True)

    def _close(self) -> None:
        self._run = None

    def _outline(self) -> dict[str, Any]:
        """What must be the same for the backup to fit."""
        run = self._run
        return {
            "steps": run.feed.steps,
            "validation": run.validation is not None,
            "callbacks": [type(each).__name__ for each in run.callbacks.members],
        }

    def _save(self) -> None:
        run, model = self._run, self.model
        state = {
            "outline": self._outline(),
            "epoch": run.epoch,
            "done": run.done,
            "logs": as_floats(run.logs),
            "stop_training": model.stop_training,
            "outputs": model._compiled.keys,
            "metrics": [saving.plain_attributes(each, variables=True) for each in model.metrics],
            "callbacks": [callback._state() for callback in run.callbacks.members],
            "feed": run.feed.state(),
            "validation": run.validation and run.validation.state(),
            "stream": _random.position(),
            "python": random.getstate(),
        }
        saving.write_backup(model, self._path, state)
