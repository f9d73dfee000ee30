"""Resuming a run that was killed, exactly where its last backup was made."""

from __future__ import annotations

from typing import Any

from renom_like import saving
from renom_like._paths import FilePath, local_path
from renom_like.callbacks import _backup_file, _random_states, _recipe
from renom_like.callbacks._base import Callback, as_floats, frequency, numbers_in
from renom_like.callbacks._baselines import Baseline, Scalars
from renom_like.callbacks._callback_backup import CallbackBackup, Entry, paired
from renom_like.callbacks._reach import reached_from
from renom_like.callbacks._stages import Stage
from renom_like.errors import FileFormatError, ShapeError
from renom_like.metrics import Metric

State = dict[str, Any]


class BackupAndRestore(Callback):
    """Keeps a backup in `backup_dir`, from which the same script goes on when it is run again.

    It is made after each epoch, or every `save_freq` batches as well, and holds the weights, the
    optimisers, the random streams, the place in the data, the metrics and each callback's state.
    It is deleted when `fit` ends, unless `delete_checkpoint` is false. A script whose model, data
    or settings have changed gets an error that names the difference.
    """

    _STATE = ("_batches",)
    _UNSAVED = (*Callback._UNSAVED, "_backup")
    _reads_lazily = True
    _turn = 1  # it must see what every other callback has done

    def __init__(
        self,
        backup_dir: FilePath,
        save_freq: str | int = "epoch",
        *,
        delete_checkpoint: bool = True,
    ) -> None:
        self.backup_dir = local_path(backup_dir)
        self.delete_checkpoint = delete_checkpoint
        self._every = frequency("save_freq", save_freq)
        self._backup: Any = None

    def _open(self, run: Any) -> None:
        self._batches = 0
        self._backup = _Backup(run, self)
        run.feed.pauses.append(self._is_due_next)

    def on_train_begin(self, logs: Any = None) -> None:
        if self._backup.writes:
            saving.check_can_save(self.model, self.backup_dir, self._backup.stage.path, False)

    def _resume(self, run: Any) -> None:
        self._backup.resume()

    def _is_due_next(self) -> bool:
        return bool(self._every and (self._batches + 1) % self._every == 0)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        is_due = self._is_due_next()
        self._batches += 1
        if is_due:
            self._backup.save({})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._backup.save(logs)

    def on_train_end(self, logs: Any = None) -> None:
        if self.delete_checkpoint and self._backup.writes:
            self._backup.stage.path.unlink(missing_ok=True)

    def _close(self) -> None:
        backup, self._backup = self._backup, None
        if backup is not None:
            backup.close(is_kept=not self.delete_checkpoint)


