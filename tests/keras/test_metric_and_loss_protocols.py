"""Nested outputs, metrics that hold metrics or give dicts, and a metric's variables."""

import numpy as np
import pytest

import renom_like as rm
from renom_like import keras
from renom_like.keras import layers, metrics, ops

X, ZEROS = np.array([[1.0], [2], [3], [6]]), np.zeros((4, 1))
WEIGHTS = np.array([3.0, 1, 0, 0])


def model_of(structure, kind=keras.Model):
    """The outputs p, q and r are x, 2 x and 3 x, whose means are 3, 6 and 9."""
    x = keras.Input((1,))
    times = lambda n, name: layers.Dense(
        1, kernel_initializer=keras.initializers.Constant(n), name=name
    )
    return kind(x, structure(*(times(n, name)(x) for n, name in enumerate("pqr", 1))))


def logs_of(model, y, weights=None, **settings):
    """`fit` with a rate of 0 must give the same."""
    model.compile(keras.optimizers.SGD(0.0), **settings)
    logs = model.evaluate(X, y, 3, 0, weights, return_dict=True)
    history = model.fit(X, y, 2, epochs=2, verbose=0, sample_weight=weights).history
    assert {name: values[1] for name, values in history.items()} == pytest.approx(logs)
    return logs


NESTS = {
    "b/p b/q a": lambda p, q, r: {"b": [p, q], "a": r},
    "b/d b/c a": lambda p, q, r: {"b": {"d": p, "c": q}, "a": r},
    "0/p 0/q r": lambda p, q, r: [(p, q), r],
}


@pytest.mark.parametrize("names", NESTS)
def test_nested_outputs_take_nested_losses_weights_and_metrics(names, device, tmp_path):
    nest, (p, q, r) = NESTS[names], names.split()
    model, y = model_of(nest), nest(ZEROS, ZEROS, ZEROS)
    settings = {"loss": nest("mae", "mse", None), "loss_weights": nest(10, 1, 1)}
    logs = logs_of(model, y, nest(WEIGHTS, None, None), metrics=nest([], [], ["mae"]), **settings)
    expected = {"loss": 62.5, f"{p}_loss": 1.25, f"{q}_loss": 50, f"{r}_mae": 9}
    assert logs == pytest.approx(expected)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.test_on_batch(X, y, nest(WEIGHTS, None, None), True) == pytest.approx(expected)
    assert logs_of(model, y, loss="mae")["loss"] == pytest.approx(18)
    outputs = rm._nests.leaves(model.predict(X, 3, verbose=0))
    assert sorted(each.mean() for each in outputs) == [3, 6, 9]


def test_one_loss_for_a_nest_of_outputs(device):
    def gap(y_true, y_pred):
        return ops.mean(y_pred[1] - y_pred[0] + y_true[1], -1)

    nest = NESTS["b/p b/q a"]
    model, y = model_of(nest), nest(ZEROS, ZEROS + 1, ZEROS)
    logs = logs_of(model, y, loss={"a": "mae", "b": gap})
    assert logs == pytest.approx({"loss": 13, "a_loss": 9, "b_loss": 4})
    assert logs_of(model, y, loss={"b": "mae"})["loss"] == pytest.approx(4)  # Keras's mean


@pytest.mark.parametrize(
    ("split", "loss"),
    [
        (lambda x: {"u": x, "v": 2 * x}, {"u": "mae", "v": "mse"}),
        (lambda x: [x, 2 * x], ["mae", "mse"]),
    ],
    ids=["dict", "list"],
)
def test_compute_loss_may_split_one_output(split, loss, device):
    class Splitting(keras.Model):
        def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
            return super().compute_loss(x, split(y), split(y_pred), sample_weight)

    model = model_of(lambda p, q, r: p, Splitting)
    logs = logs_of(model, ZEROS, loss=loss, metrics=["mae"])
    assert list(logs.values()) == pytest.approx([53, 3, 50, 3])
    keys, again = model._compiled.keys, model_of(lambda p, q, r: p, Splitting)
    again.compile("sgd", loss, metrics=["mae"])
    again._compiled.match(keys)  # as a backup does
    assert again._compiled.keys == keys


def test_each_output_has_its_own_weights_even_if_both_are_one_tensor(device):
    model, weights = model_of(lambda p, q, r: [p, p, q]), [WEIGHTS, WEIGHTS[::-1], WEIGHTS]
    settings = {"loss": ["mae", "mae", None], "weighted_metrics": ["mae"], "metrics": ["mse"] * 3}
    logs = logs_of(model, [ZEROS] * 3, weights, **settings)
    assert [v for name, v in logs.items() if name.endswith("mae")] == [1.25, 5.25, 2.5]
    assert [v for name, v in logs.items() if name.endswith("mse")] == [12.5, 12.5, 50]


class Errors(metrics.Metric):
    """It has no `reset_state`, and its result is a dict."""

    def __init__(self, name="errors"):
        super().__init__(name=name)
        self.means = [metrics.MeanAbsoluteError()]
        self.seen = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.means[0].update_state(y_true, y_pred, sample_weight)
        self.seen.assign_add(ops.sum(y_pred))

    def result(self):
        return {"mean": self.means[0].result(), "sum": self.seen}


