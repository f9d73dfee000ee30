"""Every row of the table of ops, exported at its samples' own shapes, against its reference."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.core._arrays import Placeholder
from renom_like.core._trace import Trace
from renom_like.utility._onnx._file import Port, serialized
from renom_like.utility._onnx._tracing import Traced, Translator
from tests.export.support import outputs_of, session_of
from tests.ops.table import CASES, fused_passes, products
from tests.ops.test_table import is_operand
from tests.support import assert_close

# Only the rewrites make the ops of these tables, and an export's trace is not rewritten.
FUSED = {case.name for table in (fused_passes, products) for case in table.CASES}
REFUSED = {
    "dropout": "Drop",
    "spatial_dropout": "Drop",
    "seeded_uniform": "SeededUniform",
    "stream_uniform": "StreamUniform",
    "roi_pool2d": "RoiPool",
    "checked_by_gradient": "CheckedByGradient",  # which only a training step has
}
ROWS = {case.name: case for case in CASES if case.name not in FUSED}


def exported(case, sample, count):
    """The file and its inputs, which are the first `count` operands. The others are weights."""
    arguments, inputs, arrays = list(sample), [], []
    for position, value in enumerate(sample):
        if is_operand(value) and len(inputs) < count:
            arrays.append(value.astype(np.float32))
            inputs.append(rm.Node._of(Placeholder(value.shape, arrays[-1].dtype)))
            arguments[position] = inputs[-1]
        elif is_operand(value):
            arguments[position] = rm.Variable(value)
    trace = Trace()
    with trace.running():
        y = case.function(*arguments)
    traced = Traced(trace.steps, inputs, [each.dtype for each in inputs], y)
    graph = Translator(rm.Model()).graph_of(traced)
    ports = [Port(f"x{position}", each.shape) for position, each in enumerate(inputs)]
    return serialized(graph, case.name, ports, [Port("y", y.shape)]), arrays


@pytest.mark.parametrize("name", [name for name in ROWS if name not in REFUSED])
def test_onnx_runtime_gives_the_reference(name):
    case = ROWS[name]
    # ONNX leaves much about empty arrays open.
    samples = [s for s in case.samples if all(each.size for each in filter(is_operand, s))]
    assert samples
    for sample in samples:
        for count in {1, sum(map(is_operand, sample))}:
            file, arrays = exported(case, sample, count)
            (y,) = outputs_of(session_of(file), arrays)
            assert_close(y, case.reference(*sample), 1e-5 * case.slack)


@pytest.mark.parametrize("name", REFUSED)
def test_an_op_with_no_form_in_onnx_is_named(name):
    with pytest.raises(rm.ExportError, match=f"the op {REFUSED[name]} "):
        exported(ROWS[name], ROWS[name].samples[0], 1)
