"""What cannot be exported is named, with its layer, and an older file stays."""

import os
import sys

import numpy as np
import pytest

import renom_like as rm
from tests.export.support import Of
from tests.support import normal


class cube(rm.Node):
    def __new__(cls, x):
        return cls._create_node(cls.calc_value(x))

    @classmethod
    def _oper_cpu(cls, x):
        return np.asarray(x) ** 3


FAULTS = {
    "own_op": (cube, "cube cannot be traced"),
    "branch": (lambda x: x if rm.sum(x) > 0 else -x, "reads a value on the host"),
    "numpy": (lambda x: x - np.median(x), "reads a value on the host"),
    "dropout": (lambda x: rm.dropout(x, 0.5), "the op Drop .* random"),
    "regions": (lambda x: rm.roi_pool2d(x[:, None, None], np.zeros((1, 5))), "the op RoiPool"),
    "loop": (lambda x: rm.concat([row[None] for row in x], axis=0), "loop over the samples"),
    "large_batches": (lambda x: x * x if len(x) < 100 else x + x, "other batch sizes"),
    "identity": (lambda x: np.eye(len(x)) @ x, "the op dot .* no simple function"),
    "half": (lambda x: x[: len(x) // 2], "the op GetItem .* no simple function"),
    "parity": (lambda x: x * (len(x) % 2), "no simple function"),
    "noise": (lambda x: x + np.random.rand(3), "from call to call"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_error_names_the_op_and_the_layer(name, tmp_path):
    function, words = FAULTS[name]
    model = Of(lambda inner, x: inner(x), rm.Sequential([rm.Dense(3), Of(function)]))
    (tmp_path / "m.onnx").write_text("older")
    with pytest.raises(rm.ExportError, match=words) as caught:
        rm.export_onnx(model, normal(4, 3), tmp_path / "m.onnx")
    assert "parts.0.l1 (Of)" in str(caught.value)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]
    assert not model.inference


def test_a_model_that_takes_one_batch_size(tmp_path):
    with pytest.raises(rm.ExportError, match="takes the example, but not a batch of"):
        rm.export_onnx(Of(lambda x: x.reshape(4, 3)), normal(4, 3), tmp_path / "m.onnx")


def test_an_example_that_does_not_fit(tmp_path):
    with pytest.raises(rm.ShapeError, match=r"^l0 \(Dense\): x has shape \(4, 3\)"):
        rm.export_onnx(rm.Sequential([rm.Dense(2, 5)]), normal(4, 3), tmp_path / "m.onnx")


def test_a_full_disk_leaves_the_older_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.onnx").write_text("older")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        rm.export_onnx(rm.Sequential([rm.Dense(2)]), normal(4, 3), tmp_path / "m.onnx")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["older"]


def test_wrong_arguments_and_a_missing_extra(tmp_path, monkeypatch):
    model, x, path = rm.Sequential([rm.Dense(2)]), normal(4, 3), tmp_path / "m.onnx"
    with pytest.raises(TypeError, match="Sequential"):
        rm.export_onnx(rm.Dense(2), x, path)
    with pytest.raises(TypeError, match="third argument"):
        rm.export_onnx(model, path, x)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        rm.export_onnx(model, x, tmp_path / "absent" / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"onnx extra.*pip install"):
        rm.export_onnx(model, x, path)
