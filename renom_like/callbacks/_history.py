"""The record of a run."""

import weakref
from typing import Any

from renom_like._paths import FilePath, local_path
from renom_like.callbacks._base import Callback


class History(Callback):
    """What `fit` returns. `history` has a list of values for each name, one for each `epoch`."""

    _STATE = ("history", "epoch", "_epochs_of")

    def __init__(self) -> None:
        self.history: dict[str, list[Any]] = {}
        self.epoch: list[int] = []
        # With validation_freq, some names are missing in some epochs.
        self._epochs_of: dict[str, list[int]] = {}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.epoch.append(epoch)
        for name, value in logs.items():
            self.history.setdefault(name, []).append(value)
            self._epochs_of.setdefault(name, []).append(epoch)

    @property
    def model(self) -> Any:
        """The model, while it exists. It holds its history, and a cycle would keep its memory."""
        return self._model() if "_model" in vars(self) else None

    @model.setter
    def model(self, model: Any) -> None:
        self._model: Any = (lambda: None) if model is None else weakref.ref(model)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def plot(self, filepath: FilePath | None = None) -> Any:
        """A matplotlib figure with a panel for each value, and its validation value beside it.

        It is also written to `filepath`, if one is given.
        """
        try:
            from matplotlib import pyplot, ticker
        except ImportError as error:
            raise ImportError("Plotting needs matplotlib. Run: pip install matplotlib") from error
        names = [n for n in self.history if not (n.startswith("val_") and n[4:] in self.history)]
        if not names:
            raise ValueError("There is nothing to plot, since no epoch has ended.")
        figure, (panels,) = pyplot.subplots(
            1, len(names), figsize=(4 * len(names), 3), squeeze=False, layout="constrained"
        )
        for name, panel in zip(names, panels, strict=True):
            for key, label in ((name, "training"), (f"val_{name}", "validation")):
                if key in self.history:
                    epochs = [epoch + 1 for epoch in self._epochs_of[key]]
                    panel.plot(epochs, self.history[key], marker=".", label=label)
            panel.set(title=name, xlabel="epoch")
            panel.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
            if len(panel.lines) > 1:
                panel.legend()
        if filepath is not None:
            figure.savefig(local_path(filepath))
        return figure
