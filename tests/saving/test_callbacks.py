"""ModelCheckpoint, and BackupAndRestore."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.callbacks import BackupAndRestore, LambdaCallback, ModelCheckpoint
from tests.saving.support import same_bits, same_weights, small, trained
from tests.support import run_python

JOBS = ["epochs", "batches", "steps", "distributor", "distributor-steps"]


def check_kills(job, seed, folder, **variables):
    result = run_python(["-m", "tests.saving.killed", job, seed, folder], **variables)
    kills, in_saves = map(int, result.stdout.split())
    assert kills >= 3 and in_saves >= 1
    # The last file has the weights, the optimiser's state, the history and the callbacks' state.
    for name in ("end", "best", "log.csv"):
        assert (folder / "broken" / name).read_bytes() == (folder / "straight" / name).read_bytes()
    assert not (folder / "broken" / "backup.safetensors").exists()


@pytest.mark.parametrize(
    ("job", "seed"),
    [
        *((job, 0) for job in ("epochs", "distributor-steps")),
        *(pytest.param(job, seed, marks=pytest.mark.full) for job in JOBS for seed in (1, 2)),
    ],
)
def test_a_killed_run_ends_with_the_same_bits(job, seed, tmp_path):
    check_kills(job, seed, tmp_path, RENOM_DEVICE="cpu")


@pytest.mark.parametrize("job", ["batches", pytest.param("steps", marks=pytest.mark.full)])
def test_a_killed_run_on_a_gpu(job, gpu, tmp_path):
    check_kills(job, 0, tmp_path)


def fit(*callbacks, hidden=4, optimizer="adam", loss="softmax_cross_entropy", **options):
    _, x, y = (rm.set_renom_seed(0), trained())[1]
    model = small(hidden)
    model.compile(optimizer, loss)
    options = {"epochs": 3, "batch_size": 3, "validation_data": (x, y)} | options
    model.fit(x, y, verbose=0, callbacks=callbacks, **options)
    return model


def interrupt(epoch, logs):
    if epoch == 2:
        raise KeyboardInterrupt


def test_a_kept_backup_lets_a_finished_run_go_further(tmp_path):
    fit(BackupAndRestore(tmp_path, delete_checkpoint=False), epochs=2)
    longer, straight = fit(BackupAndRestore(tmp_path), epochs=4), fit(epochs=4)
    same_weights(longer, straight)
    assert longer.history.history == straight.history.history and not list(tmp_path.iterdir())


class Tempered(rm.Model):
    def __init__(self):
        self.heat = rm.Variable(np.ones(()))

    def forward(self, output, target):
        return rm.softmax_cross_entropy(output * self.heat, target)


def test_a_loss_with_weights_of_its_own_is_resumed(tmp_path):
    fit(BackupAndRestore(tmp_path, delete_checkpoint=False), loss=Tempered(), epochs=1)
    same_weights(fit(BackupAndRestore(tmp_path), loss=Tempered()), fit(loss=Tempered()))


class Collects(rm.callbacks.Callback):
    def __init__(self, epochs):
        self.epochs = epochs

    def on_epoch_end(self, epoch, logs=None):
        self.epochs.append(epoch)


def test_a_list_that_the_script_shares_with_a_callback_is_refilled(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(BackupAndRestore(tmp_path), Collects([]), LambdaCallback(interrupt))
    fit(BackupAndRestore(tmp_path), Collects(epochs := []), LambdaCallback())
    assert epochs == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": 5}, "l4.output_size was 4, and is now 5"),
        ({"optimizer": "sgd"}, "optimizer was .*Adam, and is now Sgd"),
        ({"batch_size": 2}, "backup of another run"),
    ],
)
def test_the_backup_of_another_run_is_refused_and_kept(options, message, tmp_path):
    fit(BackupAndRestore(tmp_path, delete_checkpoint=False), epochs=1)
    before, backup = (tmp_path / "backup.safetensors").read_bytes(), BackupAndRestore(tmp_path)
    with pytest.raises(ValueError, match=f"(?s){message}.*To start afresh, delete"):
        fit(backup, **options)
    assert not backup.model.get_weights() and backup.model.optimizer.iterations == 0
    assert (tmp_path / "backup.safetensors").read_bytes() == before


def names_in(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())


def test_fields_in_the_name(tmp_path, capsys):
    model = fit(ModelCheckpoint(tmp_path / "{{a}}/{epoch:02d}/{val_loss:.2f}", verbose=1))
    losses = model.history.history["val_loss"]
    assert names_in(tmp_path) == [f"{{a}}/0{n + 1}/{loss:.2f}" for n, loss in enumerate(losses)]
    same_weights(rm.load_model(tmp_path / names_in(tmp_path)[-1]), model)
    assert capsys.readouterr().out.count("Saved") == 3


def test_every_few_batches(tmp_path):
    fit(ModelCheckpoint(tmp_path / "{epoch}-{batch}", save_freq=3))
    assert names_in(tmp_path) == ["2-1", "3-2"]
    assert rm.load_model(tmp_path / "2-1").optimizer.iterations == 3


@pytest.mark.parametrize("name", ["weights", "weights.h5"])
def test_weights_only(name, tmp_path):
    model, fresh = fit(ModelCheckpoint(tmp_path / name, save_weights_only=True)), small()
    fresh.load_weights(tmp_path / name)
    same_bits(fresh.get_weights(), model.get_weights())
    with pytest.raises(rm.FileFormatError, match="no architecture"):
        rm.load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"mode": "min"}, ["1", "3"]),
        ({"mode": "max"}, ["1", "4"]),
        ({"mode": "min", "initial_value_threshold": 2}, ["3"]),
    ],
)
def test_only_the_best(options, saved, tmp_path):
    scores = LambdaCallback(on_epoch_end=lambda n, logs: logs.update(score=[3, np.nan, 1, 4, 2][n]))
    fit(scores, ModelCheckpoint(tmp_path / "{epoch}", "score", 0, True, **options), epochs=5)
    assert names_in(tmp_path) == saved


def test_an_epoch_without_the_value_never_replaces_the_best(tmp_path):
    best = ModelCheckpoint(tmp_path / "best", save_best_only=True)
    fit(best, ModelCheckpoint(tmp_path / "{epoch}-{val_loss:.0f}"), validation_freq=2)
    assert [name[:2] for name in names_in(tmp_path)] == ["2-", "be"]
    assert rm.load_model(tmp_path / "best").optimizer.iterations == 4
    once = LambdaCallback(
        on_epoch_end=lambda n, logs: logs.update({"my_loss": 1} if n == 1 else {})
    )
    with pytest.warns(UserWarning, match="my_loss"):
        fit(once, ModelCheckpoint(tmp_path / "mine{epoch}", "my_loss", save_best_only=True))
    assert names_in(tmp_path)[2:] == ["mine1", "mine2"]


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("{epoch", {}, "bad field"),
        ("{}", {}, "bad field"),
        ("{batch}", {}, "save_freq must be a number"),
        ("{val_loss}", {}, "needs val_loss"),
        ("model", {"save_best_only": True}, "needs val_loss"),
        ("model", {"save_freq": 0}, "save_freq"),
        ("", {}, "it is a folder"),
        ("file/model", {}, "File exists"),
    ],
)
def test_mistakes_show_before_the_first_step(name, options, error, tmp_path):
    (tmp_path / "file").touch()
    steps = []
    with pytest.raises((ValueError, OSError), match=error):
        counting = LambdaCallback(on_train_batch_begin=lambda *_: steps.append(1))
        fit(counting, ModelCheckpoint(tmp_path / name, **options), validation_data=None)
    assert not steps
