"""A layer or a Variable is trained, listed and saved wherever the model holds it."""

import argparse
import collections
import copy
import dataclasses
import logging
import types

import numpy as np
import pytest

import renom_like as rm

X = np.random.default_rng(0).normal(size=(8, 3))
Y = X[:, :2] * 2


@dataclasses.dataclass
class Data:
    held: object


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    held: object


class Slotted:
    __slots__ = ("held", "unset")

    def __init__(self, held):
        self.held, self.unset = held, None
        del self.unset


class Plain:
    def __init__(self, held):
        self.held, self.itself = held, self

    def __call__(self, x):
        return self.held(x)


class Bag(dict):
    def __init__(self, held):
        self.held = held


def nested(held):
    for _ in range(12):
        held = [held]
    return held


def innermost(held):
    return innermost(held[0]) if isinstance(held, list) else held


def objects(held):
    array = np.empty(1, object)
    array[0] = held
    return array


def by_name(holder):
    return holder.held


def first(holder):
    return next(iter(holder))


HOLDERS = {
    "dataclass": (Data, by_name),
    "frozen dataclass": (Frozen, by_name),
    "slots": (Slotted, by_name),
    "object": (Plain, by_name),
    "attribute of a dict": (Bag, by_name),
    "namespace": (lambda held: types.SimpleNamespace(held=held), by_name),
    "arguments": (lambda held: argparse.Namespace(held=held), by_name),
    "namedtuple": (collections.namedtuple("Pair", "held"), by_name),
    "deque": (lambda held: collections.deque([held]), first),
    "UserList": (lambda held: collections.UserList([held]), first),
    "ChainMap": (lambda held: collections.ChainMap({"k": held}), lambda h: h["k"]),
    "mapping proxy": (lambda held: types.MappingProxyType({"k": held}), lambda h: h["k"]),
    "array": (objects, first),
    "deep list": (nested, innermost),
    "mixed": (lambda held: [Data({"k": Plain(held)})], lambda h: h[0].held["k"].held),
}
FOR_LAYERS = {"set": (lambda held: {held}, first), "key": (lambda held: {held: 1}, first)}


class Holding(rm.Model):
    def __init__(self, kind):
        self.kind = kind
        self.layer = (HOLDERS | FOR_LAYERS)[kind][0](rm.Dense(2, input_size=(3,)))
        self.scale = HOLDERS.get(kind, HOLDERS["dataclass"])[0](rm.Variable(np.ones(2)))

    def parts(self):
        take_scale = HOLDERS.get(self.kind, HOLDERS["dataclass"])[1]
        return (HOLDERS | FOR_LAYERS)[self.kind][1](self.layer), take_scale(self.scale)

    def forward(self, x):
        layer, scale = self.parts()
        return layer(x) * scale


@pytest.mark.parametrize("kind", HOLDERS | FOR_LAYERS)
def test_it_is_trained_listed_and_saved(kind, device, tmp_path):
    model = Holding(kind)
    before = model.get_weights()
    assert [each.shape for each in before] == [(2,), (3, 2), (1, 2)]
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    assert all((a != b).all() for a, b in zip(before, model.get_weights(), strict=True))
    model.save_weights(tmp_path / "weights")
    other = Holding(kind)
    other.load_weights(tmp_path / "weights")
    np.testing.assert_array_equal(other.predict(X, verbose=0), model.predict(X, verbose=0))


def test_a_callable_object_in_a_sequential():
    inner = rm.Dense(2, input_size=(3,))
    model = rm.Sequential([Plain(inner)])
    assert list(model.get_models("root")) == [("root", model), ("root.l0.held", inner)]


def test_a_set_is_in_the_order_in_which_its_layers_were_made():
    model, layers = rm.Model(), [rm.Dense(1) for _ in range(20)]
    model.layers = set(layers)
    assert list(model.iter_models())[1:] == layers


def test_a_second_holder_renames_nothing():
    model, a, b = rm.Model(), rm.Model(), rm.Dense(1)
    model.notes, a.notes = Data(a), Data(b)
    model.a, model.b = a, b
    assert [path for path, _ in model.get_models("root")] == ["root", "root.a", "root.b"]


@pytest.mark.parametrize("holder", [lambda held: held, Data])
def test_a_model_around_a_layer_is_not_its_child(holder):
    model, inner, sibling = rm.Model(), rm.Dense(1), rm.Dense(1)
    model.inner, model.sibling = holder(inner), sibling
    inner.context = Data(model)
    inner.trainable = False
    assert model.trainable and sibling.trainable
    assert inner in model.iter_models()


def test_data_and_the_rest_of_the_process_are_not_searched():
    class Sample:
        reads = 0

        @property
        def __class__(self):
            Sample.reads += 1
            return Sample

    model = rm.Model()
    model.memory = collections.deque(Sample() for _ in range(5000))
    model.log = logging.Logger("holder")
    model.log.context = rm.Dense(1)
    model.many = Data([rm.Dense(1) for _ in range(1100)])
    assert len(list(model.iter_models())) == 1101
    assert Sample.reads < 100


class OfClass(rm.Model):
    second, first = [rm.Dense(2, input_size=(2,))], rm.Dense(2, input_size=(3,))

    def forward(self, x):
        return self.second[0](self.first(x))


def test_layers_in_the_body_of_a_class(device, tmp_path):
    model = copy.deepcopy(OfClass())
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    assert [(a != b).all() for a, b in zip(before, model.get_weights(), strict=True)] == [True] * 4
    model.save(tmp_path / "model")
    loaded = rm.load_model(tmp_path / "model", {"OfClass": OfClass})
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))
