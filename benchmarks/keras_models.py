"""The large models that are written with Keras's names. `keras` is the real package, or ours."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.workloads import Task, Transformer, Workload


def channels_last(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def size_of(model: Any) -> int:
    return sum(math.prod(each.shape) for each in model.trainable_weights)


def input_for(keras: Any, workload: Workload) -> Any:
    channels, *rest = workload.sample_shape
    return keras.Input((*rest, channels), dtype="int32" if workload.tokens else "float32")


def blocks(keras: Any, x: Any, sizes: Transformer, is_causal: bool) -> Any:
    layers = keras.layers

    class Positions(keras.Layer):
        def build(self, shape: Any) -> None:
            self.table = self.add_weight(shape=shape[1:], initializer="random_normal")

        def call(self, x: Any) -> Any:
            return x + self.table

    x = Positions()(x)
    for _ in range(sizes.blocks):
        seen = layers.LayerNormalization(epsilon=1e-5)(x)
        attention = layers.MultiHeadAttention(sizes.heads, sizes.width // sizes.heads)
        x = x + attention(seen, seen, use_causal_mask=is_causal)
        wide = layers.Dense(4 * sizes.width, "gelu")(layers.LayerNormalization(epsilon=1e-5)(x))
        x = x + layers.Dense(sizes.width)(wide)
    return layers.LayerNormalization(epsilon=1e-5)(x)


def gpt(keras: Any, x: Any, workload: Workload) -> Any:
    x = keras.layers.Embedding(workload.tokens, workload.sizes.width)(x)
    x = blocks(keras, x, workload.sizes, is_causal=True)
    return keras.layers.Dense(workload.tokens, use_bias=False)(x)


def encoder(keras: Any, x: Any, workload: Workload) -> Any:
    x = keras.layers.Embedding(workload.tokens, workload.sizes.width)(x)
    x = blocks(keras, x, workload.sizes, is_causal=False)
    return keras.layers.Dense(2)(keras.layers.GlobalAveragePooling1D()(x))


def mobilenet(keras: Any, x: Any, workload: Workload) -> Any:
    layers = keras.layers

    def normalized(x: Any) -> Any:
        return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)

    def activated(x: Any) -> Any:
        return layers.ReLU(6)(normalized(x))

    x = activated(layers.Conv2D(32, 3, 2, "same", use_bias=False)(x))
    for width, count, first_stride, expansion in workload.sizes:
        for block, stride in enumerate([first_stride] + [1] * (count - 1)):
            y = x
            if expansion > 1:
                y = activated(layers.Conv2D(expansion * x.shape[-1], 1, use_bias=False)(y))
            y = activated(layers.DepthwiseConv2D(3, stride, "same", use_bias=False)(y))
            y = normalized(layers.Conv2D(width, 1, use_bias=False)(y))
            x = x + y if block else y
    x = activated(layers.Conv2D(1280, 1, use_bias=False)(x))
    return layers.Dense(workloads.IMAGENET_CLASSES)(layers.GlobalAveragePooling2D()(x))


MODELS = {"gpt": gpt, "encoder": encoder, "mobilenet": mobilenet}


def compiled(
    keras: Any, task: Task, scores: Callable[..., Any] | None = None, **options: Any
) -> Any:
    """In bfloat16. `scores` is a function like those above, by default the task's."""
    workload = task.workload
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    given = input_for(keras, workload)
    model = keras.Model(given, (scores or MODELS[task.name])(keras, given, workload))
    if workload.tokens:
        rate = workload.sizes.learning_rate
        optimizer = keras.optimizers.AdamW(rate, weight_decay=workloads.WEIGHT_DECAY)
    else:
        optimizer = keras.optimizers.SGD(workloads.LEARNING_RATE, workloads.MOMENTUM)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, **options)
    return model
