"""The progress display."""

import sys
import time
from typing import Any

from renom_like.callbacks._base import Callback, Logs, numbers_in


class Progress(Callback):
    """A line for each epoch, and a bar meanwhile in a terminal or a notebook.

    A log file gets no control characters, but a line each minute while an epoch is long.
    """

    _STATE = ()
    _reads_lazily = True
    # Each refresh makes the host wait for the device.
    BAR_SECONDS = 0.2
    LINE_SECONDS = 60.0

    def __init__(self, verbose: Any, kind: str) -> None:
        if verbose not in ("auto", 0, 1, 2):
            raise ValueError(
                f'verbose is "auto", 0 (silent), 1 (a bar) or 2 (lines), not {verbose!r}.'
            )
        self._bar: Any = None
        self._kind = kind
        self._prints = verbose != 0
        in_notebook = type(sys.stdout).__module__.startswith("ipykernel")
        self._has_bar = in_notebook or (hasattr(sys.stdout, "isatty") and sys.stdout.isatty())
        if verbose in ("auto", 1):
            setattr(self, f"on_{kind}_batch_end", self._refresh)
        else:
            self._has_bar = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._begin(f"Epoch {epoch + 1}/{self.params['epochs']}")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._end(logs)

    def on_test_begin(self, logs: Any = None) -> None:
        if self._kind == "test":
            self._begin("Evaluation")

    def on_test_end(self, logs: Any = None) -> None:
        if self._kind == "test":
            self._end(logs)

    def on_predict_begin(self, logs: Any = None) -> None:
        self._begin("Prediction")

    def _begin(self, title: str) -> None:
        self._title = title
        self._started = self._refreshed = time.perf_counter()

    def _is_due(self) -> bool:
        pause = self.BAR_SECONDS if self._has_bar else self.LINE_SECONDS
        return time.perf_counter() - self._refreshed >= pause

    def _refresh(self, batch: int, logs: Logs) -> None:
        if not self._is_due():
            return
        steps, logs = self.params["steps"], {} if self._kind == "predict" else logs
        if not self._has_bar:
            self._print(f"step {batch + 1}/{steps or '?'}", logs)
        else:
            if self._bar is None:
                from tqdm import tqdm  # slow to import

                self._bar = tqdm(
                    desc=self._title,
                    total=steps,
                    initial=batch + 1,
                    unit="step",
                    leave=False,
                    file=sys.stdout,
                    mininterval=0,
                    miniters=0,
                )
            self._bar.set_postfix_str(" - ".join(_described(logs)), refresh=False)
            self._bar.update(batch + 1 - self._bar.n)
        self._refreshed = time.perf_counter()

    def _end(self, logs: Logs) -> None:
        if self._prints:
            self._print(f"{time.perf_counter() - self._started:.1f} s", logs)

    def _print(self, place: str, logs: Logs) -> None:
        print(" - ".join([self._title, place, *_described(logs)]), flush=True)

    def _make_room(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _close(self) -> None:
        self._make_room()
        vars(self).clear()  # it refers to itself, and would keep the model until a collection


def _described(logs: Logs) -> list[str]:
    return [
        f"{name}: {value:.4f}" if 1e-3 <= abs(value) < 1e6 or not value else f"{name}: {value:.3e}"
        for name, value in numbers_in(logs).items()
    ]
