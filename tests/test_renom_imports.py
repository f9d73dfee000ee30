"""The imports and spellings of ReNom's scripts."""

import importlib

import numpy as np
import pytest

import renom_like as rm


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("layers.function.parameterized", "Sequential"),
        ("layers.function.utils", "im2col"),
        ("layers.function.pool2d", "pool_base"),
        ("layers.activation.relu", "relu"),
        ("layers.activation", "relu"),
        ("layers.loss.softmax_cross_entropy", "softmax_cross_entropy"),
        ("core.basic_node", "Node"),
        ("cuda.base.cuda_base", "cuGetDeviceCount"),
        ("utility.distributor.distributor", "NdarrayDistributor"),
    ],
)
def test_deep_paths(path, name):
    assert getattr(importlib.import_module(f"renom_like.{path}"), name) is getattr(rm, name)


def test_no_other_module_is_made_up():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("renom_like.layers.function.attention")


@pytest.mark.parametrize("name", ["w.h5", "w.safetensors"])
@pytest.mark.parametrize("wrap", [lambda layer: layer, lambda layer: rm.Sequential([layer])])
def test_save_and_load_by_filename(wrap, name, tmp_path):
    x, layer = np.ones((1, 2)), rm.Lstm(None)
    layer._output_size = 3
    model, other = wrap(layer), wrap(rm.Lstm(3))
    expected = model(x)
    model.save(filename=tmp_path / name)
    other.load(filename=tmp_path / name)
    np.testing.assert_array_equal(other(x), expected)
