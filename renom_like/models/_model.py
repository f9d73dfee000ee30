"""Model: a layer that can be trained with `fit`, and saved."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from renom_like import saving
from renom_like._paths import FilePath
from renom_like._settings import whole_number
from renom_like.callbacks._base import Callback, CallbackList, as_floats
from renom_like.callbacks._history import History
from renom_like.callbacks._progress import Progress
from renom_like.layers._switching import Switch
from renom_like.models import _loops
from renom_like.models._built_in import edits_between_steps, runs_users_code
from renom_like.models._data import Samples
from renom_like.models._devices import THIS_PROCESS, placed
from renom_like.models._feed import Feed
from renom_like.models._interrupts import Unwinding
from renom_like.models._prepared import step_of
from renom_like.models._sharing import Alone
from renom_like.models._sources import ArraySource, IterableSource, Source, comes_in_batches
from renom_like.models._steps import Steps
from renom_like.models._summary import placeholders, summary_lines
from renom_like.models._threads import metrics_turn, own_metrics


class Model(Steps):
    """A subclass makes its layers as attributes, and uses them in `forward`.

    docs/training.md says what x and y may be, and docs/saving.md what is saved.
    """

    _compiled: Any = Switch(None)
    _measured: Any = Switch(None)
    history: History | None = None
    # A callback sets these to end `fit`, `evaluate` or `predict` after the present batch.
    stop_training = stop_evaluating = stop_predicting = False

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Iterable[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Container[int] = 1,
        *,
        devices: Any = None,
    ) -> History:
        """Train on x (samples, ...) and y (samples, ...), or on the batches that x gives.

        The arguments are Keras's. Batches have 32 samples unless told otherwise, and training
        runs from `initial_epoch` up to `epochs`. After each epoch the model is evaluated on
        `validation_data`, or else on the last `validation_split` of the samples.

        `devices` is a list of GPU ids, or "all". They share each batch: see docs/parallel.md.
        """
        self._require_compiled("fit")
        epochs = whole_number("epochs", epochs, 0)
        first = whole_number("initial_epoch", initial_epoch, 0)
        validation_batch_size = validation_batch_size or batch_size
        source, held_out = self._source(x, y, sample_weight, batch_size), None
        samples = source.samples if isinstance(source, ArraySource) else None
        source.class_weight = class_weights = self._class_weights(class_weight, samples)
        unchecked = [(source, "y")]
        if validation_data is not None:
            held_out = self._validation_source(validation_data, validation_batch_size)
            unchecked.append((held_out, "validation y"))
        elif validation_split:
            if not isinstance(source, ArraySource):
                raise ValueError("validation_split needs arrays. Pass validation_data instead.")
            head, tail = source.samples.split(validation_split)
            source = ArraySource(head, batch_size)
            held_out = ArraySource(tail, validation_batch_size)
        source.shuffle, source.class_weight = bool(shuffle), class_weights
        feed = Feed(source, _steps("steps_per_epoch", steps_per_epoch), goes_round=True)
        validation_steps = _steps("validation_steps", validation_steps)
        validation = None if held_out is None else Feed(held_out, validation_steps)
        if not isinstance(validation_freq, Container):
            every = whole_number("validation_freq", validation_freq, 1)
            validation_freq = range(every, epochs + 1, every)

        history, progress = History(), Progress(verbose, "train")
        settings = {"verbose": verbose, "epochs": epochs, "steps": feed.steps}
        settings["validates"] = validation is not None
        with Unwinding(), own_metrics(self, "fit") as compiled, placed(self, devices) as where:
            self._try_other_shapes(source, held_out)
            self.history = history
            feeds = {"train": feed, "test": validation}
            running = _running(where, [history, progress], callbacks, settings, **feeds)
            with running as reporting, compiled.checking(unchecked):
                _loops.Run(where, feed, validation, validation_freq, reporting, first).fit(epochs)
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Iterable[Callback] | None = None,
        return_dict: bool = False,
        *,
        devices: Any = None,
    ) -> Any:
        """The loss over x (samples, ...) and y (samples, ...), or over the batches that x gives.

        With metrics it is the list of the loss and the metrics, and with `return_dict` a dict.
        """
        self._require_compiled("evaluate")
        feed = Feed(self._source(x, y, sample_weight, batch_size), _steps("steps", steps))
        settings = {"verbose": verbose, "epochs": 1, "steps": feed.steps}
        with (
            Unwinding(),
            own_metrics(self, "evaluate") as compiled,
            metrics_turn(self),
            placed(self, devices) as where,
            _running(
                where, [Progress(verbose, "test")], callbacks, settings, test=feed
            ) as reporting,
            # `test_on_batch` has one batch, which says nothing about a data set's classes.
            compiled.checking([] if devices is THIS_PROCESS else [(feed.source, "y")]),
        ):
            return _results(_loops.test(where, feed, reporting), return_dict)

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Iterable[Callback] | None = None,
        *,
        devices: Any = None,
    ) -> Any:
        """The outputs (samples, ...) for x (samples, ...), or for the batches that x gives.

        They are an ndarray, or a list or a dict of them. It needs no `compile`.
        """
        source: Source
        if comes_in_batches(x):
            source = IterableSource(x, batch_size, self._samples_of, inputs_only=True)
        else:
            source = ArraySource(self._samples_of(x, None, None), batch_size)
        feed = Feed(source, _steps("steps", steps))
        settings = {"verbose": verbose, "epochs": 1, "steps": feed.steps}
        with (
            Unwinding(),
            placed(self, devices) as where,
            _running(
                where, [Progress(verbose, "predict")], callbacks, settings, predict=feed
            ) as reporting,
        ):
            return _loops.outputs(where, feed, reporting)

    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Any = None,
        return_dict: bool = False,
    ) -> Any:
        """One step on these samples. It returns their loss and metrics, as `evaluate` would."""
        self._require_compiled("train_on_batch")
        batch = self._samples(x, y, sample_weight).as_batch(self._class_weights(class_weight))
        with Unwinding(), own_metrics(self, "train_on_batch"), _loops.measuring(self):
            step = step_of(self, "train", is_single=True)
            with _loops.stepping(self, step, _loops.training) as run:
                return _results(as_floats(run(batch)), return_dict)

    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """`evaluate` with these samples as one batch."""
        samples = self._samples(x, y, sample_weight)
        return self.evaluate(
            *samples[:2], samples.size, 0, samples[2], return_dict=return_dict, devices=THIS_PROCESS
        )

    def predict_on_batch(self, x: Any) -> Any:
        """`predict` with these samples as one batch."""
        samples = self._samples_of(x, None, None)
        return self.predict(samples.x, max(samples.size, 1), verbose=0, devices=THIS_PROCESS)

    def summary(self, input_shape: Any = None, print_fn: Callable[[str], Any] = print) -> None:
        """Print each layer's output shape and number of parameters.

        `input_shape` is that of one sample, without the batch axis. It is needed only if the
        model has not been called yet, and the layers are then sized by it. For several inputs it is
        a list or a dict of shapes.
        """
        inputs = self._inputs
        if input_shape is not None:
            inputs = self._as_arguments(placeholders(input_shape))
        with _loops.inferring(self):
            lines = summary_lines(self, inputs)
        self._inputs = inputs
        for line in lines:
            print_fn(line)

    def save(self, filepath: Any = None, *, filename: Any = None) -> None:
        """Write all that `rm.load_model` needs, in one step: an older file is never half replaced.

        A name that ends in .h5 or .hdf5 gets the weights alone, in ReNom's layout. `filename` is
        ReNom's word for `filepath`.
        """
        saving.save(self, _one_of(filepath, filename), whole=True)

    def save_weights(self, filepath: FilePath) -> None:
        """Write the weights and the running statistics alone."""
        saving.save(self, filepath, whole=False)

    def load_weights(self, filepath: FilePath) -> None:
        """Take the weights from a file of either kind. After an error, nothing has changed."""
        saving.load_weights(self, filepath)

    def load(self, filepath: Any = None, *, filename: Any = None) -> None:
        """ReNom's name for `load_weights`."""
        saving.load_weights(self, _one_of(filepath, filename))

    def _exact_inputs(self, x: Any) -> Any:
        return x

    def _samples_of(self, x: Any, y: Any, sample_weight: Any, prefix: str = "") -> Samples:
        samples = Samples.of(x, y, sample_weight, self._takes_one_array(), prefix)
        return samples._replace(x=self._exact_inputs(samples.x))

    def _samples(self, x: Any, y: Any, sample_weight: Any, prefix: str = "") -> Samples:
        samples = self._samples_of(x, y, sample_weight, prefix)
        if not samples.size:
            raise ValueError(f"{prefix}x has no samples, but at least one is needed.")
        samples.check_finite(prefix)
        return samples

    def _source(self, x: Any, y: Any, sample_weight: Any, batch_size: int | None) -> Source:
        if not comes_in_batches(x):
            return ArraySource(self._samples(x, y, sample_weight), batch_size)
        if y is not None or sample_weight is not None:
            raise ValueError(
                f"x is a {type(x).__name__}, which gives batches, so those must hold y and any "
                "sample_weight. If it holds samples, make it an array."
            )
        return IterableSource(x, batch_size, self._samples_of)

    def _validation_source(self, data: Any, batch_size: int | None) -> Source:
        # In a tuple, even a first part that is a tuple of arrays is x.
        if not isinstance(data, tuple) and comes_in_batches(data):
            return self._source(data, None, None, batch_size)
        if not isinstance(data, tuple | list) or not 1 <= len(data) <= 3:
            raise ValueError("validation_data is (x, y), (x, y, sample_weight), or gives batches.")
        x, y, weights = (*data, None, None)[:3]
        return ArraySource(self._samples(x, y, weights, "validation "), batch_size)

    def _try_other_shapes(self, source: Source, held_out: Source | None) -> None:
        """Validation samples of another shape may or may not fit. Find out before training."""
        if not isinstance(source, ArraySource) or not isinstance(held_out, ArraySource):
            return
        samples = source.samples, held_out.samples
        shapes = [{(name, a.shape[1:]) for name, a in each.named()} for each in samples]
        if (shapes[0] ^ shapes[1]) - {("sample_weight", ())}:
            stepping = _loops.stepping(self, self.test_step, _loops.inferring)
            with _loops.measuring(self), stepping as run:
                for name, each in zip(("training", "validation"), samples, strict=True):
                    try:
                        run(each.rows(slice(1)).as_batch())
                    except ValueError as error:
                        error.add_note(f"This was met on the first sample of the {name} data.")
                        raise


