"""A file gives what `predict` gives at every batch size, or the export is refused."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from tests.export.support import Of, check_export, outputs_of, session_of
from tests.support import normal

BRANCHES = {
    "other_op": (lambda x: x + 1 if len(x) == 1 else x * 3, (1, 4)),
    "other_constant": (lambda x: x * (2 if len(x) == 1 else 3), (1, 4)),
    "usual_size": (lambda x: x * 2 if len(x) == 32 else x, (4,)),
    "large": (lambda x: x * 2 if len(x) > 1000 else x, (4,)),
    "examples_size": (lambda x: x * 2 if len(x) == 7 else x, (7,)),
    "squeezed": (lambda x: keras.ops.squeeze(x[:, None]), (1, 4)),
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch_on_the_batch_size_is_refused(name, device, tmp_path):
    function, examples = BRANCHES[name]
    for size in examples:
        with pytest.raises(rm.ExportError, match="with a free batch axis"):
            rm.export_onnx(Of(function), normal(size, 3), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[np.arange(len(x)), np.zeros(len(x), int)] + np.zeros(len(x)),
        lambda x: rm.concat(x[:1], x[1:], axis=0) / len(x),
        lambda x: x.reshape(-1, 2).reshape(len(x), 4),
    ],
)
def test_an_example_of_one_sample(function, tmp_path):
    check_export(Of(function), lambda n: normal(n, 4), tmp_path, example=1)


def test_a_size_that_the_model_refuses_is_passed_over(tmp_path):
    check_export(Of(lambda x: x - x[2]), lambda n: normal(n, 4), tmp_path, 5, sizes=(3, 6))


def test_a_negative_id_is_refused_by_the_runtime(tmp_path):
    model = keras.Sequential([keras.layers.Embedding(5, 2)])
    session = check_export(model, lambda n: np.full((n, 3), 4), tmp_path)
    with pytest.raises(Exception, match="out of data bounds"):
        outputs_of(session, np.array([[0, -1, 2]]))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_a_cast_stops_at_the_ends_of_its_type(dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = Of(lambda x: keras.ops.cast(x, dtype))
    x = np.array([[-1e30, -300.5, -1.7, 0.2, 1.7, 255.5, 3e9, 1e30]], "float32")
    rm.export_onnx(model, x, "~/m.onnx")
    (y,) = outputs_of(session_of(tmp_path / "m.onnx"), x)
    assert y.tolist() == model.predict_on_batch(x).tolist()
