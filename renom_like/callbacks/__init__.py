"""What `fit` reports to as it runs, with Keras's names and arguments."""

from renom_like.callbacks._backup import BackupAndRestore
from renom_like.callbacks._base import Callback, LambdaCallback
from renom_like.callbacks._checkpoint import ModelCheckpoint
from renom_like.callbacks._control import (
    EarlyStopping,
    LearningRateScheduler,
    ReduceLROnPlateau,
    TerminateOnNaN,
)
from renom_like.callbacks._csv import CSVLogger
from renom_like.callbacks._history import History
from renom_like.callbacks._tensorboard import TensorBoard

__all__ = [
    "BackupAndRestore",
    "CSVLogger",
    "Callback",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]
