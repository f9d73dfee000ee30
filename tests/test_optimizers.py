import copy
import json
from collections import defaultdict

import numpy as np
import pytest
from ml_dtypes import bfloat16

import renom_like as rm
from renom_like.optimizer._rules import BY_NAME
from tests.support import assert_close, normal

# The references follow the papers. `s` holds one weight's state, and t counts from 1.


def sgd(lr, momentum, nesterov=True, low=-np.inf, high=np.inf):
    def step(s, w, g, t):
        s["v"] = momentum * s["v"] + lr * g
        return np.clip(momentum * s["v"] + lr * g if nesterov else s["v"], low, high)

    return step


def scaled_by_root(lr, keep, take, outside=0, inside=0):
    def step(s, w, g, t):
        s["r"] = keep * s["r"] + take * g**2
        return lr * g / ((s["r"] + inside) ** 0.5 + outside)

    return step


def adadelta(s, w, g, t):
    s["r"] = 0.8 * s["r"] + 0.2 * g**2
    step = g * ((s["s"] + 0.01) / (s["r"] + 0.01)) ** 0.5
    s["s"] = 0.8 * s["s"] + 0.2 * step**2
    return step


def adam(lr, beta1, beta2, epsilon, decay=0, keras=False):
    def step(s, w, g, t):
        s["m"] += (1 - beta1) * (g - s["m"])
        s["v"] += (1 - beta2) * (g**2 - s["v"])
        margin = epsilon / (1 - beta2**t) ** 0.5 if keras else epsilon
        root = (s["v"] / (1 - beta2**t)) ** 0.5
        return lr * (s["m"] / (1 - beta1**t) / (root + margin) + decay * w)

    return step


def adamax(s, w, g, t):
    s["m"] += 0.3 * (g - s["m"])
    s["u"] = np.maximum(0.8 * s["u"], abs(g))
    return 0.1 * s["m"] / (1 - 0.7**t) / (s["u"] + 0.01)


RULES = {
    "sgd": (rm.Sgd, sgd(0.1, 0.4)),
    "plain_momentum": (lambda: rm.Sgd(0.2, 0.9, False), sgd(0.2, 0.9, False)),
    "clamped_sgd": (lambda: rm.ClampedSgd(0.2, 0.5, -0.1, 0.2), sgd(0.2, 0.5, True, -0.1, 0.2)),
    "adagrad": (lambda: rm.Adagrad(0.1, 0.01), scaled_by_root(0.1, 1, 1, 0.01)),
    "adadelta": (lambda: rm.Adadelta(0.8, 0.01), adadelta),
    "rmsprop": (lambda: rm.Rmsprop(0.1, 0.8, 0.01), scaled_by_root(0.1, 0.8, 0.2, 0.01)),
    "adam": (lambda: rm.Adam(0.1, 0.8, 0.7, 0.01), adam(0.1, 0.7, 0.8, 0.01)),
    "adamw": (lambda: rm.AdamW(0.1, 0.8, 0.7, 0.01, 0.5), adam(0.1, 0.7, 0.8, 0.01, 0.5)),
    "adamax": (lambda: rm.Adamax(0.1, 0.7, 0.8, 0.01), adamax),
}
each_rule = pytest.mark.parametrize(("make", "reference"), RULES.values(), ids=RULES)
START = np.random.default_rng(0).standard_normal((2, 3, 2, 2)).astype(np.float32)
GRADIENTS = np.random.default_rng(1).standard_normal((4, *START.shape)).astype(np.float32)


def update(optimizer, w, gradients=GRADIENTS):
    for gradient in gradients:
        grads = rm.Grads()
        grads.set(w, gradient)
        grads.update(optimizer)
    return w


def expected(reference, gradients=GRADIENTS, start=START):
    w, state = start.astype(float), defaultdict(float)
    for t, gradient in enumerate(gradients, 1):
        w = w - reference(state, w, gradient.astype(float), t)
    return w


@each_rule
def test_updates(make, reference, device):
    w = update(make(), rm.Variable(START))
    assert (w._gpu is not None) == (device == "gpu")
    assert_close(w, expected(reference), 1e-6)


@each_rule
@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.full)])
def test_updates_in_float64(make, reference, on_gpu):
    with rm.use_cuda(on_gpu):
        w = update(make(), rm.Variable(START, dtype=np.float64))
    assert_close(w, expected(reference), 1e-14)


@each_rule
def test_a_call_gives_the_step_and_leaves_the_weight(make, reference, device):
    optimizer, w, state = make(), rm.Variable(START), defaultdict(float)
    for t, gradient in enumerate(GRADIENTS, 1):
        assert_close(optimizer(gradient, w), reference(state, START, gradient, t), 1e-6)
    assert np.array_equal(w, START)
    with pytest.raises(rm.ShapeError, match="gradient has shape"):
        optimizer(START[0], w)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("sgd", sgd(0.01, 0)),
        ("rmsprop", scaled_by_root(0.001, 0.9, 0.1, inside=1e-7)),
        ("adam", adam(0.001, 0.9, 0.999, 1e-7, keras=True)),
    ],
)
def test_strings_mean_keras_formulas(name, reference, device):
    small, start = GRADIENTS * 1e-6, np.zeros_like(START)  # so small that epsilon's place shows
    w = update(BY_NAME[name](), rm.Variable(start), small)
    np.testing.assert_allclose(w, expected(reference, small, start), rtol=1e-4)


