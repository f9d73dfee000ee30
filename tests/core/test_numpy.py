"""ndarray's members and NumPy's functions keep a Node's gradient, or raise."""

import copy
import warnings

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like._numpy_ops import OPS
from tests.support import assert_close

LOST = "as_ndarray.*stop_gradient"
X = np.random.default_rng(0).uniform(0.1, 0.9, (3, 3))
OTHER = np.random.default_rng(4).uniform(0.1, 0.9, (3, 3))
# What follows the Node in a call. Each member and function is tried with them all.
ARGUMENTS = [
    (), (1,), (0, 1), (OTHER,), (0.3, 0.6), ([2, 0, 0],), ((1, 9),), (np.float32,), ((2, 3, 3),),
    ([True, False, True], 1), (np.array([[2], [0], [1]]), 1),
]  # fmt: skip


class Holder(rm.Model):
    def __init__(self):
        self.params = {"w": rm.Variable(X, dtype=np.float64)}


def floats_in(value):
    if isinstance(value, list | tuple):
        return [each for part in value for each in floats_in(part)]
    is_array = isinstance(value, rm.Node | np.ndarray | np.generic | float | complex | np.flatiter)
    return [value] if is_array and np.asarray(rm.to_value(value)).dtype.kind in "fc" else []


def keeps_gradient_or_raises(call):
    """Whether `call` is an op. NumPy's finite differences say if there is a gradient to keep."""
    direction = np.random.default_rng(1).normal(size=X.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wanted, above, below = (floats_in(call(X + s * direction)) for s in (0, 1e-4, -1e-4))
        except Exception:
            return False
        with Holder().train() as model:
            try:
                found = floats_in(call(model.params.w * 1))
            except (TypeError, AttributeError, ValueError):
                return False
    for value, right, high, low in zip(found, wanted, above, below, strict=True):
        if not isinstance(value, rm.Node) or not value._recorded:
            assert_close(value, right)
            np.testing.assert_array_equal(high, low, "The gradient is lost.")
            continue
        assert (value.shape, value.dtype) == (np.shape(right), np.asarray(right).dtype)
        np.testing.assert_allclose(value, right, rtol=1e-6, atol=1e-12)
        if not np.isfinite(right).all():
            continue
        weights = np.random.default_rng(2).normal(size=value.shape)
        gradient = value.grad(weights, detach_graph=False).get(model.params.w).as_ndarray()
        slope = np.sum(weights * (np.float64(high) - np.float64(low))) / 2e-4
        np.testing.assert_allclose(np.sum(gradient * direction), slope, rtol=5e-3, atol=5e-3)
    return bool(found) and all(isinstance(value, rm.Node) for value in found)


def members():
    # `item` gives a Python number, as `float` does, and the others write files.
    names = [name for name in dir(np.ndarray) if name[0] != "_"]
    for name in set(names) - {"item", "dump", "tofile"}:
        if callable(getattr(np.ndarray, name)):
            for given in ARGUMENTS:
                yield (
                    f"Node.{name}",
                    lambda x, n=name, given=given: getattr(x, n)(*copy.deepcopy(given)),
                )
        else:
            yield f"Node.{name}", lambda x, name=name: getattr(x, name)


def functions():
    """All that NumPy hands over to a Node, but those that write files or give unset memory."""
    for prefix, module in (("np", np), ("np.linalg", np.linalg), ("np.fft", np.fft)):
        for name in module.__all__:
            function = getattr(module, name)
            is_handed_over = isinstance(function, np.ufunc) or hasattr(function, "_implementation")
            if is_handed_over and not name.startswith(("save", "empty")):
                name = f"{prefix}.{function.__name__}"
                for given in ARGUMENTS:
                    yield name, lambda x, f=function, given=given: f(x, *copy.deepcopy(given))
                yield name, lambda x, f=function: f(OTHER.copy(), x)
                yield name, lambda x, f=function: f([x, OTHER])
    yield "np.add.reduce", np.add.reduce
    yield "np.maximum.accumulate", np.maximum.accumulate
    yield "np.compress", lambda x: np.compress([True, False, True], x, 0)
    yield "np.einsum", lambda x: np.einsum("ij,kj->ki", x, OTHER)
    yield "np.moveaxis", lambda x: np.moveaxis(x, 0, -1)
    yield "np.where", lambda x: np.where(x > 0.5, x, OTHER)
    yield "np.average", lambda x: np.average(x, 0, x[1], keepdims=True)
    yield "np.std", lambda x: np.std(x, axis=0, ddof=1, keepdims=True)
    yield "np.var", lambda x: np.var(x, ddof=1)
    yield "np.max", lambda x: np.max(x, axis=1, initial=0.7)
    yield "np.clip", lambda x: np.clip(x, max=0.5)
    yield "np.sum", lambda x: np.sum(x, where=OTHER > 0.5)
    yield "np.pad", lambda x: np.pad(x, 1, mode="edge")


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)], indirect=True
)
def test_every_member_of_ndarray_keeps_the_gradient_or_raises(device):
    ops = {name for name, call in members() if check(name, call)}
    assert ops >= {name for name, _ in members()} & {*OPS, "Node.copy", "Node.T"}


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=pytest.mark.full)], indirect=True
)
def test_every_function_of_numpy_keeps_the_gradient_or_raises(device):
    ops = {name for name, call in functions() if check(name, call)}
    assert ops >= {name for name in OPS if name.startswith("np.")}


