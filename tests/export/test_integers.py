"""Exported integer arithmetic has the library's types and digits."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.keras import ops
from tests.export.support import outputs_of, session_of


class Arithmetic(rm.Model):
    def forward(self, x):
        a, b = x[:, 0], x[:, 1]
        whole = [a + 1, a - b, a * 2, a // b, a % b, -a, abs(a), b**2, ops.sign(a), a == b]
        whole += [ops.maximum(a, b), ops.minimum(a, b), rm.where(a > b, a, 0), rm.sum(x, 1)]
        whole += [x @ np.array([1, -1], np.int32), ops.argmin(x, 1), ops.cumsum(x, 1)]
        return [
            *whole,
            a / 4 // (b / 8),
            a / 4 % (b / 8),
            ops.std(x, 1),
            ops.norm(x * 1e20, axis=1),
        ]


@pytest.mark.parametrize(("dtype", "large"), [(np.int32, 1_700_000_061), (np.int64, 3 * 2**30 + 1)])
def test_integers(tmp_path, dtype, large):
    x = np.array([[large, 7], [-large, 7], [17, -5], [-6, -3], [5, 0], [0, 2]], dtype)
    model, path = Arithmetic(), str(tmp_path / "model.onnx")
    rm.export_onnx(model, x, path)
    results = outputs_of(session_of(path), x)
    for at, (result, wanted) in enumerate(zip(results, model.predict_on_batch(x), strict=True)):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-6)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True, err_msg=f"output {at}")
