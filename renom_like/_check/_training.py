"""Whole captured steps of `fit`, against eager ones on the CPU."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import renom_like as rm
from renom_like.cuda._trials import difference
from renom_like.errors import CaptureWarning

_SAMPLES, _BATCH_SIZE = 16, 4


def _images() -> list[Callable[..., rm.Node]]:
    return [
        rm.Conv2d(8, filter=3), rm.BatchNormalize(mode="feature", momentum=0.1), rm.Relu(),
        rm.MaxPool2d(filter=2, stride=2), rm.Dropout(0.25), rm.Flatten(), rm.Dense(3),
    ]  # fmt: skip


# Each model's layers, and the shape of a sample.
MODELS: dict[str, tuple[Callable[[], list[Any]], tuple[int, ...]]] = {
    "convolutional": (_images, (4, 6, 6)),
    "recurrent": (lambda: [rm.ChainedLSTM(16), rm.Dense(3)], (5, 8)),
}


def _trained(name: str, capture: bool) -> np.ndarray:
    layers, shape = MODELS[name]
    rm.set_renom_seed(0)
    x, y = np.random.standard_normal((_SAMPLES, *shape)), np.arange(_SAMPLES) % 3
    model = rm.Sequential(layers())
    model.compile(rm.Sgd(0.05), "softmax_cross_entropy", metrics=["accuracy"], capture=capture)
    history = model.fit(x, y, _BATCH_SIZE, verbose=0).history
    results = *history.values(), model.predict(x, _BATCH_SIZE, verbose=0), *model.get_weights()
    return np.concatenate([np.ravel(each) for each in results])


def captured_difference(name: str) -> float:
    """In the logs, the predictions and the weights after an epoch. An eager step is a failure."""
    with warnings.catch_warnings(), rm.config.using(precision=np.float32):
        warnings.simplefilter("error", CaptureWarning)
        actual = _trained(name, capture=True)
    with rm.use_cuda(False), rm.config.using(precision=np.float32):
        expected = _trained(name, capture=False)
    return difference([actual], [expected])
