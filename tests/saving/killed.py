"""Runs one job unbroken, and again with SIGKILL at seeded moments until it ends.

Run as `python -m tests.saving.killed JOB SEED FOLDER`. A moment is a count of Python and C calls
since `fit` began, so it can be anywhere, in a save too. It prints the kills, and those in saves.
"""

import itertools
import os
import random
import signal
import sys
import traceback
import zlib
from pathlib import Path

import numpy as np

import renom_like as rm
from renom_like.saving import _container
from tests.saving.support import small
from tests.support import normal


class Diary(rm.callbacks.Callback):
    """A user's callback with state of its own, which also changes the model."""

    def __init__(self):
        self.losses, self.draws = [], {}

    def on_train_batch_end(self, batch, logs=None):
        self.losses.append(logs["loss"])

    def on_epoch_end(self, epoch, logs=None):
        self.draws[epoch] = random.random(), np.random.rand()
        if epoch == 1:
            self.model[0].trainable = False


def job(name, folder):
    rm.set_renom_seed(3)
    random.seed(3)
    rm.config.deterministic = True
    x, y, held_out = normal(20, 2, 3, 3), np.arange(20) % 3, (normal(6, 2, 3, 3), np.arange(6) % 3)
    model, diary = small(), Diary()
    optimizer = rm.Adam(0.05, gradient_accumulation_steps=3 if name == "steps" else None)
    model.compile(optimizer, "softmax_cross_entropy", metrics=["accuracy"])
    stopping = rm.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    callbacks = [
        rm.callbacks.BackupAndRestore(folder, {"epochs": "epoch", "steps": 1}.get(name, 2)),
        rm.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        rm.callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
        rm.callbacks.CSVLogger(folder / "log.csv"),
        rm.callbacks.ModelCheckpoint(folder / "best", save_best_only=True),
        stopping,
        diary,
    ]
    data = (rm.NdarrayDistributor(x, y),) if name.startswith("distributor") else (x, y)
    options = {"steps_per_epoch": 3, "validation_steps": 1} if name.endswith("steps") else {}
    yield
    history = model.fit(
        *data,
        batch_size=4,
        epochs=6,
        verbose=0,
        callbacks=callbacks,
        validation_data=held_out,
        **options,
    )
    yield
    model.record = [history.history, diary.losses, diary.draws, stopping.stopped_epoch]
    model.save(folder / "end")


def is_writing(frame, function):
    return frame.f_code is _container.write.__code__ and function is zlib.crc32


def live(name, folder, moment, in_a_save=False):
    """One process, which kills itself at that call, or else in the next save. True if it did."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return bool(status)
    try:
        calls, stages = itertools.count(), job(name, folder)

        def count(frame, event, argument):
            is_due = next(calls) >= moment
            if is_due and (not in_a_save or (event == "c_call" and is_writing(frame, argument))):
                os.kill(os.getpid(), signal.SIGKILL)

        next(stages)
        sys.setprofile(count)
        next(stages)
        sys.setprofile(None)
        next(stages, None)
        (folder / "calls").write_text(str(next(calls)))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def main(name, seed, folder):
    straight, broken, chance = Path(folder, "straight"), Path(folder, "broken"), random.Random(seed)
    live(name, straight, sys.maxsize)
    calls, kills, drafts = int((straight / "calls").read_text()), 0, set()
    while live(name, broken, chance.randrange(calls // 2), in_a_save=kills % 3 == 1):
        kills += 1
        drafts |= set(broken.glob(".*.draft"))
    print(kills, len(drafts))


if __name__ == "__main__":
    main(*sys.argv[1:])
