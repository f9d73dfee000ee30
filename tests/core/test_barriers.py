"""What has no right gradient is an error in `grad`, and can still be read and used."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.core._backward import graph_of
from tests.support import assert_close, normal

SECOND = r"create_graph.*stop_gradient"


class Twice(rm.UnaryOp):
    @classmethod
    def _oper_cpu(cls, x):
        return x * 2

    def _backward_cpu(self, context, dy, **kwargs):
        self.attrs._arg._update_diff(context, dy * 2)

    _oper_gpu, _backward_gpu = _oper_cpu, _backward_cpu


def slope(keep=True):
    w, x = rm.Variable(np.array([2.0])), rm.Variable(np.array([3.0]))
    f = rm.sum(w * x * x)
    return w, f, f.grad(detach_graph=not keep).get(x)


@pytest.mark.parametrize("keep", [True, False])
@pytest.mark.parametrize(
    "penalty",
    [lambda g: rm.sum(g * g), np.linalg.norm, lambda g: g.copy().reshape(1, 1).mean(), Twice],
)
def test_a_gradient_cannot_be_differentiated(device, penalty, keep):
    _, f, g = slope(keep)
    for _ in range(2):  # the second call of an op takes a shorter way
        with pytest.raises(NotImplementedError, match=SECOND):
            (f + penalty(g)).grad()


def test_create_graph_is_refused():
    with pytest.raises(NotImplementedError, match="create_graph"):
        slope()[1].grad(create_graph=True)


@pytest.mark.parametrize("stop", [rm.stop_gradient, rm.Node, rm.to_value, lambda g: 12 * (g > 0)])
def test_a_gradient_as_a_constant(device, stop):
    w, f, g = slope()
    assert_close((f + rm.sum(w * stop(g))).grad().get(w), [9 + 12])


def test_gradients_can_be_logged_clipped_and_averaged(device):
    model, average = rm.Dense(2, 3), 0
    with model.train():
        for _ in range(2):
            grads, w = rm.sum(model(np.ones((4, 3)))).grad(), model.params.w
            g, before = grads.get(w), w.as_ndarray()
            assert_close([np.asarray(g).max(), np.median(g), np.linalg.norm(g) ** 2], [4, 4, 96])
            grads.set(w, np.clip(g, -1, 1) / rm.sqrt(rm.sum([rm.sum(g * g), 4.0])))
            grads.update()
            assert_close(w, before - 0.1)
            average = 0.5 * average + g
    assert not average._operands  # it holds no earlier gradient


class Penalised(rm.Model):
    def __init__(self, stop):
        self.dense, self.stop = rm.Dense(1), stop

    def forward(self, x):
        return self.dense(x)

    def compute_loss(self, x, y, y_pred, sample_weight=None):
        x = rm.Variable(x)
        g = self.stop(rm.sum(self.dense(x)).grad().get(x))
        return rm.mse(y_pred, y) + rm.sum(g * g)


@pytest.mark.parametrize("capture", ["auto", False])
def test_a_gradient_in_fit(device, capture):
    x, y = normal(4, 2), normal(4, 1)
    stopped, plain = Penalised(rm.stop_gradient), Penalised(lambda g: g)
    g = slope()[2]
    scaled = rm.Sequential([rm.Dense(1), lambda h: h * g])
    for model in (stopped, plain, scaled):
        model.compile("sgd", "mse", capture=capture)
    stopped.fit(x, y, verbose=0)
    for model in (plain, scaled):
        with pytest.raises(NotImplementedError, match=SECOND):
            model.fit(x, y, verbose=0)


@pytest.mark.parametrize(
    "write", [lambda h: h.__setitem__(0, 5), lambda h: h.copy_from(np.ones(2))]
)
def test_a_result_that_was_written_to(device, write):
    w = rm.Variable(np.array([1.0, 2.0]))
    h = w * 3
    earlier = rm.sum(h * h)
    h.setflags(write=True)
    write(h)
    with pytest.raises(NotImplementedError, match=r"written to.*stop_gradient"):
        rm.sum(h).grad()
    assert_close(earlier.grad().get(w), [18, 36])
    assert_close(rm.sum(h * w).grad().get(w), h)  # by now it is a constant


def test_a_second_loss_does_not_lose_the_graph_that_it_shares(device):
    trunk, head = rm.Dense(2, 2), rm.Dense(1, 2)
    with trunk.train(), head.train():
        h = trunk(normal(3, 2))
        first, second = rm.sum(head(h)), rm.sum(head(h) ** 2)
        first.grad().update(models=[head])
        with pytest.raises(RuntimeError, match=r"lost a part.*detach_graph=False"):
            second.grad()
        for grads, models in [(rm.sum(head(h)).grad(), [trunk]), (first.grad(), ())]:
            with pytest.raises(RuntimeError, match=r"No Variable.*detach_graph=False"):
                grads.update(models=models)
        h.detach_graph()
        assert second.grad().get(trunk.params.w, None) is None


def test_what_is_kept_from_step_to_step_holds_one_steps_graph(device):
    layer, total, average, sizes = rm.Dense(2, 2), 0, 0, []
    for _ in range(4):
        with layer.train():
            h = layer(normal(3, 2))
            loss = rm.sum((h - average) ** 2)
            total, average = total + np.abs(h).max(), 0.9 * average + 0.1 * h.mean(axis=0)
        loss.grad().update(rm.Sgd(0.01))
        sizes.append(len(graph_of(total)) + len(graph_of(average)))
    assert sizes[1] == sizes[-1]


def test_an_input_does_not_get_a_part_of_its_gradient(device):
    w = rm.Variable(np.array(2.0))
    for _ in range(2):  # the second call of an op takes a shorter way
        x = rm.Node(3.0)
        with pytest.raises(LookupError, match="Make it a Variable"):
            (w * x + w * (x * x)).grad().get(x)
    assert float((w * x).grad().get(x)) == 2


def test_an_initial_gradient_of_one_element(device):
    w = rm.Variable(np.array([1.0, 2.0]))
    assert_close(rm.sum(w * w).grad(np.array([3.0])).get(w), [6, 12])


def test_a_copy_goes_to_the_current_gpu(two_gpus):
    w = rm.Variable(normal(2, 3), weight_decay=0.5)
    y = w * 2
    with rm.use_device(1):
        twin, result, plain = w.copy(), y.copy(), rm.Node(np.ones(2)).copy()
        assert (twin.device_id, result.device_id, plain._gpu) == (1, 1, None)
        assert (type(twin), twin.weight_decay) == (rm.Variable, 0.5)
        assert_close(rm.sum(twin * twin).grad().get(twin), 1.25 * result)
        with pytest.raises(NotImplementedError, match="another GPU"):
            rm.sum(twin * result).grad()
    assert (w.device_id, twin.copy().device_id) == (0, 0)
