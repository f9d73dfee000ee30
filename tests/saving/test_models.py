"""Whole models, as users write them and change them."""

import collections
import copy
import functools
import pathlib
import threading

import ml_dtypes
import numpy as np
import pytest

import renom_like as rm
from tests.saving.support import reloaded, same_bits, same_weights, small, trained, trains_alike
from tests.support import assert_close, normal, run_python


class Scale(rm.Parametrized):
    def __init__(self, k, *, extras=None):
        self.k, self.extras = k, extras

    def weight_initiallize(self, input_size):
        self.width = input_size[0]
        self.params = {"w": rm.Variable(normal(1, self.width), weight_decay=0.1)}

    def forward(self, x):
        return x * self.params.w * (self.k / self.width)


class Net(rm.Model):
    def __init__(self, width=3):
        self.body = rm.Sequential([rm.Dense(width), lambda x: x * 2, rm.BatchNormalize()])
        self.blocks = {"a": [rm.Dense(width, input_size=width)], 2: rm.Dropout(0.2)}
        self.head = rm.Dense(2)
        self.gain = rm.Variable(np.ones(()))
        self.noise = normal(1, width)

    def forward(self, x):
        x = self.blocks[2](self.blocks["a"][0](self.body(x))) + self.noise
        return getattr(self, "head", rm.tanh)(x * self.gain)


def check(model, folder, *customs, optimizer=None):
    """Train it, and see that it comes back alike, and again from its own file."""
    x, y = normal(6, 3), normal(6, 2)
    model.compile(optimizer or rm.Adam(0.05), "mse")
    model.train_on_batch(x, y)
    loaded = reloaded(reloaded(model, folder, *customs), folder, *customs)
    assert type(loaded) is type(model)
    assert list(dict(loaded.get_models(""))) == list(dict(model.get_models("")))
    same_weights(model, loaded)
    y = normal(*model.predict(x, verbose=0).shape)
    loaded.predict(x, verbose=0)
    trains_alike(model, loaded, x, y)
    return loaded


def test_a_users_model(tmp_path, device):
    check(Net(4), tmp_path, Net)


def test_a_shared_layer_and_a_users_argument(tmp_path):
    dense = rm.Dense(2)
    model = rm.Sequential([dense, Scale(k=3), dense])
    model(normal(1, 2))
    loaded = reloaded(model, tmp_path, Scale)
    assert loaded[0] is loaded[2] and loaded[1].k == 3
    assert sum(w.size for w in loaded.get_weights()) == 6 + 2


def freeze(model):
    model.body.trainable = False
    model.head.params.b._auto_update = False
    model.head.params.w.weight_decay = 0.3


def tie(model):
    model.body[0].params.w = model.blocks["a"][0].params.w
    model.body[0].trainable = False  # it is the owner now, so the weight is frozen in both


def append(model):
    model.body.l1 = rm.relu
    model.body.append(rm.Tanh())


def train_only_the_head(model):
    model.trainable = False
    model.head.trainable = True


def widen(model):
    model.head.params = {"w": rm.Variable(normal(3, 5)), "b": rm.Variable(normal(1, 5))}