class _Backup:
    """All that one call of `fit` needs in order to go on."""

    def __init__(self, run: Any, callback: BackupAndRestore) -> None:
        self._run, self._model = run, run.model
        # Among ranks, the first alone judges a backup and writes one.
        self.writes = run.callbacks.rank == 0
        feeds = {"feed": run.feed, "validation": run.validation}
        self._journals = {name: feed.keep_journal() for name, feed in feeds.items() if feed}
        self._settings = Baseline(run.model, _recipe.recipe_of)
        self._scalars = Scalars(run.model)
        self._functions = _backup_file.functions_of(run.model)
        self._callbacks: list[CallbackBackup] = []
        self.stage = Stage(callback.backup_dir, run, self._recipe())

    def _recipe(self) -> _recipe.Recipe:
        recipe = self._settings.values | {
            "validation": "no" if self._run.validation is None else "yes"
        }
        for name, journal in self._journals.items():
            prefix = "validation " * (name == "validation")
            recipe |= {prefix + key: text for key, text in journal.recipe().items()}
        return recipe

    def resume(self) -> None:
        """Restore the backup, if there is one. A second call undoes a repeated `on_epoch_begin`."""
        try:
            if not self._callbacks:
                self._callbacks = [CallbackBackup(each) for each in self._run.callbacks.members]
                own = self.stage.path if self.writes and self._finds_its_own() else None
                if (path := self._run.callbacks.gather("looks for a backup", own)[0]) is None:
                    return
                self.stage.path = self.stage.path.with_name(path.name)
            self._restore(_backup_file.restore(self._model, self.stage.path))
        except (FileFormatError, ShapeError) as error:
            error.add_note("To start afresh, delete that file.")
            raise

    def _finds_its_own(self) -> bool:
        state, run = self.stage.find(self._differences), self._run
        if state is None:
            return False
        lines, begun = self._differences(state), state["epoch"] + bool(state["done"])
        for member, entry in paired(self._callbacks, _entries(state)):
            lines += member.conflicts(entry)
        if not lines and (begun > run.epochs or state["epoch"] < run.epoch):
            lines.append(
                f"it has reached epoch {begun}, and this run goes from "
                f"initial_epoch={run.epoch} to epochs={run.epochs}"
            )
        if lines:
            error = FileFormatError(
                "\n  ".join([f"{self.stage.path} is the backup of another run:", *lines])
            )
            error.add_note(
                "To resume it, undo the change. To go on from its weights with the new settings, "
                "give that file to load_weights, and use another backup_dir."
            )
            raise error
        return True

    def _differences(self, state: State) -> list[str]:
        earlier = state.get("recipe")
        if earlier is None:  # format version 1 noted less
            steps, validates = state["outline"]["steps"], state["outline"]["validation"]
            earlier = {"steps": repr(steps), "validation": "yes" if validates else "no"}
            return _recipe.differences(earlier, {key: self._recipe()[key] for key in earlier})
        return _recipe.differences(earlier, self._recipe())

    def _restore(self, state: State) -> None:
        run, model = self._run, self._model
        run.epoch, run.done, run.logs = state["epoch"], state["done"], state["logs"]
        run.epoch_logs = state.get("epoch_logs", {})
        model.stop_training = state["stop_training"]
        _backup_file.put_back(model, state.get("functions", {}))
        if "scalars" in state:
            self._scalars.restore(state["scalars"])
        if state["outputs"] is not None:
            model._compiled.match(state["outputs"])
        for metric, attributes in zip(model.metrics, state["metrics"], strict=True):
            saving.set_attributes(metric, attributes)
        for metric, attributes in zip(self._inner_metrics(), state.get("inner", ()), strict=False):
            saving.set_attributes(metric, attributes)
        # A source is replayed first, since it may draw from the generators that others hold.
        for name, journal in self._journals.items():
            journal.restore(state[name])
        for member, entry in paired(self._callbacks, _entries(state)):
            member.restore(entry)
        of_ranks, rank = state.get("generators") or [_first_generators(state)], run.callbacks.rank
        _random_states.set_states(_random_states.GLOBAL, of_ranks[0])
        if rank < len(of_ranks):
            _random_states.set_states(_random_states.with_global(model), of_ranks[rank])

    def save(self, epoch_logs: Any) -> None:
        run, model = self._run, self._model
        own = _random_states.states_of(_random_states.with_global(model))
        generators = run.callbacks.gather("makes a backup", own)
        if not self.writes:
            return
        state = {
            "recipe": self._recipe(),
            "marks": list(self.stage.marks),
            "earlier": list(map(list, self.stage.earlier)),
            "epoch": run.epoch,
            "done": run.done,
            "logs": as_floats(run.logs),
            "epoch_logs": numbers_in(epoch_logs),
            "stop_training": model.stop_training,
            "scalars": self._scalars.changed(),
            "functions": _backup_file.replaced(model, self._functions),
            "outputs": model._compiled.keys,
            "metrics": [saving.plain_attributes(each, variables=True) for each in model.metrics],
            "inner": [saving.plain_attributes(m, variables=True) for m in self._inner_metrics()],
            "callbacks": [each.entry() for each in self._callbacks],
            "generators": generators,
            **{name: journal.state() for name, journal in self._journals.items()},
        }
        _backup_file.write(model, self.stage.path, state)

    def _inner_metrics(self) -> list[Metric]:
        """The metrics that the model's metrics hold."""
        reached = (pair for each in self._model.metrics for pair in reached_from(each))
        return [each for path, each in reached if path and isinstance(each, Metric)]

    def close(self, is_kept: bool) -> None:
        if self._run.has_ended:
            self.stage.end()
        parts: list[Any] = [self._settings, self._scalars, *self._journals.values()]
        for each in parts + self._callbacks:
            each.close(may_go_on=is_kept or not self._run.has_ended)


def _entries(state: State) -> list[Entry]:
    """The callbacks' entries. Format version 1 kept each one's name apart from its state."""
    if "outline" not in state:
        return list(state["callbacks"])
    pairs = zip(state["outline"]["callbacks"], state["callbacks"], strict=True)
    return [{"kind": kind, "state": own} for kind, own in pairs]


def _first_generators(state: State) -> dict[str, Any]:
    """The global generators' states in a backup of format version 1."""
    return {"numpy": state["feed"]["numpy"], "python": state["python"], "stream": state["stream"]}