def test_a_result_that_is_a_dict_gives_a_log_for_each_key(device):
    settings = {"loss": "mae", "metrics": [Errors()], "weighted_metrics": [Errors()]}
    logs = logs_of(model_of(lambda p, q, r: p), ZEROS, WEIGHTS, **settings)
    assert logs == {"loss": 1.25, "mean": 3, "sum": 12, "weighted_mean": 1.25, "weighted_sum": 12}
    model = model_of(lambda p, q, r: [p, q])
    logs = logs_of(model, [ZEROS] * 2, loss="mae", metrics=[Errors()])
    assert (logs["p_mean"], logs["q_mean"], logs["q_sum"]) == (3, 6, 24)


@pytest.mark.filterwarnings("ignore:The step runs eagerly")
@pytest.mark.parametrize("has_own_step", [False, True])
def test_such_a_metric_is_merged_over_devices(has_own_step, two_gpus):
    class Stepping(keras.Model):
        def test_step(self, data):
            self.metrics[1].update_state(data[1], self(data[0]))
            return self.metrics[1].result()

    model = model_of(lambda p, q, r: p, Stepping if has_own_step else keras.Model)
    model.compile("sgd", "mae", metrics=[Errors()])
    logs = model.evaluate(X, ZEROS, 3, verbose=0, return_dict=True, devices=[0, 1])
    assert (logs["mean"], logs["sum"]) == (3, 12)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.BinaryAccuracy, {"total": 3, "count": 6}),
        (metrics.Precision, {"true_positives": [2], "false_positives": [1]}),
        (metrics.Recall, {"true_positives": [2], "false_negatives": [2]}),
        (metrics.TrueNegatives, {"accumulator": [1]}),
        (
            lambda: metrics.AUC(3),
            {
                "true_positives": [4, 2, 0],
                "false_positives": [2, 1, 0],
                "true_negatives": [0, 1, 2],
                "false_negatives": [0, 2, 4],
            },
        ),
    ],
)
def test_variables_are_those_of_keras_and_can_be_assigned(metric, expected, device):
    data = np.array([1, 1, 1, 1, 0, 0]), np.array([0.9, 0.8, 0.1, 0.2, 0.7, 0.3])
    first, second = metric(), metric()
    result = float(first(*data))
    assert {each.name: np.asarray(each).tolist() for each in first.variables} == expected
    for name in expected:
        getattr(second, name).assign(getattr(first, name))
    assert float(second.result()) == result
    for each in second.variables:
        each.assign(0)
    assert float(second.result()) == 0
    assert float(second(*data)) == result


def test_a_metric_has_the_variables_of_the_metrics_that_it_holds():
    metric = Errors()
    metric.update_state(ZEROS, X)
    assert list(map(float, metric.variables)) == [12, 12, 4]


def test_weights_may_be_for_each_element_or_broadcast():
    assert float(metrics.MeanAbsoluteError()([[0, 0]], [[1.0, 5]], [[3, 1]])) == 2
    assert float(keras.losses.MeanAbsoluteError("sum")([[0, 0]], [[1.0, 5]], [[3, 1]])) == 4
    assert float(metrics.Mean()([[1.0, 2], [3, 4]], [[1.0, 0]])) == 2
    assert float(keras.losses.MeanAbsoluteError()(ZEROS, X, [2.0])) == 6


def test_the_accuracy_of_one_sample_with_no_batch_axis():
    assert float(metrics.SparseCategoricalAccuracy()([1], [0.1, 0.9])) == 1


def test_accuracy_finds_the_classes_where_the_loss_does():
    scores = np.array([[[3.0, 2], [1, 4]]])
    model = keras.Sequential([keras.Input((2, 2)), layers.Identity()])
    loss = keras.losses.SparseCategoricalCrossentropy(True, axis=1)
    model.compile("sgd", loss, metrics=["accuracy"])
    assert model.test_on_batch(scores * [[[1], [5]]], np.array([[1, 1]]))[1] == 1


def test_a_metric_of_values_cannot_be_compiled():
    with pytest.raises(TypeError, match="takes values, and not targets and outputs"):
        model_of(lambda p, q, r: p).compile("sgd", "mae", metrics=[metrics.Mean()])


@pytest.mark.parametrize(
    "nest", [lambda a, b, c: {"x": {"p": a, "q": b}, "y": [c]}, lambda a, b, c: [[a, b], c]]
)
def test_inputs_may_be_nested(nest, device):
    a, b, c = (keras.Input((1,)) for _ in range(3))
    model, x = (
        keras.Model(nest(a, b, c), layers.Dense(1, use_bias=False)(a + 2 * b - c)),
        nest(X, 2 * X, X),
    )
    model.set_weights([np.ones((1, 1))])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    assert model.predict(x, 3, verbose=0).tolist() == (4 * X).tolist()
    assert model.fit(x, ZEROS, 3, verbose=0).history["loss"] == [12]