def check(name, call):
    try:
        return keeps_gradient_or_raises(call)
    except Exception as error:
        error.add_note(f"In {name}{call.__defaults__}")
        raise


class Pooled(rm.Model):
    def __init__(self, pool):
        self.embedding, self.head, self.pool = rm.Embedding(4, 10), rm.Dense(1), pool

    def forward(self, ids):
        return self.head(self.pool(self.embedding(ids)))


class OwnStep(Pooled):
    def train_step(self, data):
        self.minimize(rm.mse(self(data[0]), data[1]))
        return {}


IDS, Y = np.arange(12).reshape(4, 3) % 10, np.arange(4.0).reshape(4, 1)
WAYS = ["traced", "eager", "train_step", "loop", "set_auto_update"]


def trained(pool, way):
    """The embedding after three steps."""
    rm.set_renom_seed(0)
    model = (OwnStep if way == "train_step" else Pooled)(pool)
    optimizer = rm.Sgd(0.1)
    model.compile(optimizer, rm.mse, capture=way == "traced" and "auto")
    model.set_auto_update(way == "set_auto_update")
    for _ in range(3):
        if way == "loop":
            with model.train():
                output = model(IDS)
            rm.mse(output, Y).grad().update(optimizer)
        elif way == "set_auto_update":
            rm.mse(model(IDS), Y).grad().update(optimizer)
        else:
            model.train_on_batch(IDS, Y)
    return model.embedding.params.w.as_ndarray()


@pytest.mark.filterwarnings("error::renom_like.errors.CaptureWarning")
@pytest.mark.parametrize("way", WAYS)
def test_numpys_forms_train_as_the_ops_do(device, way):
    def with_numpy(h):
        h = np.concatenate([np.exp(h), h.clip(0, None)], axis=1).swapaxes(1, 2).copy()
        counts = (h > 0).astype(np.float32).sum(axis=2)
        return h.astype(np.float32)[..., None].squeeze(-1).mean(axis=2) * counts + h.max(axis=2)

    def with_ops(h):
        h = rm.concat(rm.exp(h), rm.relu(h), axis=1)
        return rm.mean(h, 1) * rm.sum(rm.where(h > 0, 1.0, 0.0), 1) + rm.amax(h, 1)

    assert_close(trained(with_numpy, way), trained(with_ops, "loop"), 1e-4)


def added_in_place(h):
    total = np.zeros(h.shape)
    total += h
    return total


def stored(h):
    rows = rm.Node(np.zeros(h.shape))
    rows.setflags(write=True)
    rows[:] = h
    return rows


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "cut",
    [np.asarray, np.from_dlpack, np.sinc, np.random.normal, added_in_place, stored,
     lambda h: np.array(h.tolist()), lambda h: np.sum([h, h], axis=0),
     lambda h: np.eye(3)[None].dot(h)[0].swapaxes(0, 1),
     lambda h: h.view(np.ndarray), lambda h: keras.ops.convert_to_tensor(np.float64(h))],
)  # fmt: skip
def test_leaving_the_graph_in_a_step_is_an_error(way, cut):
    with pytest.raises(TypeError, match=LOST):
        trained(lambda h: rm.mean(h + cut(h), 1), way)


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize("cut", [rm.stop_gradient, rm.Node, rm.Variable, rm.to_value])
def test_a_cut_that_is_asked_for(device, way, cut):
    rm.set_renom_seed(0)
    before = Pooled(None).embedding.params.w.as_ndarray()
    np.testing.assert_array_equal(trained(lambda h: rm.mean(cut(h), 1), way), before)


