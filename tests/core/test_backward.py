import weakref

import numpy as np
import pytest

import renom_like as rm
from tests.support import assert_close, no_garbage_collector, normal


def variables(*values):
    return [rm.Variable(np.array(value, float)) for value in values]


def test_accumulating_leaves_other_gradients_alone(device):
    a, b = variables([1, 2], [3, 4])
    grads = rm.sum(rm.relu((a + b) + a)).grad()
    assert_close(grads.get(a), [2, 2])
    assert_close(grads.get(b), [1, 1])


def test_a_graph_may_be_of_any_depth():
    (w,) = variables(1)
    for finish in (lambda y: float(y.grad().get(w)), lambda y: y.detach_graph(), lambda y: None):
        y = w
        for _ in range(20_000):
            y = y + w
        assert finish(y) in (20_001, None)


def test_an_erased_node_is_a_constant(device):
    (w,) = variables(3)
    shared = w * w
    assert float((shared * 2).grad().get(w)) == 12
    assert float((shared * w).grad().get(w)) == 9
    kept = w * w
    kept.detach_graph()
    assert kept.grad().get(w, None) is None
    with pytest.raises(LookupError, match=r"model\.train"):
        kept.grad().get(w)


def test_the_graph_can_be_kept(device):
    (w,) = variables(3)
    y = w * w
    assert [float(y.grad(n, detach_graph=False).get(w)) for n in (1, 2)] == [6, 12]


def test_only_one_element_needs_no_initial_gradient(device):
    (w,) = variables([1, 2])
    with pytest.raises(rm.ShapeError, match=r"rm\.sum"):
        (w * 2).grad()
    with pytest.raises(rm.ShapeError, match=r"\(3,\)"):
        (w * 2).grad(np.ones(3))
    assert_close((w * 2).grad(np.array([1, 10])).get(w), [2, 20])


def test_held_nodes_get_gradients_and_the_others_are_freed(device):
    (w,), x = variables([1, 2]), rm.Node(np.array([3, 4]))
    with no_garbage_collector():
        held = w * x
        dropped = held * 5
        watch, loss = weakref.ref(dropped), rm.sum(dropped)
        del dropped
        grads = loss.grad()
        assert watch() is None
    assert_close(grads.get(held), [5, 5])
    assert_close(grads.get(x), [5, 10])
    assert len(grads._gradients) == 4  # w, x, held and loss


def test_ops_on_nothing_live_keep_nothing(device):
    frozen = rm.Variable(np.ones(2), auto_update=False)
    y = rm.Node(np.ones(2)) * frozen
    assert (y._operands, y.attrs.get_names()) == ((), [])
    grads = rm.sum(y * variables(2)[0] * frozen).grad()
    grads.update()
    with pytest.raises(LookupError, match="incomplete"):  # the part through `y` is missing
        grads.get(frozen)
    assert_close(frozen, [1, 1])


def test_later_edits_do_not_reach_the_gradient(device):
    w, v = variables(2, 5)
    c = np.array(3.0, np.float32)
    y = w * c * v
    c += 1
    (v * 1).grad().update()
    v.copy_from(np.array(100))
    assert float(y.grad().get(w)) == 15


def test_an_update_is_in_place_once_the_graph_is_erased(device):
    (w,) = variables([1, 2])
    rm.sum(w * w).grad().update(rm.Sgd())
    memory = w._data
    rm.sum(w * w).grad().update(rm.Sgd())
    assert w._data is memory


def test_gradients_can_be_replaced(device):
    a, b = variables([1, 1], [1, 1])
    grads = rm.sum(a + b).grad()
    grads.set(a, grads.get(a) * 3)
    grads.update(lambda gradient, variable: gradient / 2)
    assert_close(a, [-0.5, -0.5])
    assert_close(b, [0.5, 0.5])
    with pytest.raises(rm.ShapeError):
        grads.set(a, np.ones(3))
    with pytest.raises(TypeError, match=r"Sgd\(\)"):
        grads.update(rm.Sgd)


@pytest.mark.parametrize(
    ("own", "given", "decay"), [(0.5, 0.1, 0.5), (0, 0.1, 0.1), (None, 0.1, 0)]
)
def test_weight_decay_is_added_once_and_the_variable_is_updated(device, own, given, decay):
    w = rm.Variable(np.array([2.0]), weight_decay=own)
    grads = (w + w).grad(weight_decay=given)
    assert_close(grads.get(w), [2 + 2 * decay])
    grads.update()
    assert_close(w, [-2 * decay])


@pytest.mark.parametrize("first", [True, False])
def test_the_device_may_change_between_the_passes(gpu, first):
    x, w = normal(2, 2, 6, 6), rm.Variable(normal(3, 2, 3, 3))

    def gradient(forward_on_gpu, backward_on_gpu):
        rm.set_renom_seed(1)
        with rm.use_cuda(forward_on_gpu):
            y = rm.dropout(rm.max_pool2d(rm.relu(rm.conv2d(x, w, None)), 2, 2))
            loss = rm.softmax_cross_entropy(rm.flatten(y), np.array([1, 5]))
        with rm.use_cuda(backward_on_gpu):
            return loss.grad().get(w)

    assert_close(gradient(first, not first), gradient(False, False))