EDITS = {
    "replaced": lambda m: setattr(m, "head", rm.Dense(4, input_size=3)),
    "replaced by an unbuilt one": lambda m: setattr(m, "head", Scale(2)),
    "deleted": lambda m: delattr(m, "head"),
    "appended": append,
    "replaced in a dict": lambda m: m.blocks.update({2: rm.Dropout(0.6)}),
    "aliased": lambda m: setattr(m, "head", m.blocks["a"][0]),
    "cyclic": lambda m: setattr(m.head, "parent", m),
    "frozen": freeze,
    "frozen with its variable": train_only_the_head,
    "tied": tie,
    "widened": widen,
    "without a bias": lambda m: m.head.params.pop("b"),
    "initialised again": lambda m: setattr(m.blocks["a"][0], "params", {}),
    "constant weight": lambda m: setattr(m.head.params, "w", rm.Node(m.head.params.w)),
    "new variable": lambda m: setattr(m, "gain", rm.Variable(normal(1, 3))),
    "variable of a child": lambda m: setattr(m, "gain", m.body[0].params.b),
    "new node": lambda m: setattr(m, "noise", rm.Node(normal(1, 3)) * 2),
    "array in place": lambda m: m.noise.fill(2),
    "a child's setting": lambda m: setattr(m.body[2], "_momentum", 0.1),
    "rate": lambda m: setattr(m.optimizer, "learning_rate", 0.5),
    "schedule": lambda m: setattr(m.optimizer, "learning_rate", rm.schedules.CosineDecay(0.1, 4)),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_change_after_construction(name, tmp_path):
    model, x = Net(), normal(6, 3)
    model.compile(rm.Adam(0.05), "mse")
    model.train_on_batch(x, normal(6, 2))
    EDITS[name](model)
    loaded = reloaded(reloaded(model, tmp_path, Net, Scale), tmp_path, Net, Scale)
    assert list(dict(loaded.get_models(""))) == list(dict(model.get_models("")))
    outputs = []
    for each in (model, loaded):
        rm.set_renom_seed(2)
        outputs.append(each.predict(x, verbose=0))
    same_bits(outputs[:1], outputs[1:])
    trains_alike(model, loaded, x, normal(*outputs[0].shape))


def test_a_sequential_keeps_no_layer_that_was_replaced(tmp_path):
    model = rm.Sequential(each for each in [lambda x: x, rm.Dense(500, input_size=500)])
    model.l0, model.l1 = rm.relu, rm.Dense(4)
    model.append(rm.Dense(2))
    check(model, tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < 20_000


class Extended(rm.Model):
    """Its constructor looks into its arguments, and changes one."""

    def __init__(self, body, w):
        self.first, self.w = body[0], w
        self.head = rm.Dense(2, input_size=body[0].params.w.shape[1])
        self.body = body
        body.append(self.head)

    def forward(self, x):
        return self.body(rm.dot(x, self.w))


def test_a_constructor_that_is_given_built_layers_and_their_weights(tmp_path):
    body = rm.Sequential()
    body.append(rm.Dense(3))
    body(normal(1, 3))
    loaded = check(Extended(body, body[0].params.w), tmp_path, Extended)
    assert loaded.w is loaded.body[0].params.w is loaded.first.params.w
    assert loaded.body[-1] is loaded.head and len(loaded.body[:]) == 2


def test_a_part_that_comes_before_its_owner(tmp_path):
    net = Net()
    loaded = check(rm.Sequential([net.body[2], net]), tmp_path, Net)
    same_bits([loaded[0].params.w], [loaded[1].body[2].params.w])
    assert loaded[0] is loaded[1].body[2]


def test_a_setting_that_was_changed_before_the_weights_were_made(tmp_path):
    model = rm.Sequential([rm.Dense(9)])
    model[0]._output_size = 2
    check(model, tmp_path)


def test_a_deep_copy(tmp_path):
    check(copy.deepcopy(Net()), tmp_path, Net)


class Lazy(rm.Model):
    scale = None

    def forward(self, x):
        if not self.params:
            self.params.w = rm.Variable(normal(x.shape[1], 2))
            self.scale = rm.Variable(normal(1, 2))
        return rm.dot(x, self.params.w) * self.scale


def test_weights_that_forward_makes(tmp_path):
    loaded, fresh = check(Lazy(), tmp_path, Lazy), Lazy()
    loaded.save_weights(tmp_path / "weights")
    fresh.load_weights(tmp_path / "weights")
    same_weights(fresh, loaded)


VALUES = [
    *(None, True, 2**70, -0.0, float("inf"), "é\n\ud800", pathlib.Path("a/b"), (1, [2, (3,)])),
    *({1: "a", (2, 3): None}, {1, 2}, collections.deque([1.0], 3), np.float32(0.1), np.int8(3)),
    *(np.dtype("f2"), np.float32, float, [0.1] * 70, list(range(70)), [1, 1.0] * 70, {}, []),
    *(np.arange(3, dtype="u2"), np.zeros((0, 2)), np.array(True), np.array([np.nan]), rm.Dense),
    {f"word {n}": n for n in range(11_000)},
]


def test_values_come_back_with_their_types(tmp_path):
    model = rm.Sequential([Scale(1, extras=VALUES)])
    model.later = VALUES
    loaded = reloaded(model, tmp_path, Scale)
    assert repr(loaded[0].extras) == repr(loaded.later) == repr(VALUES)
    assert loaded.later[-6] is loaded[0].extras[-6]  # an array is stored once


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_each_float_type(dtype, tmp_path, device):
    with rm.config.using(precision=dtype):
        model, x, y = trained()
        model.save(tmp_path / "weights.h5")
        fresh = small()
        fresh.load(tmp_path / "weights.h5")
        same_weights(fresh, model)
    loaded = reloaded(model, tmp_path)  # under float32
    assert loaded[0].params.w.dtype == dtype
    with rm.config.using(precision=dtype, deterministic=True):
        trains_alike(model, loaded, x, y)


def test_pending_gradients(tmp_path, device):
    loaded = check(Net(), tmp_path, Net, optimizer=rm.Adam(0.1, gradient_accumulation_steps=3))
    assert loaded.optimizer.iterations == 1


class Momentum(rm.Optimizer):
    """As ReNom's users write them."""

    def __init__(self, lr):
        self._lr, self.kept = lr, collections.defaultdict(dict)

    def _get_cpu(self, dy, node):
        state = self.kept[id(node)]
        state["v"] = 0.9 * state.get("v", 0) + dy
        return state["v"] * self._lr


class Halving(rm.schedules.LearningRateSchedule):
    def __init__(self, start):
        self.start = start

    def __call__(self, step):
        return self.start / 2**step


def test_a_users_optimizer_and_schedule(tmp_path):
    check(Net(), tmp_path, Net, Momentum, Halving, optimizer=Momentum(Halving(0.1)))


def test_state_that_an_optimizer_hides_is_refused(tmp_path):
    model = Lazy()
    model.compile(Momentum(0.1), "mse")
    model.optimizer.pairs = [(object(), normal(2))]
    with pytest.raises(ValueError, match="keeps in pairs"):
        model.save(tmp_path / "model")


class Gan(rm.Model):
    def __init__(self):
        self.maker = rm.Sequential([rm.Dense(3)])
        self.judge = rm.Sequential([rm.Dense(2), rm.Relu(), rm.Dense(1)])
        self.mean = rm.metrics.Mean("judged")

    def compile(self, for_maker, for_judge):
        super().compile(for_maker)
        self.for_judge = for_judge

    def train_step(self, data):
        x, noise = data
        judged = rm.mean(self.judge(self.maker(noise))) - rm.mean(self.judge(x))
        self.mean.update_state(judged)
        self.minimize(judged, self.for_judge, [self.judge])
        self.minimize(-rm.mean(self.judge(self.maker(noise))), models=[self.maker])
        return {"judged": self.mean}


def test_a_gan_with_two_optimizers_and_a_compiled_part(tmp_path):
    model, x, noise = Gan(), normal(4, 3), normal(4, 2)
    model.compile(rm.Adam(0.1), rm.Rmsprop(0.02))
    model.judge.compile(rm.Adagrad(), "mse")
    model.extra = rm.metrics.Mean("extra")
    model.train_on_batch(x, noise)
    model.judge.train_on_batch(x, noise[:, 0])
    loaded = reloaded(model, tmp_path, Gan)
    assert loaded.extra.name == "extra"
    trains_alike(model, loaded, x, noise)
    trains_alike(model.judge, loaded.judge, x, noise[:, 0])


class Forked(rm.Model):
    def __init__(self):
        self.left, self.right = rm.Dense(2), rm.Dense(3)

    def forward(self, a, b):
        return {"value": self.left(a), "label": self.right(rm.concat(a, b))}


class Perceived(rm.Model):
    """A loss with weights, which the model that it judges does not hold."""

    def __init__(self):
        self.features, self.learnt = rm.Dense(4), rm.Variable(np.ones(()))

    def forward(self, output, target):
        return rm.mse(self.features(output) * self.learnt, self.features(target))


def largest(output, target):
    return rm.amax(output, axis=1)


def test_several_inputs_and_outputs_with_a_users_loss_and_metric(tmp_path):
    model, x = Forked(), [normal(4, 2), normal(4, 5)]
    y = {"value": normal(4, 2), "label": np.arange(4) % 3}
    losses = {"value": Perceived(), "label": "softmax_cross_entropy"}
    model.compile("adam", losses, {"value": 0.3}, {"label": ["accuracy"], "value": [largest]})
    model.train_on_batch(x, y)
    trains_alike(model, reloaded(model, tmp_path, Forked, Perceived, largest), x, y)
    with pytest.raises(rm.FileFormatError, match=r"\{'Perceived': Perceived, 'largest': largest\}"):
        reloaded(model, tmp_path, Forked)
    bare = reloaded(model, tmp_path, Forked, compile=False)
    same_weights(bare, model)
    assert bare.optimizer is None
    with pytest.raises(RuntimeError, match="compile"):
        bare.train_on_batch(x, y)


def test_a_class_that_has_changed_since_is_noticed(tmp_path):
    class Wider(Forked):
        def __init__(self):
            self.left, self.right, self.new = rm.Dense(7), rm.Dense(3), rm.Dense(1)

    model = Forked()
    model(normal(1, 2), normal(1, 2))
    model.save(tmp_path / "model")
    with pytest.raises(rm.ShapeError, match=r"missing: new"):
        rm.load_model(tmp_path / "model", {"Forked": Wider})
    with pytest.raises(rm.ShapeError, match=r"(?s)misshapen: left.w .*missing: new"):
        Wider().load_weights(tmp_path / "model")


def test_loading_leaves_the_random_streams_and_recurrent_state_out(tmp_path):
    model = rm.Sequential([Net(), rm.Lstm(2)])
    x = normal(3, 3)
    model.set_models(inference=True)
    first = model(x).as_ndarray()
    before = np.random.get_state()
    loaded = reloaded(model, tmp_path, Net)
    assert repr(np.random.get_state()) == repr(before) and loaded[0].inference
    same_bits([loaded(x)], [first])


def looped():
    value = []
    value.append(value)
    return value


def twins():
    return [type("Twin", (Scale,), {})(1) for _ in range(2)]


UNSTORABLE = [
    (lambda m: m.append(lambda x: x), r"model.l2, which is a lambda"),
    (lambda m: m.append(functools.partial(rm.relu)), "model.l2, which is a partial"),
    (lambda m: m.append(Scale(1, extras=object())), r"l2 \(Scale\)'s argument extras, which is a"),
    (lambda m: m.append(Scale(1, extras=iter([]))), "extras, which is a list_iterator"),
    (lambda m: m.compile("sgd", lambda y, t: rm.mse(y, t)), "loss, which is a lambda"),
    (lambda m: setattr(m[0], "note", threading.Lock()), "l0.note, which is a lock"),
    (lambda m: setattr(m[0], "forward", rm.relu), "l0.forward, which hides a method"),
    (lambda m: setattr(m, "loop", looped()), "holds itself"),
    (lambda m: setattr(m, "twins", twins()), "two different functions or classes are called Twin"),
]


@pytest.mark.parametrize(("edit", "message"), UNSTORABLE)
def test_what_cannot_be_stored_is_named_before_the_first_step(edit, message, tmp_path):
    model = rm.Sequential([rm.Dense(2, input_size=2), rm.Dense(2)])
    model.compile("sgd", "mse")
    edit(model)
    with pytest.raises(ValueError, match=message):
        model.save(tmp_path / "model")
    checkpoint = rm.callbacks.ModelCheckpoint(tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        model.fit(normal(2, 2), normal(2, 2), callbacks=[checkpoint], verbose=0)
    assert model.optimizer.iterations == 0 and not list(tmp_path.iterdir())
    model.save_weights(tmp_path / "weights")


def test_two_layers_with_one_path_are_refused(tmp_path):
    model = rm.Sequential()
    model.heads = {1: rm.Dense(1), "1": rm.Dense(2)}
    with pytest.raises(ValueError, match=r"both have the path root\.heads\.1"):
        model.save_weights(tmp_path / "weights")


def test_two_steps_then_two_more_in_a_new_process(tmp_path):
    model, x, y = trained()
    model.save(tmp_path / "two")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    program = """
        import os, sys
        os.chdir(sys.argv[1])
        model, data = rm.load_model("two"), np.load("data.npz")
        rm.set_renom_seed(1)
        model.fit(data["x"], data["y"], batch_size=3, verbose=0)
        model.save("four")
    """
    run_python(program, tmp_path, RENOM_DEVICE="cpu")
    rm.set_renom_seed(1)
    model.fit(x, y, batch_size=3, verbose=0)
    model.save(tmp_path / "straight")
    assert (tmp_path / "four").read_bytes() == (tmp_path / "straight").read_bytes()


def test_a_file_moves_between_devices(tmp_path, gpu):
    with rm.use_cuda(False):
        model, x, y = trained()
        expected = model.predict(x, verbose=0)
    loaded = reloaded(model, tmp_path)
    assert_close(loaded.predict(x, verbose=0), expected)
    loaded.train_on_batch(x, y)
    assert loaded[0].params.w._device is gpu
    back, expected = reloaded(loaded, tmp_path), loaded.predict(x, verbose=0)
    with rm.use_cuda(False):
        same_weights(back, loaded)
        assert_close(back.predict(x, verbose=0), expected)
        back.train_on_batch(x, y)
    back.save(tmp_path / "cpu.h5")
    loaded.load(tmp_path / "cpu.h5")
    assert loaded[0].params.w._device is gpu
    same_weights(back, loaded)