@each_rule
def test_state_follows_a_switch_of_device(make, reference, gpu):
    optimizer, w = make(), rm.Variable(START)
    for position, gradient in enumerate(GRADIENTS):
        with rm.use_cuda(position % 2 == 0):
            update(optimizer, w, [gradient])
    assert_close(w, expected(reference), 1e-6)


@each_rule
def test_a_deep_copy_goes_on_by_itself(make, reference, device):
    optimizer = make()
    w = update(optimizer, rm.Variable(START), GRADIENTS[:2])
    twin = update(*copy.deepcopy((optimizer, w)), GRADIENTS[2:])
    assert np.array_equal(twin, update(optimizer, w, GRADIENTS[2:]))
    assert_close(twin, expected(reference), 1e-6)


def test_each_variable_has_its_own_count_and_reset_clears_it(device):
    make, reference = RULES["adam"]
    optimizer = make()
    first = update(optimizer, rm.Variable(START))
    assert_close(update(optimizer, rm.Variable(START)), expected(reference), 1e-6)
    optimizer.reset()
    assert optimizer.iterations == 0
    first.copy_from(START)
    assert_close(update(optimizer, first), expected(reference), 1e-6)


def test_adamax_divides_by_the_largest_recent_magnitude(device):
    optimizer, w = rm.Adamax(1, beta1=0, beta2=0.5, epsilon=0), rm.Variable(np.zeros(1))
    steps = [float(optimizer(np.array([gradient]), w)) for gradient in (-8.0, 1.0, 3.0)]
    assert steps == [-1, 1 / 4, 1]


def test_clamped_sgd_clips_the_step_but_not_the_velocity(device):
    optimizer, w = rm.ClampedSgd(1, 0.5, -np.inf, 3), rm.Variable(np.zeros(2))
    assert_close(optimizer(np.array([8.0, -8]), w), [3, -12])
    assert_close(optimizer(np.zeros(2), w), [2, -2])


def test_attributes_are_read_at_each_step(device):
    optimizer, w, one = rm.Sgd(0.1, 0), rm.Variable(np.ones(1)), [np.ones(1)]
    update(optimizer, w, one)
    optimizer._lr *= 2
    assert_close(update(optimizer, w, one), [0.7])
    optimizer.learning_rate, optimizer._momentum = 0, 0.5
    assert_close(update(optimizer, w, one), [0.65])
    optimizer = rm.Adamax()
    optimizer._alpha = 0.25
    assert optimizer.learning_rate == 0.25
    assert_close(update(optimizer, w, one), [0.4])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_weights_have_float32_state(dtype, device):
    w = rm.Variable(np.ones(3), dtype=dtype)
    assert np.array_equal(update(rm.Adam(0.125), w, [np.zeros(3)]), np.ones(3))
    # The square of this gradient is 0 in float16.
    update(rm.Adam(0.125), w, np.full((2, 3), 2.0**-14))
    assert w.dtype == dtype
    assert np.array_equal(w, np.full(3, 0.75))


@each_rule
def test_a_steady_step_neither_waits_nor_uploads(make, reference, simulator, pool):
    optimizer, gradient = make(), rm.GPUValue(GRADIENTS[0])
    w = update(optimizer, rm.Variable(START), [gradient])
    with simulator.counting() as added:
        update(optimizer, w, [gradient])
    assert 1 <= added["kernel_launches"] <= 2
    assert not any(added[key] for key in ("synchronizations", "bytes_to_device", "bytes_to_host"))


class Signs(rm.Optimizer):
    _lr = 0.5

    def _get_cpu(self, dy, node):
        self.calls = getattr(self, "calls", 0) + 1
        return self._lr * np.sign(dy)


class Halved(rm.AdamW):
    def __call__(self, dy, node):
        return super().__call__(dy, node) / 2


def test_users_subclasses(device):
    assert_close(update(Signs(), rm.Variable(START)), START - 0.5 * np.sign(GRADIENTS).sum(0))
    w = update(Halved(0.2, 0.8, 0.7, 0.01, 0.5), rm.Variable(START))
    assert_close(w, expected(RULES["adamw"][1]), 1e-6)
    with pytest.raises(NotImplementedError, match="_get_cpu"):
        update(rm.Optimizer(), w)


@pytest.mark.parametrize("make", [lambda: rm.Sgd(momentum=0), Signs])
def test_a_schedule_moves_once_for_each_update(make, device):
    optimizer, a, b = make(), rm.Variable(np.ones(1)), rm.Variable(np.ones(1))
    optimizer.learning_rate = rm.schedules.ExponentialDecay(0.4, 1, 0.5)
    for _ in range(3):
        rm.sum(a + b).grad().update(optimizer)
    assert (optimizer.iterations, optimizer.learning_rate) == (3, 0.05)
    assert_close([float(a), float(b)], [0.3, 0.3])
    optimizer.learning_rate = 0.3
    assert optimizer.learning_rate == 0.3


