"""The callbacks that steer a run: they stop it, or change its learning rate."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

from renom_like._settings import checked
from renom_like.callbacks._base import Callback, Logs

# For logs that no metric speaks for, such as a callback's. Only a whole name counts.
_USUAL = {
    **dict.fromkeys(["acc", "accuracy", "auc", "precision", "recall"], "up"),
    **dict.fromkeys(["mae", "mse", "rmse", "mean_absolute_error", "mean_squared_error"], "down"),
}


class Monitoring(Callback):
    """Follows one of the logs. With `mode="auto"`, its metric says which way is better."""

    _IDENTITY = ("monitor", "mode")
    # The best value so far.
    best: float | None = None

    def __init__(self, monitor: str, mode: str, min_delta: float = 0.0) -> None:
        if mode not in ("auto", "min", "max"):
            raise ValueError(f'mode is "auto", "min" or "max", not {mode!r}.')
        self.monitor, self.mode = monitor, mode
        self.min_delta = abs(min_delta)

    def _sign(self) -> int:
        """1 if higher values are better, and else -1."""
        if self.mode != "auto":
            return 1 if self.mode == "max" else -1
        usual = _USUAL.get(self.monitor.removeprefix("val_").lower())
        direction = self.model._direction_of(self.monitor) or usual
        if direction is None:
            raise ValueError(
                f"{type(self).__name__} cannot tell whether {self.monitor!r} is to fall or rise. "
                'Give it mode="min" or mode="max".'
            )
        return 1 if direction == "up" else -1

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """Format version 1 had an infinity for no value."""
        return state | {"best": None} if state.get("best") in (math.inf, -math.inf) else state

    def _check_logs(self) -> None:
        self._sign()

    def _beats(self, value: float, reference: float | None) -> bool:
        sign = self._sign()
        least = -math.inf if reference is None else sign * reference
        return sign * value - self.min_delta > least

    def get_monitor_value(self, logs: Logs) -> float | None:
        """The value that it follows. A subclass may compute one from the logs."""
        if self.monitor not in logs:
            warnings.warn(
                f"{type(self).__name__} follows {self.monitor!r}, but the logs have only "
                f"{', '.join(logs)}. Those that start with val_ need validation data.",
                stacklevel=2,
            )
            return None
        return float(logs[self.monitor])


class EarlyStopping(Monitoring):
    """Stops once `monitor` has not improved by `min_delta` for `patience` epochs.

    With `restore_best_weights` the run ends with the best epoch's weights, stopped early or not.
    """

    _STATE = ("best", "best_epoch", "best_weights", "wait", "stopped_epoch")

    def __init__(
        self,
        monitor: str = "val_loss",
        min_delta: float = 0,
        patience: int = 0,
        verbose: int = 0,
        mode: str = "auto",
        baseline: float | None = None,
        restore_best_weights: bool = False,
        start_from_epoch: int = 0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.patience = checked("patience", patience)
        self.verbose = verbose
        self.baseline = baseline
        self.restore_best_weights = restore_best_weights
        self.start_from_epoch = start_from_epoch
        EarlyStopping.on_train_begin(self)

    def on_train_begin(self, logs: Any = None) -> None:
        self.best, self.best_epoch, self.wait, self.stopped_epoch = None, 0, 0, 0
        self.best_weights: list[Any] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        value = self.get_monitor_value(logs)
        if value is None or epoch < self.start_from_epoch:
            return
        improved = self._beats(value, self.best)
        if self.restore_best_weights and (improved or self.best_weights is None):
            self.best_weights, self.best_epoch = self.model.get_weights(), epoch
        self.wait += 1
        if improved:
            self.best, self.best_epoch = value, epoch
            if self.baseline is None or self._beats(value, self.baseline):
                self.wait = 0
        elif self.wait >= self.patience and epoch > 0:
            self.stopped_epoch = epoch
            self.model.stop_training = True

    def _upgraded(self, state: dict[str, Any]) -> dict[str, Any]:
        """Format version 1 listed the frozen weights of a Keras model last."""
        state = super()._upgraded(state)
        weights, reorder = state.get("best_weights"), getattr(self.model, "_from_frozen_last", None)
        return state | {"best_weights": reorder(weights)} if weights and reorder else state

    def on_train_end(self, logs: Any = None) -> None:
        if self.verbose and self.stopped_epoch:
            print(f"Stopped early after epoch {self.stopped_epoch + 1}.")
        if self.best_weights is not None:
            if self.verbose:
                print(f"Going back to the weights of epoch {self.best_epoch + 1}.")
            self.model.set_weights(self.best_weights)


def _require_plain_rate(callback: Callback) -> None:
    if callback.model.optimizer._schedule is not None:
        raise ValueError(
            f"{type(callback).__name__} sets the learning rate, so the optimiser must have a "
            "number for it, not a schedule."
        )


class ReduceLROnPlateau(Monitoring):
    """Multiplies the learning rate by `factor` when `monitor` stalls for `patience` epochs."""

    _STATE = ("best", "wait", "cooldown_counter")
    wait = cooldown_counter = 0

    def __init__(
        self,
        monitor: str = "val_loss",
        factor: float = 0.1,
        patience: int = 10,
        verbose: int = 0,
        mode: str = "auto",
        min_delta: float = 1e-4,
        cooldown: int = 0,
        min_lr: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode, min_delta)
        self.factor = checked("factor", factor, below=1)
        self.patience = checked("patience", patience)
        self.verbose = verbose
        self.cooldown = cooldown
        self.min_lr = checked("min_lr", min_lr)

    def on_train_begin(self, logs: Any = None) -> None:
        _require_plain_rate(self)
        self.best, self.wait, self.cooldown_counter = None, 0, 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        rate = logs["learning_rate"] = float(optimizer.learning_rate)
        value = self.get_monitor_value(logs)
        if value is None:
            return
        if self.cooldown_counter:
            self.cooldown_counter, self.wait = self.cooldown_counter - 1, 0
        if self._beats(value, self.best):
            self.best, self.wait = value, 0
        elif not self.cooldown_counter:
            self.wait += 1
            if self.wait >= self.patience and rate > self.min_lr:
                optimizer.learning_rate = max(rate * self.factor, self.min_lr)
                self.cooldown_counter, self.wait = self.cooldown, 0
                if self.verbose:
                    print(f"The learning rate is now {optimizer.learning_rate:.4g}.")


class LearningRateScheduler(Callback):
    """Sets the learning rate before each epoch to `schedule(epoch, rate)`, or `schedule(epoch)`."""

    _STATE = ()

    def __init__(self, schedule: Callable[..., float], verbose: int = 0) -> None:
        self.schedule = schedule
        self.verbose = verbose
        try:
            self._arity = len(inspect.signature(schedule).bind("epoch", "rate").args)
        except TypeError:
            inspect.signature(schedule).bind("epoch")
            self._arity = 1

    def on_train_begin(self, logs: Any = None) -> None:
        _require_plain_rate(self)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        optimizer = self.model.optimizer
        rate = self.schedule(*(epoch, optimizer.learning_rate)[: self._arity])
        optimizer.learning_rate = float(rate) if hasattr(rate, "shape") else rate
        if self.verbose:
            print(f"The learning rate of epoch {epoch + 1} is {optimizer.learning_rate:.4g}.")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs["learning_rate"] = float(self.model.optimizer.learning_rate)


class TerminateOnNaN(Callback):
    """Stops as soon as the loss is NaN or infinite."""

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            print(f"The loss is {logs['loss']} at batch {batch}, so training stops.")
            self.model.stop_training = True
