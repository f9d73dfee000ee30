"""Writes the logs as TensorBoard's event files."""

from __future__ import annotations

import os
import time
from typing import Any

from renom_like._paths import FilePath, local_path
from renom_like.callbacks._base import Callback, Logs, frequency, numbers_in

# tensorboardX fails if no value falls into its buckets, as when a run has diverged.
_HISTOGRAM_LIMIT = 1e19
# TensorBoard's usual edges, each a tenth beyond the one before.
_EDGES = [1e-12 * 1.1**step for step in range(774)]
_BUCKETS = [*(-edge for edge in reversed(_EDGES)), 0, *_EDGES]


class TensorBoard(Callback):
    """Writes the logs for TensorBoard, into `log_dir`/train and `log_dir`/validation.

    `update_freq` is "epoch", "batch" or a number of batches. With `histogram_freq`, the weights'
    histograms are written every so many epochs. It needs tensorboardX.
    """

    _STATE = ("_batches",)
    _reads_lazily = True

    def __init__(
        self,
        log_dir: FilePath = "logs",
        histogram_freq: int = 0,
        *,
        update_freq: str | int = "epoch",
    ) -> None:
        self.log_dir = local_path(log_dir)
        try:
            import tensorboardX  # noqa: F401
        except ImportError as error:
            raise ImportError("This needs tensorboardX. Run: pip install tensorboardX") from error
        self.histogram_freq = histogram_freq
        self._every = frequency("update_freq", 1 if update_freq == "batch" else update_freq)
        self._writers: dict[str, Any] = {}
        self._batches = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._writer("train")  # a folder that cannot be written shows now

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._every and self._batches % self._every == 0:
            self._write_scalars("batch", logs, self._batches)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._write_scalars("epoch", logs, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            self._write_histograms(epoch)
        for writer in self._writers.values():
            writer.flush()

    def _write_scalars(self, prefix: str, logs: Logs, step: int) -> None:
        for name, value in numbers_in(logs).items():
            part = "validation" if name.startswith("val_") else "train"
            self._write(part, step, tag=f"{prefix}_{name.removeprefix('val_')}", simple_value=value)

    def _write_histograms(self, epoch: int) -> None:
        from tensorboardX.summary import make_histogram

        for path, layer in self.model.get_models("model"):
            for name, weight in layer._own_parameters().items():
                values = weight.as_ndarray().astype(float)
                values = values[abs(values) < _HISTOGRAM_LIMIT]
                if values.size:
                    histogram = make_histogram(values, _BUCKETS)
                    self._write("train", epoch, tag=f"{path}/{name}", histo=histogram)

    def _write(self, part: str, step: int, **value: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(wall_time=time.time(), step=step, summary={"value": [value]})
        self._writer(part).write_event(event)

    def _writer(self, part: str) -> Any:
        """`SummaryWriter` would queue the events, and its `flush` does not wait for the queue."""
        from tensorboardX.event_file_writer import EventsWriter

        if part not in self._writers:
            folder = self.log_dir.absolute() / part
            folder.mkdir(parents=True, exist_ok=True)
            # tensorboardX names a file by the second, and replaces one of the same name.
            suffix = f".{time.time_ns()}.{os.getpid()}"
            self._writers[part] = EventsWriter(str(folder / "events"), suffix)
        return self._writers[part]

    def _close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()
