"""One workload in Keras on JAX, on the CPU: python -m benchmarks.keras_jax WORKLOAD"""

import os
from typing import Any

from benchmarks import keras_models
from benchmarks.workloads import (
    CLASSES,
    IMAGENET_CLASSES,
    VOCABULARY,
    Task,
    Workload,
    megabytes,
    report,
)

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
from keras import layers


def normalized_conv(x: Any, channels: int, size: int = 3, stride: int = 1) -> Any:
    x = layers.Conv2D(channels, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization(momentum=0.9)(x)


def resnet(x: Any) -> Any:
    x = keras.ops.relu(normalized_conv(x, 32))
    for channels, stride in (32, 1), (64, 2), (128, 2):
        shortcut = normalized_conv(x, channels, 1, stride) if stride > 1 else x
        x = keras.ops.relu(normalized_conv(x, channels, stride=stride))
        x = keras.ops.relu(normalized_conv(x, channels) + shortcut)
    return layers.GlobalAveragePooling2D()(x)


def resnet50(keras: Any, x: Any, workload: Workload) -> Any:
    x = layers.MaxPool2D(3, 2, "same")(keras.ops.relu(normalized_conv(x, 64, 7, 2)))
    for width, blocks, first_stride in workload.sizes:
        for block, stride in enumerate([first_stride] + [1] * (blocks - 1)):
            shortcut = x if block else normalized_conv(x, 4 * width, 1, stride)
            x = keras.ops.relu(normalized_conv(x, width, 1))
            x = keras.ops.relu(normalized_conv(x, width, 3, stride))
            x = keras.ops.relu(normalized_conv(x, 4 * width, 1) + shortcut)
    return layers.Dense(IMAGENET_CLASSES)(layers.GlobalAveragePooling2D()(x))


# Each without its last dense layer.
MODELS = {
    "tiny": lambda: [layers.Dense(64, "relu")],
    "mlp": lambda: [layers.Dense(512, "relu"), layers.Dense(512, "relu")],
    "cnn": lambda: [
        layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D(),
        layers.Conv2D(64, 3, activation="relu"), layers.MaxPool2D(),
        layers.Dropout(0.5), layers.Flatten(),
    ],
    "resnet": lambda: [resnet],
    "lstm": lambda: [layers.Embedding(VOCABULARY, 128), layers.LSTM(256)],
}  # fmt: skip


def compiled(task: Task) -> keras.Model:
    if task.name in keras_models.MODELS:
        return keras_models.compiled(keras, task)
    if task.name == "resnet50":
        return keras_models.compiled(keras, task, resnet50)
    given = scores = keras_models.input_for(keras, task.workload)
    for layer in *MODELS[task.name](), layers.Dense(CLASSES):
        scores = layer(scores)
    model = keras.Model(given, scores)
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def main(task: Task) -> None:
    jax.config.update("jax_platforms", "cpu")
    keras.utils.set_random_seed(0)
    workload = task.workload
    x, y = workload.data()
    x = keras_models.channels_last(x)
    resident = megabytes()
    model = compiled(task)
    report(
        workload,
        lambda: model.fit(x, y, workload.batch_size, verbose=0).history["loss"][0],
        lambda: keras_models.size_of(model),
        resident,
    )


if __name__ == "__main__":
    main(Task.parsed())
