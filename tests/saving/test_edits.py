"""After any edit, a saved file, a clone, a deep copy and a pickle agree with the original."""

import collections
import copy
import dataclasses
import enum
import functools
import io
import itertools
import pickle
import random
import threading
import types

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, regularizers
from tests.saving.support import reloaded, same_bits, trains_alike
from tests.support import assert_close, normal

X, Y = normal(6, 4), normal(6, 4)
Pair = collections.namedtuple("Pair", "layer gain")


class Sign(enum.Enum):
    PLUS, MINUS = 1, -1


@dataclasses.dataclass(slots=True)
class Parts:
    layer: object
    gain: float


@dataclasses.dataclass
class Config:
    depth: int = 2
    gain: float = 1.5


class Shift:
    def __init__(self):
        self.by = np.random.rand()

    def __call__(self, x):
        return x + self.by


def halved(x):
    return x / 2


def doubled(x):
    return x * 2


def scaled(x, by):
    return x * by


class Block(rm.Model):
    def __init__(self, options):
        self.options, self.dense = options, rm.Dense(4)

    def forward(self, x):
        return self.dense(x) * self.options["k"]


class Drawn(rm.Model):
    """Its constructor never makes the same twice."""

    def __init__(self, config):
        self.config = config
        self.order = np.random.permutation(4).tolist()
        self.space = types.SimpleNamespace(k=np.random.rand(), layer=rm.Dense(4))
        self.parts = Parts(rm.Dense(4), np.random.rand())
        self.pair = Pair(rm.Dense(4), np.random.rand())
        self.counts = collections.defaultdict(list, a=[np.random.rand()])
        self.options = {"k": np.random.rand()}
        self.blocks = [Block(self.options) for _ in range(config.depth)]
        widths = [*np.random.randint(2, 9, np.random.randint(1, 4)).tolist(), 4]
        self.body = rm.Sequential([rm.Dense(each) for each in widths])
        self.leak, self.drop = rm.LeakyRelu(np.random.rand()), rm.Dropout(np.random.rand() / 2)
        self.bend = random.choice([rm.Tanh, rm.Sigmoid])()
        self.sign, self.size = random.choice(list(Sign)), random.choice([halved, doubled])
        self.shift, self.part = Shift(), functools.partial(scaled, by=np.random.rand())
        self.offsets = [rm.Variable(normal(1, 4)), np.random.rand()]

    def forward(self, x):
        x = self.space.layer(x[:, self.order]) * self.space.k * self.config.gain
        x = self.pair.layer(self.parts.layer(x) * self.parts.gain) * self.pair.gain
        for block in self.blocks:
            x = block(x) + sum(self.counts["a"]) + len(self.counts["b"])
        x = self.bend(self.drop(self.leak(self.body(x)))) * self.sign.value
        return self.part(self.shift(self.size(x))) + self.offsets[0] * self.offsets[1]


