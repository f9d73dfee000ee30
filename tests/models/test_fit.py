"""The arguments and the results of fit, evaluate and predict."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

import renom_like as rm
from tests.models.support import Scale, blobs, column, compiled, fit, mlp, plain_sgd, same
from tests.support import assert_close, normal


def test_an_epochs_loss_is_the_mean_over_samples_and_not_over_batches(device):
    model, x, y = compiled(Scale()), column(0, 0, 3), np.zeros(3)
    assert model.evaluate(x, y, batch_size=2, verbose=0) == 3
    assert fit(model, x, y, batch_size=2, shuffle=False) == {"loss": [3]}


def test_targets_may_lack_a_trailing_one_and_are_never_broadcast(device):
    model = compiled(Scale())
    assert model.evaluate(column(1, 2, 3), [1, 2, 3], verbose=0) == 0
    with pytest.raises(rm.ShapeError, match=r"\(3, 3\) and the targets have \(3,\)"):
        fit(model, np.ones((3, 3)), [1, 2, 3])


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_sample_weights_give_one_loss_at_every_batch_size(device, batch_size):
    model, data = compiled(Scale(), "mae", metrics=["mae"]), (column(1, 3), [0, 0], [1, 3])
    assert model.evaluate(*data[:2], batch_size, 0, data[2]) == [5, 2]
    history = fit(model, *data[:2], batch_size, sample_weight=data[2], validation_data=data)
    assert history == {"loss": [5], "mae": [2], "val_loss": [5], "val_mae": [2]}


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("weights", [[1, 3], np.array([1, 3]), {0: 1, 1: 3}, {1: 3}])
def test_class_weights_are_the_sample_weights_of_the_classes(weights, one_hot):
    x, y = blobs()
    targets = np.eye(3)[y] if one_hot else y
    expected = fit(mlp(), x, targets, 5, 2, sample_weight=np.where(y == 1, 3, 1))
    assert fit(mlp(), x, targets, 5, 2, class_weight=weights) == expected != fit(mlp(), x, y, 5, 2)


@pytest.mark.parametrize("kind", ["integers", "floats", "one-hot"])
@pytest.mark.parametrize("positions", [(3,), (3, 3)])
def test_class_weights_apply_to_each_position(kind, positions):
    scores, labels = normal(4, 3, *positions), np.random.randint(3, size=(4, *positions))
    one_hot = np.moveaxis(np.eye(3)[labels], -1, 1)
    y = {"integers": labels, "floats": labels * 1.0, "one-hot": one_hot}[kind]
    terms = -(log_softmax(scores, axis=1) * one_hot).sum(axis=1) * np.where(labels == 2, 5, 1)
    model = compiled(Scale(), "softmax_cross_entropy")
    loss = model.train_on_batch(scores, y, class_weight={2: 5})
    assert_close(loss, terms.sum() / (4 if kind == "one-hot" else terms.size))


def test_class_weights_leave_validation_alone():
    model = compiled(Scale(), "mae")
    history = fit(model, column(3, 3), [1, 1], class_weight={1: 4}, validation_split=0.5)
    assert history == {"loss": [8], "val_loss": [2]}


def test_validation_split_holds_out_the_tail_and_warns_of_an_unseen_class():
    model, x = compiled(Scale()), column(*range(10))
    with pytest.warns(UserWarning, match="training sees no class 1") as caught:
        fit(model, x, [0] * 8 + [1] * 2, validation_split=0.2)
    assert caught[0].filename.endswith("support.py")
    assert [sorted(batch.ravel()) for batch in model.seen] == [list(range(8)), [8, 9]]


def test_each_epoch_has_every_sample_once_in_a_new_order_with_its_target(device):
    model, x = compiled(Scale()), column(*range(40))
    assert fit(model, x, x, epochs=2) == {"loss": [0, 0]}
    assert [len(batch) for batch in model.seen] == [32, 8, 32, 8]
    first, second = np.concatenate(model.seen).reshape(2, 40)
    assert sorted(first) == sorted(second) == list(range(40))
    assert list(first) != list(second)


def test_steps_per_epoch_goes_on_from_the_last_epoch_and_validation_starts_again():
    model, x = compiled(Scale()), column(0, 1, 2)
    limits = {"steps_per_epoch": 2, "validation_steps": 1, "validation_batch_size": 2}
    fit(model, x, x, 1, 2, shuffle=False, validation_data=(x + 10, x), **limits)
    assert [list(batch.ravel()) for batch in model.seen] == [[0], [1], [10, 11], [2], [0], [10, 11]]


@pytest.mark.parametrize(("steps", "used"), [(2, [1, 2]), (5, [1, 2, 6])])
def test_evaluate_and_predict_stop_at_steps_or_at_the_end_of_the_data(steps, used):
    model, x = compiled(Scale(), "mae"), column(1, 2, 6)
    assert model.evaluate(x, 0 * x, 1, 0, steps=steps) == np.mean(used)
    assert list(model.predict(x, 1, 0, steps).ravel()) == used


@pytest.mark.parametrize(("frequency", "count"), [(1, 3), (2, 1), ([3, 4], 2)])
def test_initial_epoch_and_validation_freq(frequency, count):
    model, data = compiled(Scale()), (column(1), column(0))
    result = model.fit(*data, 1, 5, 0, None, 0, data, initial_epoch=2, validation_freq=frequency)
    assert result is model.history and result.epoch == [2, 3, 4]
    assert result.history == {"loss": [1] * 3, "val_loss": [1] * count}
    assert fit(model, *data, epochs=2, initial_epoch=2) == {}


def test_the_methods_for_one_batch_agree_with_those_for_many(device):
    x, y = blobs(40)
    model, twin = mlp(metrics=["accuracy"]), mlp(metrics=["accuracy"])
    for _ in range(2):
        logs = model.train_on_batch(x, y, return_dict=True)
        assert {k: [v] for k, v in logs.items()} == fit(twin, x, y, 40, shuffle=False)
    assert same(model.get_weights(), twin.get_weights())
    assert_close(model.test_on_batch(x, y), twin.evaluate(x, y, verbose=0))
    scores = model.predict_on_batch(x)
    assert type(scores) is np.ndarray
    assert_close(scores, twin.predict(x, verbose=0))
    assert model.test_on_batch(x, y)[1] == np.mean(scores.argmax(axis=1) == y)


def test_predict_needs_no_compile_and_takes_no_samples(device):
    assert rm.Sequential([rm.Dense(2)]).predict(np.zeros((0, 3)), verbose=0).shape == (0, 2)


@pytest.mark.parametrize("inference", [False, True])
def test_inference_is_set_as_needed_and_put_back(inference):
    model, x = compiled(rm.Sequential([Scale(), rm.Dropout(0.5)]), "mae"), np.ones((4, 50))
    model.set_models(inference=inference)
    assert fit(model, x, x, validation_data=(x, x)) == {"loss": [1], "val_loss": [0]}
    assert same([model.predict(x, verbose=0)], [x])
    assert {(each.inference, each.auto_update) for each in model.iter_models()} == {
        (inference, False)
    }


def test_recurrent_state_is_reset_before_each_batch():
    model = rm.Sequential([rm.Lstm(3)])
    outputs = model.predict(np.ones((3, 2)), batch_size=1, verbose=0)
    assert same(outputs, outputs[[0, 0, 0]])
    model.truncate = lambda: None
    outputs = model.predict(np.ones((3, 2)), batch_size=1, verbose=0)
    assert not same(outputs[0], outputs[1])


def test_a_layer_made_by_the_first_call_is_trained_from_the_second_batch():
    class Late(Scale):
        def forward(self, x):
            if not hasattr(self, "late"):
                self.late = Scale()
            return self.late(super().forward(x))

    model = compiled(Late(), lr=0.1)
    fit(model, column(1, 1), column(0, 0), batch_size=1)
    assert model.late.weight < 1 and not model.late.auto_update


def test_keras_names_of_losses_have_keras_formulas(device):
    p, labels = softmax(normal(6, 3), axis=1), np.arange(6) % 3
    y = np.eye(3)[labels]
    cases = [
        ("mse", y, np.mean((p - y) ** 2)),
        ("MAE", y, np.mean(abs(p - y))),
        ("binary_crossentropy", y, -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))),
        ("categorical_crossentropy", y, -np.mean(np.log(p[y == 1]))),
        ("sparse_categorical_crossentropy", labels, -np.mean(np.log(p[y == 1]))),
        (rm.mse, y, np.sum((p - y) ** 2) / 12),
        (rm.MeanSquaredError(), y, np.sum((p - y) ** 2) / 12),
        (lambda output, target: rm.sum(output * target, axis=1), y, np.mean(p[y == 1])),
        (lambda output, target: rm.mean(output * target), y, np.mean(p * y)),
    ]
    for loss, target, expected in cases:
        assert_close(compiled(Scale(), loss).evaluate(p, target, 4, verbose=0), expected)


def test_labels_that_do_not_count_leave_the_loss_the_accuracy_and_the_weights(device):
    x, y = blobs(4)
    model = mlp(metrics=["accuracy"])
    before = model.get_weights()
    assert model.train_on_batch(x, [-1] * 4) == [0, 0]
    assert same(model.get_weights(), before)
    expected = model.evaluate(x[1:], y[1:], verbose=0)
    assert_close(model.evaluate(x, [-1, *y[1:]], 2, verbose=0), expected)


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch"])
@pytest.mark.parametrize(
    ("last", "loss", "advice"),
    [
        (rm.Softmax(), "softmax_cross_entropy", "categorical_crossentropy"),
        (rm.Sigmoid(), "sigmoid_cross_entropy", "binary_crossentropy"),
        (rm.Relu(), "categorical_crossentropy", "softmax_cross_entropy"),
        (rm.Relu(), "binary_crossentropy", "sigmoid_cross_entropy"),
    ],
)
def test_the_wrong_loss_for_the_output_is_refused_with_the_right_one(last, loss, advice, method):
    model = compiled(rm.Sequential([Scale(3), last]), loss)
    with pytest.raises(ValueError, match=advice):
        getattr(model, method)(np.ones((40, 2)), np.eye(2)[[0, 1] * 20])
    assert model[0].weight == 3


def test_frozen_batch_norm_uses_its_running_statistics_and_leaves_them(device):
    norm = rm.BatchNormalize(input_size=1, epsilon=0)
    norm.set_weights([[[1]], [[0]], [[2]], [[4]]])
    norm.trainable = False
    model = compiled(rm.Sequential([norm, Scale()]), lr=0.01)
    fit(model, column(10, 12), column(0, 0), shuffle=False)
    assert_close(model[1].seen[0], column(4, 5))
    assert [each.item() for each in norm.get_weights()] == [1, 0, 2, 4]
    assert model[1].weight < 1


def test_a_layer_can_be_frozen_and_thawed_between_runs(device):
    model, data = mlp(), blobs()
    for trainable in (False, True, False):
        model[0].trainable = trainable
        before = [layer.get_weights() for layer in (model[0], model[2])]
        fit(model, *data)
        assert same(model[0].get_weights(), before[0]) != trainable
        assert not same(model[2].get_weights(), before[1])


def test_a_wholly_frozen_model_warns_and_reports_its_loss():
    model = compiled(Scale(), lr=1)
    model.trainable = False
    with pytest.warns(UserWarning, match="no trainable weights"):
        assert fit(model, column(2), column(0), epochs=2) == {"loss": [4, 4]}


@pytest.mark.parametrize("kind", [rm.Sgd, rm.Adam, rm.Rmsprop])
def test_accumulated_small_batches_are_one_large_batch_even_across_epochs(device, kind):
    x, y = blobs(6)
    small, large = mlp(optimizer=kind(gradient_accumulation_steps=2)), mlp(optimizer=kind())
    fit(small, x, y, 2, 2, shuffle=False)
    fit(large, np.tile(x, (2, 1)), np.tile(y, 2), 4, shuffle=False)
    assert small.optimizer.iterations == 3
    for ours, expected in zip(small.get_weights(), large.get_weights(), strict=True):
        assert_close(ours, expected)


def test_gradients_that_wait_do_not_reach_a_layer_frozen_meanwhile():
    model = rm.Sequential([Scale(), Scale()])
    model.compile(plain_sgd(0.25, gradient_accumulation_steps=2), "mae")
    model.train_on_batch(column(1), column(0))
    assert (model[0].weight, model[1].weight) == (1, 1)
    model[0].trainable = False
    model.train_on_batch(column(1), column(0))
    assert (model[0].weight, model[1].weight) == (1, 0.75)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (rm.schedules.PiecewiseConstantDecay([1], [0.1, 0]), 0.8),
        (rm.schedules.CosineDecay(0, 10, warmup_target=0.4, warmup_steps=4), 1 - 0 - 0.1 - 0.2),
    ],
)
def test_each_step_takes_its_rate_from_the_schedule(device, schedule, expected):
    model = compiled(Scale(), "mae", schedule)
    fit(model, column(1, 1, 1), column(0, 0, 0), batch_size=1)
    assert_close(model.weight, expected)


@pytest.mark.parametrize("precision", ["float16", "bfloat16", "float64"])
def test_other_precisions_train_to_nearly_the_same_loss(device, precision):
    x, y = blobs()
    expected = fit(mlp(metrics=["accuracy"]), x, y, 6)["loss"]
    rm.config.precision = precision
    model = mlp(optimizer=rm.Adam(gradient_accumulation_steps=2), metrics=["accuracy"])
    before = model.get_weights()
    assert_close(fit(model, x, y, 6)["loss"], expected, 0.02)
    assert not same(model.get_weights(), before)
    assert model.predict(x, verbose=0).dtype == rm.config.precision


def test_a_float16_model_does_not_round_a_label(device):
    rm.config.precision = "float16"
    model = compiled(Scale(), "softmax_cross_entropy", metrics=["accuracy"])
    assert model.evaluate(np.eye(1, 2050, 2049), [2049.0], verbose=0)[1] == 1
