"""What ReNom's scripts and their files do beyond the usual."""

import h5py
import numpy as np
import pytest

import renom_like as rm
from tests.saving.support import reloaded, same_weights
from tests.support import assert_close, normal


class Detector(rm.Model):
    SERIALIZED = ("class_map",)

    def __init__(self):
        self.class_map = None
        self.head, self.last = rm.Conv2d(channel=None, filter=1), rm.Dense(None)

    def forward(self, x):
        return self.last(rm.flatten(self.head(x)))


def detector(class_map=(b"cat", b"dog")):
    model = Detector()
    model.class_map, model.head._channel, model.last._output_size = list(class_map), 5, 2
    assert model(normal(1, 3, 2, 2)).shape == (1, 2)
    return model


@pytest.mark.parametrize("name", ["model.h5", "model.safetensors"])
@pytest.mark.parametrize("texts", [[b"cat", b"\xe7\x8c", b""], ["chat", "猫"], [[b"a"], [b"b"]]])
def test_a_serialized_list_of_text(name, texts, tmp_path):
    model, fresh = detector(texts), Detector()
    model.save(tmp_path / name)
    fresh.load(tmp_path / name)
    assert fresh.class_map == texts == reloaded(model, tmp_path, Detector).class_map
    same_weights(fresh, model)


def test_renoms_array_of_strings(tmp_path):
    detector().save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        assert file["values/root/__dict__.class_map"][()].tolist() == [b"cat", b"dog"]
        del file["values/root/__dict__.class_map"]
        file["values/root/__dict__.class_map"] = np.array([b"bird", b"ox"])
    fresh = Detector()
    fresh.load(tmp_path / "model.h5")
    assert fresh.class_map == [b"bird", b"ox"]


@pytest.mark.parametrize("texts", [[b"a\0b"], [b"a", "b"], [[b"a"], [b"b", b"c"]]])
def test_text_that_hdf5_would_change_is_refused(texts, tmp_path):
    with pytest.raises(ValueError, match=r"cannot hold root\.__dict__\.class_map"):
        detector(texts).save(tmp_path / "model.h5")


def test_a_size_that_is_set_before_the_first_call(device):
    assert detector().head.params.w.shape == (5, 3, 1, 1)
    with pytest.raises(TypeError, match="channel is a whole number, not None"):
        Detector()(normal(1, 3, 2, 2))


def test_the_unpooling_functions_and_maxout_with_no_axis(device):
    x = np.float32([[[[1, 4], [3, 2]]]])
    largest, average = rm.max_pool2d(x, 2), rm.average_pool2d(x, 2)
    assert_close(rm.max_unpool2d(largest, largest), [[[[0, 4], [0, 0]]]])
    assert_close(rm.average_unpool2d(average, average), np.full(x.shape, 2.5 / 4))
    for maxout in (lambda x: rm.maxout(x, 2, axis=None), rm.Maxout(2, axis=None)):
        assert_close(maxout(x[0, 0]), [[4], [3]])


@pytest.mark.parametrize("axis", [2, -3])
def test_a_split_along_an_axis_that_is_not_there(gpu, axis):
    with pytest.raises(IndexError, match=f"no axis {axis}"):
        rm.GPUValue(normal(2, 2)).split(2, axis)


class Branches(rm.Model):
    def forward(self, x):
        first, _ = rm.average_pool2d(x, 2, 2), rm.average_pool2d(x, 3, 1)
        return rm.average_unpool2d(first * 1)


def test_unpooling_never_takes_the_window_of_another_branch():
    x = normal(1, 1, 4, 4)
    expected = x.reshape(2, 2, 2, 2).mean((1, 3)).repeat(2, 0).repeat(2, 1) / 4
    assert_close(Branches()(rm.Variable(x))[0, 0], expected)
    with pytest.raises(rm.ShapeError, match="prev_pool"):
        Branches()(x)
