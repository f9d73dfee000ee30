"""Models small enough to work out by hand."""

import numpy as np

import renom_like as rm


class Scale(rm.Model):
    """x times one weight. It keeps the batches that it has seen."""

    def __init__(self, weight=1.0):
        self.params = {"w": rm.Variable(np.array([weight]))}
        self.seen = []

    def forward(self, x):
        self.seen.append(np.array(rm.to_value(x)))
        return x * self.params.w

    @property
    def weight(self):
        return self.params.w.as_ndarray().item()


def plain_sgd(lr, **more):
    return rm.Sgd(lr, momentum=0, nesterov=False, **more)


def compiled(model, loss="mse", lr=0.0, **more):
    model.compile(plain_sgd(lr), loss, **more)
    return model


def mlp(outputs=3, loss="softmax_cross_entropy", optimizer="adam", **more):
    """Each one starts from the same weights, and shuffles in the same way."""
    rm.set_renom_seed(1)
    model = rm.Sequential([rm.Dense(5, input_size=4), rm.Tanh(), rm.Dense(outputs, input_size=5)])
    model.compile(optimizer, loss, **more)
    return model


def blobs(count=12):
    """Whole numbers from 0 to 9, which every type holds, and three classes."""
    x = np.random.default_rng(0).integers(10, size=(count, 4)).astype(np.float32)
    return x, np.arange(count) % 3


def column(*values):
    return np.array(values, np.float32)[:, None]


def fit(model, *data, **settings):
    return model.fit(*data, **{"verbose": 0} | settings).history


def same(first, second):
    return all(np.array_equal(a, b) for a, b in zip(first, second, strict=True))
