"""One workload through `fit`, on the CPU: python -m benchmarks.ours WORKLOAD"""

import runpy
from pathlib import Path

import numpy as np

import renom_like as rm
from benchmarks import keras_models, workloads
from benchmarks.workloads import CLASSES, VOCABULARY, Task, Workload, megabytes, report


def normalized_conv(channels: int, filter: int = 3, stride: int = 1) -> rm.Sequential:
    conv = rm.Conv2d(channels, filter, padding=filter // 2, stride=stride, ignore_bias=True)
    ones = rm.utility.initializer.Constant(1)
    return rm.Sequential([conv, rm.BatchNormalize(mode="feature", momentum=0.1, initializer=ones)])


class Block(rm.Model):
    def __init__(self, channels: int, stride: int) -> None:
        self.first = normalized_conv(channels, stride=stride)
        self.second = normalized_conv(channels)
        self.shortcut = normalized_conv(channels, 1, stride) if stride > 1 else rm.Sequential()

    def forward(self, x: rm.Node) -> rm.Node:
        return rm.relu(self.second(rm.relu(self.first(x))) + self.shortcut(x))


class ResNet(rm.Model):
    def __init__(self) -> None:
        self.stem = normalized_conv(32)
        self.blocks = rm.Sequential([Block(32, 1), Block(64, 2), Block(128, 2)])
        self.head = rm.Dense(CLASSES)

    def forward(self, x: rm.Node) -> rm.Node:
        return self.head(rm.mean(self.blocks(rm.relu(self.stem(x))), axis=(2, 3)))


MODELS = {
    "tiny": lambda: rm.Sequential([rm.Dense(64), rm.Relu(), rm.Dense(CLASSES)]),
    "mlp": lambda: rm.Sequential(
        [rm.Dense(512), rm.Relu(), rm.Dense(512), rm.Relu(), rm.Dense(CLASSES)]
    ),
    "cnn": lambda: rm.Sequential([
        rm.Conv2d(32, filter=3), rm.Relu(), rm.MaxPool2d(filter=2, stride=2),
        rm.Conv2d(64, filter=3), rm.Relu(), rm.MaxPool2d(filter=2, stride=2),
        rm.Dropout(0.5), rm.Flatten(), rm.Dense(CLASSES),
    ]),
    "resnet": ResNet,
    "lstm": lambda: rm.Sequential(
        [rm.Embedding(128, VOCABULARY), rm.ChainedLSTM(256), rm.Dense(CLASSES)]
    ),
}  # fmt: skip


def resnet50(workload: Workload) -> rm.Model:
    model = rm.models.ResNet50()
    for stage in range(len(workload.sizes), 4):  # those that a rehearsal leaves out
        setattr(model, f"layer{stage + 1}", rm.Sequential())
        model.fc = rm.Dense(workloads.IMAGENET_CLASSES)
    return model


def compiled(task: Task, capture: bool | str = "auto") -> rm.Model:
    if task.name in keras_models.MODELS:
        from renom_like import keras

        return keras_models.compiled(keras, task, run_eagerly=not capture)
    if task.name == "gan":
        model = runpy.run_path(str(Path(__file__).parents[1] / "examples/gan.py"))["Gan"]()
        model.compile(rm.Adam(workloads.GAN_RATE, b=workloads.GAN_BETA), capture=capture)
        return model
    if task.name == "resnet50":
        model, narrow = resnet50(task.workload), "bfloat16"
        optimizer = rm.Sgd(workloads.LEARNING_RATE, workloads.MOMENTUM)
    else:
        model, narrow, optimizer = MODELS[task.name](), None, rm.Adam()
    model.compile(optimizer, "softmax_cross_entropy", mixed_precision=narrow, capture=capture)
    return model


def arrays(task: Task, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """As that model's `fit` takes them."""
    if task.name in keras_models.MODELS:
        return keras_models.channels_last(x), y
    return x, None if task.name == "gan" else y


def size_of(model: rm.Model) -> int:
    if hasattr(model, "trainable_weights"):
        return keras_models.size_of(model)
    return sum(each.size for layer in model.iter_models() for each in layer.params.values())


def main(task: Task) -> None:
    rm.set_cuda_active(False)
    rm.set_renom_seed(0)
    workload = task.workload
    x, y = workload.data()
    resident = megabytes()
    model = compiled(task)
    report(
        workload,
        lambda: model.fit(x, y, workload.batch_size, verbose=0).history["loss"][0],
        lambda: size_of(model),
        resident,
    )


if __name__ == "__main__":
    main(Task.parsed())
