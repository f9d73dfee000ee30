"""What counts as a model's part: a closure's layer does, its trainer's other models do not."""

import copy
import functools
import types

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)


def apply(layer, x):
    return layer(x)


HOLDERS = {
    "closure": lambda layer: lambda x: layer(x),
    "default": lambda layer: lambda x, layers=(layer,): layers[0](x),
    "partial": lambda layer: functools.partial(apply, layer),
    "the layer's partial": functools.partial,
    "nested": lambda layer: rm.Sequential([functools.partial(lambda x: layer(x))]),
}


class Closing(rm.Model):
    def __init__(self, holder):
        self.first = HOLDERS[holder](rm.Dense(3))
        self.last = rm.Dense(3)

    def forward(self, x):
        return self.last(self.first(x))


def trained(model, **options):
    model(X)
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(X, X, verbose=0, **options)
    return [(a != b).any() for a, b in zip(before, model.get_weights(), strict=True)]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_functions_layer_is_trained_copied_and_saved(holder, tmp_path):
    model = Closing(holder)
    assert trained(model) == [True] * 4
    expected = model.predict(X, verbose=0)
    list(model.iter_models())[-1].trainable = False
    model.save(tmp_path / "m.keras")
    model.save(tmp_path / "m.h5")
    fresh = Closing(holder)
    fresh.load(tmp_path / "m.h5")
    loaded, copied = rm.load_model(tmp_path / "m.keras", {"Closing": Closing}), copy.deepcopy(model)
    clone = keras.models.clone_model(model)
    model.set_weights([0 * each for each in model.get_weights()])
    for other in (fresh, loaded, copied):
        np.testing.assert_allclose(other.predict(X, verbose=0), expected, rtol=1e-6)
    for other in (loaded, copied, clone):
        assert trained(other) == [True, True, False, False]
    assert not any(each.any() for each in model.get_weights())


@pytest.mark.parametrize("holder", ["closure", "nested"])
def test_each_replica_has_its_own(holder, two_gpus):
    weights = []
    for devices in ([0], [0, 1]):
        rm.set_renom_seed(0)
        model = Closing(holder)
        assert all(trained(model, devices=devices, batch_size=4))
        weights.append(model.get_weights())
    for pair in zip(*weights, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-6)


@pytest.mark.parametrize("capture", ["auto", False])
def test_a_layer_that_the_model_does_not_hold_is_refused_unless_frozen(capture):
    outside = rm.Dense(3)

    class Borrowing(rm.Model):
        def __init__(self):
            self.last = rm.Dense(3)

        def forward(self, x):
            return self.last(outside(x))

    model = Borrowing()
    model.compile("sgd", "mse", capture=capture)
    with pytest.raises(ValueError, match="Borrowing calls a Dense that it does not hold"):
        model.fit(X, X, verbose=0)
    outside.trainable = False
    assert all(trained(model))


def test_a_trainers_other_models_are_not_parts():
    first, second = (rm.Sequential([rm.Dense(3, (3,))]) for _ in range(2))
    trainer = types.SimpleNamespace(models=[first, second], scale=rm.Variable(np.ones(1)))
    first.trainer = second.trainer = second[0].trainer = trainer
    assert [len(each.get_weights()) for each in (first, second)] == [2, 2]
    first.trainable = False
    assert second.trainable


def test_an_object_that_the_constructor_made_may_point_back():
    class Pointing(rm.Model):
        def __init__(self):
            self.parts = types.SimpleNamespace(owner=self, layer=rm.Dense(3))

        def forward(self, x):
            return self.parts.layer(x)

    assert trained(Pointing()) == [True, True]
