"""Saving the model as it trains."""

from __future__ import annotations

import collections
import contextlib
import itertools
import os
import string
import zlib
from pathlib import Path
from typing import Any

from renom_like import saving
from renom_like._paths import FilePath, local_path
from renom_like.callbacks._base import Logs, as_floats, frequency
from renom_like.callbacks._control import Monitoring


class ModelCheckpoint(Monitoring):
    """Saves after each epoch, or every `save_freq` batches; with `save_best_only`, if improved.

    `filepath` may hold fields for the epoch, the batch and the logs, such as
    "run/{epoch:02d}-{val_loss:.2f}.safetensors". Whether the model can be saved there is found
    out before the first step.
    """

    _STATE = ("best", "_epoch", "_batches")
    _reads_lazily = True

    def __init__(
        self,
        filepath: FilePath,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_best_only: bool = False,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        initial_value_threshold: float | None = None,
    ) -> None:
        super().__init__(monitor, mode if save_best_only else "min")
        self.filepath = os.fspath(local_path(filepath))
        self.verbose = verbose
        self.save_best_only = save_best_only
        self.save_weights_only = save_weights_only
        self._every = frequency("save_freq", save_freq)
        self._epoch = self._batches = 0
        self._check_fields()
        self.best = initial_value_threshold

    def _check_fields(self) -> None:
        """The logs' names are not known yet, but the rest of `filepath` can be tried."""
        try:
            parts = list(string.Formatter().parse(self.filepath))
            self.filepath.format_map(collections.defaultdict(float, epoch=1, batch=1))
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            raise ValueError(
                f"{self.filepath} has a bad field: {error}. Fields are like {{epoch:02d}} and "
                "{loss:.2f}, and a brace of the name itself is doubled."
            ) from None
        fields = [field for _, field, _, _ in parts if field]
        if "batch" in fields and self._every is None:
            raise ValueError(f"{self.filepath} names the batch, so save_freq must be a number.")
        wanted = fields + [self.monitor] * bool(self.save_best_only)
        self._from_validation = [name for name in wanted if name.startswith("val_")]
        # The folder is known up to the first field.
        texts = itertools.takewhile(lambda part: part[1] is None, parts)
        fixed = parts[: len(list(texts)) + 1]
        self._folder = Path("".join(text for text, *_ in fixed) + "_").parent

    def on_train_begin(self, logs: Any = None) -> None:
        if self._from_validation and (self._every or not self.params.get("validates")):
            raise ValueError(
                f"ModelCheckpoint needs {self._from_validation[0]}, but this run does not have it: "
                'that takes validation data, and save_freq="epoch". Use "loss", for example.'
            )
        whole = not self.save_weights_only
        saving.check_can_save(self.model, self._folder, Path(self.filepath), whole)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"_stamp": self._file_stamp()}

    def _set_state(self, state: dict[str, Any]) -> None:
        """If the best file is gone, or an earlier stage has written it again, any beats it."""
        best = self.best
        super()._set_state(state)
        if state.get("_stamp") not in (None, self._file_stamp()):
            self.best = best

    def _file_stamp(self) -> int | None:
        """Our files have their checksum at one end or the other."""
        if "{" in self.filepath:
            return None
        with contextlib.suppress(OSError), open(self.filepath, "rb") as file:
            start = file.read(64)
            file.seek(-8, os.SEEK_END)
            return zlib.crc32(start + file.read())
        return 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._every and self._batches % self._every == 0:
            self._save(as_floats(logs), batch=batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # With validation_freq, only some epochs are validated.
        is_validated = any(name.startswith("val_") for name in logs)
        if self._every is None and (is_validated or not self._from_validation):
            self._save(logs)

    def _save(self, logs: Logs, **place: int) -> None:
        value = self.get_monitor_value(logs) if self.save_best_only else None
        # A missing value has been warned of. Any file is better than none, but not than the best.
        if value is None and self.save_best_only and self.best is not None:
            return
        if value is not None and not self._beats(value, self.best):
            return
        try:
            path = Path(self.filepath.format(**{**logs, **place, "epoch": self._epoch + 1}))
        except KeyError as error:
            raise KeyError(
                f"{self.filepath} names {error}, but the logs are {list(logs)}."
            ) from None
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.model.save_weights if self.save_weights_only else self.model.save)(path)
        self.best = self.best if value is None else value
        if self.verbose:
            print(f"Saved {path} in epoch {self._epoch + 1}.")
