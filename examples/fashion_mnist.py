"""Train a convolutional net on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research).

The four IDX files are read from a folder, gzipped or not. Those that it lacks are downloaded.
To choose it, set RENOM_DATASETS to the folder that holds fashion-mnist/.

A GPU from Ampere on computes in bfloat16. With --compare, the same run is then made on the CPU in
float32, from the same weights, order and dropout masks, and the two runs' losses are printed.
"""

import argparse

import numpy as np

import renom_like as rm
from renom_like.keras.datasets import fashion_mnist


def train(options: argparse.Namespace) -> list[float]:
    """Prints the test accuracy, and gives each epoch's loss."""
    (x, y), (x_test, y_test) = (
        (images[: options.samples, None] / np.float32(255), labels[: options.samples])
        for images, labels in fashion_mnist.load_data()
    )
    has_bfloat16 = rm.is_cuda_active() and rm.cuGetDeviceProperty(rm.cuGetDevice())["major"] >= 8

    rm.set_renom_seed(options.seed)
    model = rm.Sequential([
        rm.Conv2d(32, filter=3), rm.Relu(), rm.MaxPool2d(filter=2, stride=2),
        rm.Conv2d(64, filter=3), rm.Relu(), rm.MaxPool2d(filter=2, stride=2),
        rm.Flatten(), rm.Dropout(0.5), rm.Dense(10),
    ])  # fmt: skip
    model.compile(
        optimizer=rm.Adam(),
        loss="softmax_cross_entropy",
        metrics=["accuracy"],
        mixed_precision="bfloat16" if has_bfloat16 else None,
    )
    history = model.fit(x, y, epochs=options.epochs, batch_size=options.batch_size)
    _, accuracy = model.evaluate(x_test, y_test, batch_size=500, verbose=0)
    print(f"Test accuracy: {accuracy:.2%}")
    return history.history["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--samples", type=int, help="use only the first so many images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--compare", action="store_true", help="then train on the CPU too")
    options = parser.parse_args()
    if options.compare and not rm.is_cuda_active():
        parser.error("--compare needs a GPU: see python -m renom_like check")
    losses = train(options)
    if options.compare:
        with rm.use_cuda(False):
            expected = train(options)
        for epoch, (gpu, cpu) in enumerate(zip(losses, expected, strict=True), 1):
            print(f"Epoch {epoch}: loss {gpu:.4f} on the GPU, {cpu:.4f} on the CPU")


if __name__ == "__main__":
    main()