@pytest.mark.parametrize("way", WAYS[:2])
@pytest.mark.parametrize(
    "same", [copy.copy, copy.deepcopy, lambda h: keras.ops.convert_to_tensor(list(h))]
)
def test_a_copy_passes_the_gradient_on(way, same):
    assert_close(trained(lambda h: same(h).mean(1), way), trained(lambda h: rm.mean(h, 1), "loop"))


def test_a_loss_after_the_block_is_part_of_the_step(device):
    with Holder().train() as model:
        y = model.params.w * 2
    with pytest.raises(TypeError, match=f"np.sinc .*{LOST}"):
        np.sinc(y)
    assert_close(np.sum(np.square(y)).grad().get(model.params.w), 8 * X)
    assert_close(np.sinc(y), np.sinc(2 * X))


def test_logging_in_a_step_and_reading_between_steps(device):
    losses, seen = np.zeros(1), []
    with Holder().train() as model:
        y = model.params.w * 1
        loss = rm.sum(y)
        losses[0] = loss
        assert_close([float(loss), loss.item(), loss.tolist(), losses[0]], [X.sum()] * 4)
        assert f"{loss:.2f} {y}" == f"{X.sum():.2f} {X}"
        assert np.argmax(y) == y.argmax() == X.argmax()
        assert np.allclose(y, X) and not np.isnan(y).any() and not np.zeros_like(y).any()
        assert_close(np.asarray(model.params.w), X)
        assert type(model.params.w.copy()) is rm.Variable
    assert_close(np.asarray(y), X)
    model = Pooled(lambda h: h.mean(1))
    model.compile("sgd", "mse")
    w = model.embedding.params.w
    read = lambda *_: seen.extend([np.median(w), np.mean(w), w.max()])
    model.fit(IDS, Y, verbose=0, callbacks=[rm.callbacks.LambdaCallback(on_train_batch_end=read)])
    assert_close(seen, [np.median(w), np.mean(w), np.max(w)])
    assert (type(seen[1]), seen[2]._recorded) == (np.float32, 0)  # no graph holds the old weights


def test_what_has_no_gradient_is_read_as_numpy_would(device):
    y = rm.Node(X)
    for value in (np.exp(y), y.astype(np.uint8), (y > 0.5).sum(axis=0), (y > 0.5).astype(float)):
        assert type(value) is np.ndarray
    clipped = y.clip(0.3, 0.6)
    clipped[0] = 0
    assert_close(clipped, [[0] * 3, *X[1:].clip(0.3, 0.6)])
    assert list(range(rm.Node(2, np.int32))) == [0, 1]


def test_a_step_may_copy_weights_and_log_outputs(device):
    class Following(Pooled):
        def train_step(self, data):
            logs = super().train_step(data)
            twin.set_weights([self.head.params.w, self.head.params.b])
            return logs

        def compute_metrics(self, x, y, y_pred):
            return {"median": np.median(np.asarray(y_pred))}

    model, twin = Following(lambda h: h.mean(1) + keras.Variable(h).max(1)), rm.Dense(1, 4)
    model.compile("sgd", "mse")
    before = model.predict(IDS)
    assert_close(model.fit(IDS, Y, verbose=0).history["median"], [np.median(before)])
    assert_close(twin.params.w, model.head.params.w)


def test_a_users_op_gets_numpys_results(device):
    class Centred(rm.UnaryOp):
        @classmethod
        def _oper_cpu(cls, x):
            result = x.astype(np.float64)
            result -= x.mean(axis=0)
            assert type(result) is type(np.sinc(x)) is np.ndarray
            return result

        def _backward_cpu(self, context, dy, **kwargs):
            self.attrs._arg._update_diff(context, np.asarray(dy) - dy.mean(axis=0))

        _oper_gpu, _backward_gpu = _oper_cpu, _backward_cpu

    with Holder().train() as model:
        grads = Centred(model.params.w * 1).grad(OTHER)
    assert_close(grads.get(model.params.w), OTHER - OTHER.mean(axis=0))
