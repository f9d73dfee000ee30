"""The files that callbacks write keep every value."""

import csv

import numpy as np
import pytest

from renom_like import callbacks
from tests.models.support import Scale, compiled, fit
from tests.models.test_callbacks import DATA, events_in


def append_to(path, logs=lambda epoch: {}, epochs=1, model=None):
    more = callbacks.LambdaCallback(on_epoch_end=lambda epoch, own: own.update(logs(epoch)))
    logger = callbacks.CSVLogger(path, append=True)
    fit(model or compiled(Scale(), metrics=["mae"]), *DATA, epochs=epochs, callbacks=[more, logger])
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        return list(csv.DictReader(file))


NEW = {"epoch": "0", "loss": "1.0", "mae": "1.0"}
OLD = {"epoch": "0", "loss": "5", "mae": "6"}


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (b"epoch,loss,mae\n0,5,6", [OLD, NEW]),
        (b"epoch,loss,mae", [NEW]),
        (b"\n", [NEW]),
        (b'\xef\xbb\xbf"mae","epoch","loss"\r\n6,0,5\r\n\r\n', [OLD, NEW]),
        (b"epoch,loss\n0,5\n", [OLD | {"mae": "NA"}, NEW]),
        (b"epoch,loss,mae,b\xe9\n0,5,6,7\n", [OLD | {"b\ufffd": "7"}, NEW | {"b\ufffd": "NA"}]),
    ],
)
def test_values_are_appended_under_the_files_own_headings(content, rows, tmp_path):
    (tmp_path / "log.csv").write_bytes(content)
    assert append_to(tmp_path / "log.csv") == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"epoch;loss;mae\n0;5,5;6\n", "no column \"epoch\", but .'epoch;loss;mae'"),
        (b"0,5,6\n", 'no column "epoch"'),
        ("epoch,loss\n".encode("utf-16"), "save it as UTF-8"),
        (b'epoch,loss\n0,"5', "line 2 cannot be read"),
        (b"epoch,loss\n0,5,5\n", "more values than there are columns"),
    ],
)
def test_a_file_that_cannot_be_added_to_is_refused_before_training(content, message, tmp_path):
    (tmp_path / "log.csv").write_bytes(content)
    model = compiled(Scale())
    with pytest.raises(ValueError, match=message):
        append_to(tmp_path / "log.csv", model=model)
    assert not model.seen and (tmp_path / "log.csv").read_bytes() == content


def test_text_stays_text_and_a_late_log_gets_a_column(tmp_path):
    def logs(epoch):
        return {"=1+1": -2, "a\nb": "@x", "long": np.arange(2000)} if epoch else {}

    append_to(tmp_path / "log.csv", logs, 2)
    rows = append_to(tmp_path / "log.csv", logs, 2)
    late = {"'=1+1": "-2", "a\nb": "'@x", "long": str(list(range(2000)))}
    assert rows == [NEW | dict.fromkeys(late, "NA"), NEW | late | {"epoch": "1"}] * 2


def test_quick_fits_share_a_tensorboard_folder_and_each_epoch_is_written_at_once(tmp_path):
    pytest.importorskip("tensorboardX")
    model, seen = compiled(Scale()), []
    text = callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(a="b", c=np.eye(2)))
    look = callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(events_in(tmp_path / "train"))
    )
    for epoch in range(10):
        listed = [text, callbacks.TensorBoard(tmp_path), look]
        fit(model, *DATA, initial_epoch=epoch, epochs=epoch + 1, callbacks=listed, verbose=2)
    assert seen == [[("epoch_loss", n, 1) for n in range(count + 1)] for count in range(10)]


@pytest.mark.parametrize(
    "name", ["BackupAndRestore", "CSVLogger", "ModelCheckpoint", "TensorBoard"]
)
def test_a_path_may_start_at_home_and_is_no_url(name, tmp_path, monkeypatch):
    pytest.importorskip("tensorboardX")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        getattr(callbacks, name)("gs://bucket/run")
    fit(compiled(Scale()), *DATA, callbacks=[getattr(callbacks, name)("~/run")])
    assert [each.name for each in tmp_path.iterdir()] == ["home"]
    assert (tmp_path / "home" / "run").exists()
