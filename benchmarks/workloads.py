"""The data of each workload, and how a contender is measured on it. It imports no contender."""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

CLASSES = 10
VOCABULARY = 10_000
# After one epoch to warm up, epochs are timed until both of these are reached.
LEAST_EPOCHS, LEAST_SECONDS = 2, 1.5
Data = tuple[np.ndarray, np.ndarray]


def patterns(generator: np.random.Generator, shape: tuple[int, ...], _: int) -> Data:
    """Noise with a pattern for each class, so that a model that trains shows a falling loss."""
    y = generator.integers(CLASSES, size=shape[0])
    patterns = generator.standard_normal((CLASSES, *shape[1:]), np.float32)
    # A level for each class and channel survives pooling, which the pattern does not.
    levels = generator.standard_normal((CLASSES, shape[1], *[1] * (len(shape) - 2)), np.float32)
    signals, x = (patterns + levels) / 4, generator.standard_normal(shape, np.float32)
    for sample, label in zip(x, y, strict=True):  # in place, to leave no peak in memory
        sample += signals[label]
    return x, y


def dark_pixels(generator: np.random.Generator, shape: tuple[int, ...], _: int) -> Data:
    """From 0 to 1, and far from the grey that an untrained generator draws."""
    x, y = patterns(generator, shape, 0)
    return 1 / (1 + np.exp(2 - x)), y


def label_at_the_end(generator: np.random.Generator, shape: tuple[int, ...], tokens: int) -> Data:
    y = generator.integers(CLASSES, size=shape[0])
    x = generator.integers(tokens, size=shape)
    x[:, -1] = y
    return x, y


def texts(generator: np.random.Generator, shape: tuple[int, ...], tokens: int) -> Data:
    """Tokens that follow Zipf's law, as words do, and the token after each."""
    words = (tokens ** generator.random((shape[0], shape[1] + 1))).astype(np.int64) - 1
    return words[:, :-1].copy(), words[:, 1:].copy()


def labelled_texts(generator: np.random.Generator, shape: tuple[int, ...], tokens: int) -> Data:
    """One of two classes, which is also every fourth token."""
    x, y = texts(generator, shape, tokens)[0], generator.integers(2, size=shape[0])
    x[:, ::4] = y[:, None]
    return x, y


class Transformer(NamedTuple):
    blocks: int
    width: int
    heads: int
    learning_rate: float


class Workload(NamedTuple):
    sample_shape: tuple[int, ...]
    batch_size: int
    steps: int
    draw: Callable[[np.random.Generator, tuple[int, ...], int], Data] = patterns
    tokens: int = 0
    # A large model's sizes. Such a model runs in bfloat16, and on a GPU only.
    sizes: Any = None

    def data(self) -> Data:
        shape = self.batch_size * self.steps, *self.sample_shape
        return self.draw(np.random.default_rng(0), shape, self.tokens)


# Of each stage: the width, the blocks and the stride; for MobileNetV2 also the expansion.
RESNET50 = (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)
MOBILENET = (
    (16, 1, 1, 1), (24, 2, 2, 6), (32, 3, 2, 6), (64, 4, 2, 6), (96, 3, 1, 6), (160, 3, 2, 6),
    (320, 1, 1, 6),
)  # fmt: skip
GPT2 = Transformer(12, 768, 12, 1e-4)
IMAGENET_CLASSES = 1000
LEARNING_RATE, MOMENTUM, WEIGHT_DECAY = 0.01, 0.9, 0.01  # SGD's two, and AdamW's
# As in examples/gan.py.
LATENT, GAN_RATE, GAN_BETA = 16, 0.002, 0.5