@contextlib.contextmanager
def _running(
    where: Alone,
    ours: list[Callback],
    given: Iterable[Callback] | None,
    settings: Mapping[str, Any],
    **feeds: Feed | None,
) -> Iterator[CallbackList]:
    with contextlib.ExitStack() as stack:
        given = [given] if isinstance(given, Callback) else list(given or ())
        for feed in filter(None, feeds.values()):
            stack.enter_context(feed.running())
        callbacks = where.callbacks(given, ours, where.model, settings)
        for kind, source in ((kind, feed.source) for kind, feed in feeds.items() if feed):
            source.may_change = any(map(runs_users_code, given))
            source.may_change_in_epoch = edits_between_steps(callbacks, kind)
        stack.callback(callbacks.call, "_close")
        yield callbacks


def _one_of(filepath: Any, filename: Any) -> FilePath:
    if (filepath is None) == (filename is None):
        raise TypeError("Give the file's name once, as filepath or as filename.")
    return filename if filepath is None else filepath


def _steps(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value, 1)


def _results(logs: dict[str, float], return_dict: bool) -> Any:
    values = list(logs.values())
    return logs if return_dict else values[0] if len(values) == 1 else values


def load_model(
    filepath: FilePath, custom_objects: Mapping[str, Any] | None = None, compile: bool = True
) -> Any:
    """The model that `Model.save` wrote, with its optimiser's state unless `compile` is false.

    `custom_objects` gives your own classes and functions, by name. No code in the file is run.
    """
    return saving.load_model(filepath, custom_objects or {}, compile)