def exported(optimizer, variables):
    """What a file would hold: JSON, and arrays in C order."""
    settings, arrays = optimizer._export(variables)
    arrays = [{name: np.array(node, order="C") for name, node in each.items()} for each in arrays]
    return json.loads(json.dumps(settings)), arrays


@each_rule
def test_a_restored_optimizer_gives_the_same_bits(make, reference, device):
    optimizer, idle = make(), rm.Variable(START)
    optimizer.learning_rate = rm.schedules.CosineDecay(0.1, np.int64(5))
    w = rm.Variable(np.asfortranarray(START))
    twin = update(optimizer, w, GRADIENTS[:2]).copy()
    settings, arrays = exported(optimizer, [w, idle])
    assert arrays[0] and not arrays[1]
    restored = type(optimizer)()
    restored._restore([twin, idle], settings, arrays)
    assert np.array_equal(*(update(*pair) for pair in [(restored, twin), (optimizer, w)]))
    assert restored.iterations == 6


def test_a_users_optimizer_and_schedule_are_restored():
    class Halving(rm.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.5**step

    optimizer, restored, w = Signs(), Signs(), rm.Variable(START)
    optimizer.learning_rate = Halving()
    update(optimizer, w)
    with pytest.raises(ValueError, match="Give the optimiser a Halving"):
        restored._restore([w], *exported(optimizer, [w]))
    restored.learning_rate = Halving()
    settings, arrays = exported(optimizer, [w])
    restored._restore([w], settings, arrays)
    assert (restored.calls, restored.learning_rate) == (4, 1 / 16)
    with pytest.raises(ValueError, match="_get_cpu"):
        restored._restore([w], settings | {"_get_cpu": 1}, arrays)


def test_a_failed_restore_changes_nothing():
    optimizer, other = rm.Adam(0.5), rm.Adam()
    a, b = (update(other, update(optimizer, rm.Variable(START))) for _ in range(2))
    settings, (good, _) = exported(optimizer, [a, b])
    before = exported(other, [a, b])
    for bad_settings, second, words in [
        (settings, good | {"m": START[0]}, r"weight 1 has 'm' of shape \(3, 2, 2\)"),
        (settings, {"m": START}, r"keeps \['count', 'm', 'v'\]"),
        (settings | {"_b": "high"}, good, "not numbers: _b"),
        (exported(rm.Sgd(), [])[0], good, "_g, _b, _epsilon, _momentum"),
    ]:
        with pytest.raises(ValueError, match=words):
            other._restore([a, b], bad_settings, [good, second])
    with pytest.raises(ValueError, match="1 weights, not 2"):
        other._restore([a, b], settings, [good])
    np.testing.assert_equal(exported(other, [a, b]), before)


def test_weight_decay_reaches_the_update(device):
    """A Variable's own decay, that of `grad` where its own is 0, and none where it is None."""
    variables = [rm.Variable(np.full(2, 2.0), weight_decay=decay) for decay in (0.5, 0, None)]
    grads = rm.sum(variables[0] + variables[1] + variables[2]).grad(weight_decay=0.25)
    grads.update(rm.Sgd(0.1, 0))
    assert_close([grads.get(each) for each in variables], [[2] * 2, [1.5] * 2, [1] * 2])
    assert_close(variables, [[1.8] * 2, [1.85] * 2, [1.9] * 2])


def test_a_layers_decay_spares_its_bias():
    layer = rm.Dense(2, input_size=3, weight_decay=0.5)
    layer.set_weights([w := normal(3, 2), b := normal(1, 2)])
    with layer.train():
        (rm.sum(layer(normal(4, 3))) * 0).grad().update(rm.Sgd(0.1, 0))
    assert_close(layer.params.w, 0.95 * w)
    assert np.array_equal(layer.params.b, b)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: rm.Sgd(-1), ValueError, "lr must be a finite number, at least 0"),
        (lambda: rm.Sgd("0.1"), TypeError, "lr must be a number"),
        (lambda: rm.Sgd(lambda step: 0.1), TypeError, "subclass of LearningRateSchedule"),
        (lambda: rm.Adam(b=1), ValueError, "below 1"),
        (lambda: rm.AdamW(weight_decay=np.nan), ValueError, "not NaN"),
        (lambda: rm.ClampedSgd(minimum=1, maximum=0), ValueError, "not be above maximum"),
        (lambda: rm.Optimizer().learning_rate, AttributeError, "has no learning rate"),
    ],
)
def test_bad_settings(make, error, words):
    with pytest.raises(error, match=words):
        make()


def test_a_step_on_a_gpu_is_a_gpuvalue(gpu):
    step = rm.Sgd(0.5, momentum=0)(rm.Node(np.ones(2)), rm.Variable(np.zeros(2)))
    assert type(step) is rm.GPUValue
    assert step.new_array().tolist() == [0.5, 0.5]