ON_THE_CPU = {
    "tiny": Workload((20,), 32, 500),
    "mlp": Workload((784,), 128, 100),
    "cnn": Workload((1, 28, 28), 128, 40),
    "resnet": Workload((3, 32, 32), 64, 10),
    "lstm": Workload((64,), 64, 15, label_at_the_end, VOCABULARY),
}
WORKLOADS = ON_THE_CPU | {
    "gan": Workload((64,), 64, 200, dark_pixels),
    "resnet50": Workload((3, 224, 224), 256, 16, sizes=RESNET50),
    "mobilenet": Workload((3, 224, 224), 256, 8, sizes=MOBILENET),
    "gpt": Workload((1024,), 16, 8, texts, 50_304, GPT2),
    "encoder": Workload((128,), 128, 16, labelled_texts, 50_304, GPT2),
}
# On a GPU a small model's epoch has so many steps at least, or its fixed costs would be timed.
LEAST_GPU_STEPS = 200
# What a rehearsal changes, so that the simulated device gets through.
_FEW = {"batch_size": 4, "steps": 3}
_SMALL_TEXTS = _FEW | {"sample_shape": (8,), "tokens": 64, "sizes": Transformer(2, 16, 2, 0.01)}
CUTS: dict[str, dict[str, Any]] = {
    "tiny": {"steps": 30},
    "mlp": _FEW,
    "cnn": _FEW,
    "resnet": _FEW | {"sample_shape": (3, 8, 8)},
    "lstm": _FEW | {"sample_shape": (4,)},
    "gan": {"batch_size": 16, "steps": 15},
    "resnet50": _FEW | {"sample_shape": (3, 16, 16), "sizes": RESNET50[:1]},
    "mobilenet": _FEW | {"sample_shape": (3, 8, 8), "sizes": MOBILENET[:2]},
    "gpt": _SMALL_TEXTS,
    "encoder": _SMALL_TEXTS,
}


class Task(NamedTuple):
    """What a contender's process is asked to do."""

    name: str
    gpu: bool = False
    tf32: bool = False  # on; else as the library has it
    rehearsal: bool = False
    setup: str = "plain"
    scale: int = 1  # of the number of samples

    @property
    def workload(self) -> Workload:
        plain = WORKLOADS[self.name]
        if self.rehearsal:
            return plain._replace(**CUTS[self.name])
        least = LEAST_GPU_STEPS if self.gpu and not plain.sizes else 0
        return plain._replace(steps=max(plain.steps, least) * self.scale)

    def arguments(self) -> list[str]:
        flags = ["--tf32"] * self.tf32 + ["--rehearsal"] * self.rehearsal
        return [self.name, *flags, f"--setup={self.setup}", f"--scale={self.scale}"]

    @classmethod
    def parsed(cls, *setups: str, gpu: bool = False) -> "Task":
        parser = argparse.ArgumentParser()
        parser.add_argument("name", choices=WORKLOADS if gpu else ON_THE_CPU)
        if gpu:
            parser.add_argument("--tf32", action="store_true")
            parser.add_argument("--rehearsal", action="store_true")
        parser.add_argument("--setup", choices=["plain", *setups], default="plain")
        parser.add_argument("--scale", type=int, default=1)
        return cls(gpu=gpu, **vars(parser.parse_args()))


def megabytes(field: str = "VmRSS") -> float:
    """This process's resident memory: now, or with "VmHWM" at its peak."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 1024


def report(
    workload: Workload, epoch: Callable[[], float], parameters: Callable[[], int], resident: float
) -> None:
    """`epoch` returns its loss, so it waits for the device. `resident` is the memory that the
    process had with its library imported and its data made."""
    losses, seconds = [epoch()], []
    while len(seconds) < LEAST_EPOCHS or sum(seconds) < LEAST_SECONDS:
        start = time.perf_counter()
        losses.append(epoch())
        seconds.append(time.perf_counter() - start)
    ms, growth = 1000 * min(seconds) / workload.steps, megabytes("VmHWM") - resident
    result = {"ms": ms, "mean_ms": 1000 * sum(seconds) / len(seconds) / workload.steps}
    json.dump(result | {"growth": growth, "losses": losses, "size": parameters()}, sys.stdout)
