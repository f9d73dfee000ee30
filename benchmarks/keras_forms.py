"""Times `cnn` and `resnet` written with renom_like.keras beside their top-level forms, in turns.

It first checks that both forms run the same ops but for views, and fails above a ratio of 1.05.
"""

import argparse
import os
import sys
import time
from typing import Any

import numpy as np

import renom_like as rm
from benchmarks import ours
from benchmarks.workloads import CLASSES, WORKLOADS
from renom_like import keras
from renom_like.core._deferred import Effect
from renom_like.core._views import Reshape, Transpose
from renom_like.keras import layers
from renom_like.layers._fused_cross_entropy import Beside
from renom_like.layers._weight_views import Viewed

LIMIT = 1.05
# Fused ops that may have taken in no more than a view, and the plain ones.
WITH_VIEWS = {"FusedConvolution": "Convolution", "FlattenedDot": "dot"}


def cnn() -> keras.Model:
    return keras.Sequential([
        keras.Input((28, 28, 1)),
        layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Dropout(0.5), layers.Flatten(), layers.Dense(CLASSES),
    ])  # fmt: skip


def normalized_conv(x: Any, channels: int, size: int = 3, stride: int = 1) -> Any:
    x = layers.Conv2D(channels, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


def resnet() -> keras.Model:
    images = keras.Input((32, 32, 3))
    x = layers.ReLU()(normalized_conv(images, 32))
    for channels, stride in ((32, 1), (64, 2), (128, 2)):
        y = normalized_conv(layers.ReLU()(normalized_conv(x, channels, 3, stride)), channels)
        x = layers.ReLU()(y + (normalized_conv(x, channels, 1, stride) if stride > 1 else x))
    return keras.Model(images, layers.Dense(CLASSES)(layers.GlobalAveragePooling2D()(x)))


MODELS = {"cnn": cnn, "resnet": resnet}


def forms(name: str, x: np.ndarray) -> list[tuple[Any, np.ndarray]]:
    """The top-level model and Keras's, compiled, each with the images x as it takes them."""
    plain, other = ours.MODELS[name](), MODELS[name]()
    plain.compile(rm.Adam(), "softmax_cross_entropy")
    other.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return [(plain, x), (other, np.ascontiguousarray(x.transpose(0, 2, 3, 1)))]


def ops_of(model: Any) -> list[str]:
    """The ops of its latest step, after the rewrites, with what each has taken in."""
    *_, program = model._prepared._programs.values()
    found = []
    for each in program._instructions:
        op = each.apply.__self__
        if not issubclass(op, (Reshape, Transpose, Viewed, Beside, Effect)):
            name = WITH_VIEWS.get(op.__name__, op.__name__)
            found.append("+".join([name, *filter(each.settings.get, ("relu", "pool"))]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if options.gpu and os.environ.get("CUDASIM"):
        parser.error("the simulated device has no speed to measure")
    rm.set_cuda_active(options.gpu)
    if rm.is_cuda_active() != options.gpu:
        sys.exit("There is no usable GPU. See: python -m renom_like check")
    print(
        "Best ms per step.\n\n| Workload | Top level | Keras's names | Ratio |\n|---|---|---|---|"
    )
    ratios = []
    for name in MODELS:
        rm.set_renom_seed(0)
        workload = WORKLOADS[name]
        x, y = workload.data()
        pair = forms(name, x)
        seconds, losses = np.empty((2, options.rounds + 1, 2))
        for turn in range(options.rounds + 1):
            for at in (turn % 2, 1 - turn % 2):
                (model, images), start = pair[at], time.perf_counter()
                history = model.fit(images, y, workload.batch_size, verbose=0).history
                seconds[turn, at], losses[turn, at] = time.perf_counter() - start, *history["loss"]
            lists = [ops_of(model) for model, _ in pair]
            if lists[0] != lists[1]:
                sys.exit(f"The forms of {name} run different ops:\n{lists[0]}\n{lists[1]}")
        if not (losses[-1] < 0.95 * losses[0]).all():
            sys.exit(f"A form of {name} did not learn: the losses were {losses.T}.")
        first, second = 1000 * seconds[1:].min(axis=0) / workload.steps
        ratios.append(second / first)
        print(f"| {name} | {first:.3g} | {second:.3g} | {ratios[-1]:.3f} |", flush=True)
    if max(ratios) > LIMIT:
        sys.exit(f"A ratio is above {LIMIT}.")


if __name__ == "__main__":
    main()