class Shuffle(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.width = np.random.randint(2, 9)

    def build(self, shape):
        self.order = np.random.permutation(4).tolist()
        penalty = regularizers.L1(np.random.rand())
        self.w = self.add_weight((4, self.width), regularizer=penalty)
        self.rest = [self.add_weight((self.width, 4))]

    def call(self, x):
        return x[:, self.order] @ self.w @ self.rest[0]


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.first = layers.Dense(4, "softmax", kernel_regularizer="l2")
        self.rest = keras.Sequential([Shuffle(), layers.BatchNormalization(), layers.Dropout(0.3)])
        self.hp = types.SimpleNamespace(k=1.0)
        self.first.trainable = False

    def call(self, x):
        return self.rest(self.first(x)) * self.hp.k


def keras_layers():
    first = layers.Dense(4, "softmax", kernel_regularizer=regularizers.L2(0.1))
    return [first, Shuffle(), layers.BatchNormalization(), layers.Dropout(0.3)]


def functional():
    x = keras.Input((4,))
    return keras.Model(x, functools.reduce(lambda h, layer: layer(h), keras_layers(), x) + x)


class Scaled(keras.losses.Loss):
    def __init__(self):
        super().__init__()
        self.k = np.random.rand()

    def call(self, y_true, y_pred):
        return keras.ops.mean((y_true - y_pred) ** 2, axis=-1) * self.k


class Lookahead(rm.Optimizer):
    """It keeps another optimiser, and its own state below the first level of a dict."""

    def __init__(self):
        self.inner, self.state = rm.Adam(0.05), {"last": {}}
        self.options = types.SimpleNamespace(mix=np.random.rand())

    def _get_cpu(self, dy, node):
        step = self.inner(dy, node) + self.options.mix * self.state["last"].get(id(node), 0)
        self.state["last"][id(node)] = step
        return step


def plain():
    return rm.Sequential([rm.Dense(4), rm.BatchNormalize(), rm.LeakyRelu(), rm.Dropout(0.3)])


MODELS = {
    "plain": plain,
    "drawn": lambda: Drawn(Config()),
    "sequential": lambda: keras.Sequential([keras.Input((4,)), *keras_layers()]),
    "functional": functional,
    "subclassed": Subclassed,
}
CUSTOM = Drawn, Config, Shuffle, Subclassed, Scaled, halved, doubled, Parts, Sign, Lookahead


def made(name):
    model = MODELS[name]()
    if isinstance(model, keras.Model):
        metrics = [keras.metrics.BinaryAccuracy()]
        loss = Scaled() if name == "subclassed" else keras.losses.Huber()
        model.compile(keras.optimizers.AdamW(0.05), loss, metrics=metrics, run_eagerly=True)
    else:
        metrics = [rm.metrics.MeanAbsoluteError()]
        model.compile(rm.Adam(0.05), rm.SmoothedL1(), metrics=metrics, capture=False)
    return model


def first(model, kind):
    return next(each for each in model.iter_models() if isinstance(each, kind))


def dense(model):
    return first(model, layers.Dense)


def setting(find, name, value):
    return lambda model: setattr(find(model), name, value() if callable(value) else value)


def given(name):
    return lambda model: model._compiled.arguments[name]


def thaw(weight):
    weight.trainable = True


def itself(model):
    return model


COMMON = {
    "nothing": lambda m: None,
    "inference": lambda m: m.set_models(inference=True),
    "rate": setting(lambda m: m.optimizer, "learning_rate", 0.3),
}
OURS = COMMON | {
    "dropout": setting(lambda m: first(m, rm.Dropout), "_dropout_ratio", 0.6),
    "frozen": setting(lambda m: first(m, rm.Dense), "trainable", False),
    "loss": setting(given("loss"), "_delta", 0.1),
    "held back": lambda m: first(m, rm.Dense).set_prevent_update(True),
}
DRAWN = {
    "inference": COMMON["inference"],
    "namespace": setting(lambda m: m.space, "k", 3.0),
    "layer in a namespace": setting(lambda m: m.space, "layer", lambda: rm.Dense(4, 4)),
    "dataclass": setting(lambda m: m.parts, "gain", 2.0),
    "new dataclass": setting(itself, "parts", lambda: Parts(rm.Dense(4, 4), 0.5)),
    "argument": lambda m: vars(m.config).update(depth=1, gain=4.0),
    "shared dict": lambda m: m.options.update(k=2.0),
    "defaultdict": lambda m: m.counts["b"].append(1),
    "callable object": setting(lambda m: m.shift, "by", 5.0),
    "enum": lambda m: setattr(m, "sign", Sign(-m.sign.value)),
    "list": lambda m: m.order.reverse(),
    "fewer blocks": lambda m: m.blocks.pop(),
    "keywords": lambda m: m.part.keywords.update(by=7.0),
}
KERAS = COMMON | {
    "activation": setting(dense, "activation", lambda: keras.activations.linear),
    "new regulariser": setting(dense, "kernel_regularizer", lambda: regularizers.L1(1.0)),
    "no regulariser": setting(dense, "kernel_regularizer", None),
    "factor": setting(lambda m: dense(m).kernel_regularizer, "l2", 1.0),
    "weight's regulariser": setting(lambda m: dense(m).bias, "regularizer", regularizers.L2),
    "its factor": setting(lambda m: first(m, Shuffle).w.regularizer, "l1", 2.0),
    "activity": setting(dense, "activity_regularizer", regularizers.L2),
    "rate of dropout": setting(lambda m: first(m, layers.Dropout), "rate", 0.6),
    "momentum": setting(lambda m: first(m, layers.BatchNormalization), "momentum", 0.1),
    "thawed": setting(dense, "trainable", True),
    "thawed weight": lambda m: (setattr(m, "trainable", False), thaw(dense(m).bias)),
    "frozen weight": setting(lambda m: first(m, Shuffle).w, "trainable", False),
    "order": lambda m: first(m, Shuffle).order.reverse(),
    "loss": lambda m: vars(m.loss).update(delta=0.1, k=3.0),
    "reduction": setting(lambda m: m.loss, "reduction", "sum"),
    "threshold": setting(lambda m: given("metrics")(m)[0], "threshold", -5.0),
    "beta": setting(lambda m: m.optimizer, "beta_1", 0.1),
    "decay": setting(lambda m: m.optimizer, "weight_decay", 0.5),
    "clipping": setting(lambda m: m.optimizer, "clipnorm", 0.01),
}
EDITS = {"plain": OURS, "drawn": DRAWN} | dict.fromkeys(list(MODELS)[2:], KERAS)


def cloned(model, folder):
    clone = keras.models.clone_model(model)
    assert not {*map(id, clone._parameters())} & {*map(id, model._parameters())}
    if isinstance(model, keras.Model):
        clone.set_weights(model.get_weights())
    else:
        clone.copy_params(model)
    return clone


ROUTES = {
    "file": lambda m, folder: reloaded(reloaded(m, folder, *CUSTOM), folder, *CUSTOM),
    "clone": cloned,
    "deep copy": lambda m, folder: copy.deepcopy(m),
    "pickle": lambda m, folder: pickle.loads(pickle.dumps(m)),
}


def behaviour(model):
    """What a direct call gives; and if it is compiled, what training does."""
    rm.set_renom_seed(3)
    seen = {"call": model(X).as_ndarray(), "predict": model.predict(X, verbose=0)}
    if isinstance(model, keras.Model):
        seen["training call"] = model(X, training=True).as_ndarray()
        seen["losses"] = [float(each) for each in model.losses]
        seen["trainable"] = len(model.trainable_weights)
    if model.optimizer is not None:
        for _ in range(2):
            seen |= model.train_on_batch(X, Y > 0, return_dict=True)
        seen |= dict(enumerate(model.get_weights()))
    return seen


def check(name, edits, folder):
    model = made(name)
    model.train_on_batch(X, Y > 0)
    for edit in edits:
        EDITS[name][edit](model)
    copies = {route: make(model, folder) for route, make in ROUTES.items()}
    expected = behaviour(model)
    for route, each in copies.items():
        seen = behaviour(each)
        assert route == "clone" or list(seen) == list(expected), route
        for key, value in seen.items():
            np.testing.assert_array_equal(value, expected[key], f"{route}: {key}")


# The sweep below covers the others.
QUICK = ("plain", "drawn", "subclassed")


@pytest.mark.parametrize(("name", "edit"), [(n, edit) for n in QUICK for edit in EDITS[n]])
def test_one_edit(name, edit, tmp_path):
    with rm.use_cuda(False):
        check(name, [edit], tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", MODELS)
def test_many_edits(name, seed, tmp_path, device):
    chosen = random.Random(seed).sample(sorted(EDITS[name].keys() - {"no regulariser"}), 6)
    with rm.config.using(deterministic=True):
        check(name, chosen, tmp_path)


def test_a_functional_model(tmp_path, device):
    with rm.config.using(deterministic=True):
        check("functional", ["activation", "new regulariser", "factor", "inference"], tmp_path)


def test_settings_that_were_edited_before_the_build(tmp_path):
    model = keras.Sequential([layers.Dense(9), Shuffle()])
    model.layers[0].units, model.layers[0].use_bias, model.layers[1].width = 4, False, 11
    model(X)
    same_bits([reloaded(model, tmp_path, Shuffle)(X)], [model(X)])
    model.layers[0].kernel_initializer = keras.initializers.Constant(3)
    kernel, w, _ = keras.models.clone_model(model).get_weights()
    assert kernel.tolist() == [[3] * 4] * 4 and w.shape == (4, 11)


@pytest.mark.parametrize("name", MODELS)
def test_a_clone_has_new_weights_and_statistics(name):
    model = made(name)
    model.train_on_batch(X, Y > 0)
    clone, other = (keras.models.clone_model(model) for _ in range(2))
    assert clone.optimizer is None
    largest = [max(each.get_weights(), key=np.size) for each in (model, clone, other)]
    assert all(each.any() for each in largest) and len({a.tobytes() for a in largest}) == 3
    for layer in clone.iter_models():
        assert not np.any(getattr(layer, "moving_mean", getattr(layer, "_mov_mean", 0)))


class Options(dict):
    def __init__(self, **options):
        super().__init__(options)
        self.__dict__ = self


class Padded(rm.Conv2d):
    def __init__(self):
        super().__init__(np.random.randint(2, 99), filter=1, padding=np.random.randint(9))


class Stage(rm.Model):
    def __init__(self, width):
        self.dense = rm.Dense(width)
        self.gain = rm.Variable(normal(np.random.randint(2, 99)))
        self.options = Options(k=np.random.rand())

    def forward(self, x):
        return self.dense(x) * rm.sum(self.gain) * self.options.k


class Deep(rm.Model):
    def __init__(self):
        self.image = Padded()
        self.stages = rm.Sequential([Stage(3) for _ in range(np.random.randint(1, 20))])
        self.compile(rm.Adam(), lambda y, t, k=np.random.rand(): rm.sum(y) * k)  # noqa: B008

    def forward(self, x):
        return self.stages(rm.flatten(self.image(x[:, :, None, None])))


class Wired(keras.Model):
    def __init__(self):
        x, hidden = keras.Input((4,)), layers.Dense(np.random.randint(2, 99))
        inner = keras.Sequential([keras.Input((4,)), hidden, layers.Dense(2)])
        super().__init__(x, inner(x) * np.random.rand())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [Deep, Wired])
def test_a_structure_that_is_drawn_at_random(kind, seed, tmp_path):
    np.random.seed(seed)
    with rm.use_cuda(False):
        model = kind()
        expected = model(X)
        loaded = reloaded(reloaded(model, tmp_path, kind, Stage), tmp_path, kind, Stage)
        same_bits([loaded(X), cloned(model, tmp_path)(X)], [expected, expected])
        if kind is Deep:
            trains_alike(model, loaded, X, Y)


@pytest.mark.parametrize(
    ("made", "name"),
    [
        (regularizers.L2, "l2"),
        (keras.losses.Huber, "delta"),
        (keras.metrics.BinaryAccuracy, "threshold"),
        (keras.initializers.RandomNormal, "stddev"),
        (keras.optimizers.Adam, "beta_1"),
        (keras.optimizers.Adam, "clipnorm"),
        (keras.optimizers.AdamW, "weight_decay"),
    ],
)
def test_get_config_has_the_present_settings(made, name):
    edited = made()
    setattr(edited, name, 0.25)
    assert getattr(made.from_config(edited.get_config()), name) == 0.25


SHARED = types.SimpleNamespace(k=1.0)


class Closing(rm.Model):
    def __init__(self):
        order, self.options = np.random.permutation(4), SHARED
        self.noise = np.random.default_rng()
        self.legacy, self.python = np.random.RandomState(), random.Random()
        options, rate = self.options, np.random.rand()
        self.body = rm.Sequential([rm.Dense(4), lambda x: x[:, order] * options.k])
        self.last = lambda x, rate=rate: self.body(x) * rate

    def forward(self, x):
        return self.last(x) + self.noise.random() + self.legacy.randn() + self.python.random()


@pytest.mark.parametrize("route", ["file", "deep copy", "pickle"])
def test_an_optimiser_that_holds_another_and_nested_state(route, tmp_path):
    model = plain()
    model.compile(Lookahead(), "mse")
    model.train_on_batch(X, Y)
    model.optimizer.options.mix, model.optimizer.inner.learning_rate = 0.9, 0.2
    trains_alike(model, ROUTES[route](model, tmp_path), X, Y)


def test_the_closures_of_a_deep_copy_hold_its_own_parts():
    model = Closing()
    before = model.last(X).as_ndarray()
    other = copy.deepcopy(model)
    same_bits([other.last(X)], [before])
    other.options.k = 0.0
    assert not np.any(other.last(X))
    same_bits([model.last(X)], [before])


def test_closures_and_generators_go_on_and_the_scripts_objects_are_left_alone(tmp_path):
    model = Closing()
    model(X)
    loaded = reloaded(reloaded(model, tmp_path, Closing), tmp_path, Closing)
    same_bits([loaded(X)], [model(X)])
    loaded.options.k = 0.0
    assert not np.any(loaded.body(X)) and SHARED.k == 1


def test_a_dict_that_layers_share_stays_one(tmp_path):
    loaded = reloaded(made("drawn"), tmp_path, *CUSTOM)
    assert loaded.options is loaded.blocks[0].options is loaded.blocks[1].options


class Tensor:
    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


class Holding(rm.Model):
    def __init__(self, kind):
        self.held = [{"buffer": bytearray, "count": itertools.count, "tensor": Tensor}[kind]()]
        self.log, self.lock = io.StringIO(), threading.Lock()


@pytest.mark.parametrize(
    ("kind", "reason"), [("buffer", "has changed"), ("count", "iterator"), ("tensor", "ndarray")]
)
def test_what_a_constructor_may_not_make_again_is_refused(kind, reason, tmp_path):
    model = Holding(kind)
    if kind == "buffer":
        assert reloaded(model, tmp_path, Holding).held == [b""]
        model.held[0] += b"more"
        assert keras.models.clone_model(model).held == [b"more"]
    if kind == "count":
        next(model.held[0])
    with pytest.raises(ValueError, match=rf"model\.held\.0, which is a .*{reason}"):
        model.save(tmp_path / "other")


def test_a_variable_of_keras_that_is_set_later_stays_one(tmp_path):
    model = made("sequential")
    model.scale = keras.Variable([2.0], trainable=False, name="scale")
    loaded = reloaded(model, tmp_path, *CUSTOM)
    assert loaded.scale.name == "scale" and not loaded.scale.trainable
    assert_close(loaded.scale.assign_add(1), [3])
