import copy
import pickle

import numpy as np
import pytest

import renom_like as rm
from tests.support import assert_close, normal, run_python


def test_a_node_copies_its_value_and_casts_it():
    array = np.arange(3)
    node = rm.Node(array)
    array += 1
    assert (node.dtype, node.shape, node.size, node.ndim, len(node)) == (np.float32, (3,), 3, 1, 3)
    np.testing.assert_array_equal(node, [0, 1, 2])
    assert rm.Node(2, dtype=np.float64).dtype == np.float64
    with rm.config.using(precision="float64"):
        assert rm.Variable(array).dtype == rm.precision == np.float64


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [([1.0], ValueError, "np.array"), ("a", TypeError, "text"), (1j, TypeError, "complex"),
     (None, TypeError, "NoneType")],
)  # fmt: skip
def test_what_is_no_array_of_numbers_is_refused(value, error, words):
    with pytest.raises(error, match=words):
        rm.Node(value)


def test_python_and_numpy_read_a_node_outside_the_graph(device):
    x = normal(3, 4)
    y = rm.Variable(x) * 1
    loss = rm.sum(y)
    assert_close(float(loss), x.sum())
    assert f"{loss:.2f}" == "%.2f" % loss == f"{x.sum():.2f}"  # noqa: UP031
    assert_close(np.mean([loss, loss]), x.sum())
    np.testing.assert_array_equal(np.argmax(y, axis=1), x.argmax(1))
    assert np.allclose(y, x)
    assert np.shape(y) == (3, 4)
    plain = rm.Node(y)
    for value in (
        np.exp(plain),
        y.astype(int),
        np.concatenate([plain, x]),
        np.sinc(y),
        rm.to_value(y),
    ):
        assert type(value) is np.ndarray
    assert str(x[0, 0])[:4] in repr(y)
    x += y
    assert_close(x, y * 2)


def test_numpy_on_the_left_is_recorded(device):
    w = rm.Variable(np.eye(2))
    for y, gradient in [(np.float64(2) * w, 2), (np.ones((3, 2)) @ w, 3), (np.ones(2) - w, -1)]:
        assert_close(rm.sum(y).grad().get(w), np.full((2, 2), gradient))


def test_what_was_read_does_not_change_with_the_node(device):
    w = rm.Variable(np.ones(4))
    earlier = [w.as_ndarray(), np.asarray(w), w.copy(), w.reshape(2, 2), w[:2], rm.Node(w)]
    rm.sum(w).grad().update()
    assert not np.any(w)
    assert all(np.all(each) for each in earlier)


def test_a_node_is_read_only_until_told_otherwise(device):
    source = rm.Node(np.zeros((2, 2))) * 1
    node = source.reshape(4)
    with pytest.raises(ValueError, match="setflags"):
        node[0] = 1
    with pytest.raises(TypeError, match="cannot write"):
        np.add(1, 1, out=node)
    node.setflags(write=True)
    node[1:3] = 5
    np.testing.assert_array_equal(node, [0, 5, 5, 0])
    assert not np.any(source)


def test_copies_are_independent_and_keep_their_flags(device):
    w = rm.Variable(normal(2, 3), auto_update=False, weight_decay=0.5)
    w + 1  # moves it to the device
    for twin in (w.copy(), copy.copy(w), copy.deepcopy(w), pickle.loads(pickle.dumps(w))):
        assert (type(twin), twin._auto_update, twin.weight_decay) == (rm.Variable, False, 0.5)
        np.testing.assert_array_equal(twin, w)
        twin.copy_from(np.zeros((2, 3)))
        assert np.all(w)
    with pytest.raises(rm.ShapeError, match=r"\(2, 3\).*\(3,\)"):
        w.copy_from(np.zeros(3))


def test_every_read_sees_the_current_value_wherever_it_is(gpu):
    w = rm.Variable(np.ones(3))
    on_gpu = rm.get_gpu(w)
    on_gpu += 1
    assert w.get_gpu() is on_gpu is w._gpu
    np.testing.assert_array_equal(np.array(w), [2] * 3)
    with rm.disable_cuda():
        rm.sum(w * w).grad().update()
    assert w._gpu is None
    np.testing.assert_array_equal(w + 0, [-2] * 3)
    w.set_gpu(rm.GPUValue(np.arange(3.0)))
    w.to_cpu()
    w.release_gpu()
    assert w._gpu is None
    np.testing.assert_array_equal(w, [0, 1, 2])


def test_iteration_gives_recorded_rows():
    w = rm.Variable(normal(3, 2))
    first, _, last = w
    assert_close(rm.sum(first + 2 * last).grad().get(w), [[1, 1], [0, 0], [2, 2]])


def test_settings_are_checked_and_restored():
    with pytest.raises(AttributeError, match="no setting 'alow_tf32'"):
        rm.config.alow_tf32 = True
    for name, value in [("precision", int), ("use_cudnn", True), ("deterministic", "yes")]:
        with (
            pytest.raises(ValueError, match=name),
            rm.config.using(allow_tf32=True, **{name: value}),
        ):
            pass
    assert not rm.config.allow_tf32
    assert run_python("print(rm.precision.__name__)", RENOM_PRECISION="64").stdout == "float64\n"


def test_the_members_that_scripts_expect_of_an_ndarray(device):
    y = rm.Node(np.array([[1.26, 2], [3, 4]])) * 1
    assert (y.itemsize, y.nbytes, round(y[0, 0], 1), round(y[0, 0])) == (4, 16, 1.3, 1)
    assert (3 in y, 5 in y) == (True, False)
    assert type(y.view(np.ndarray)) is np.ndarray
    assert_close(y.diagonal().sum(), y.trace())


def test_the_device_copy_can_be_assigned(gpu):
    node = rm.Node(np.zeros(2))
    node._gpu = rm.GPUValue(np.ones(2))
    assert node._gpu.new_array().tolist() == [1, 1]
    node._gpu = None
    assert (node._gpu, node.tolist()) == (None, [1, 1])
