"""Replaces a file in one step, so that a crash or a full disk leaves the old one whole."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def refuse_protected(path: Path) -> None:
    """A rename would ignore the file's own permissions, and so does `access` for root."""
    if path.is_file() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise PermissionError(f"Cannot save {path}: the file of that name is write-protected.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A draft beside `path`, which takes its place once it is on the disk."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: the folder {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise IsADirectoryError(f"Cannot save {path}: it exists, and is not a file.")
    refuse_protected(path)
    _remove_abandoned_drafts(target.parent)
    draft = target.with_name(f".renom_like-{os.urandom(8).hex()}.draft")
    try:
        with draft.open("x+b") as file:
            with contextlib.suppress(OSError):  # some network file systems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            with contextlib.suppress(OSError):  # there may be no older file
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        error.add_note(f"{path} was not saved. An older file of that name is unchanged.")
        raise
    finally:
        draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # and some cannot sync a folder
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _remove_abandoned_drafts(folder: Path) -> None:
    """A writer locks its draft at once, so an unlocked one with bytes, or age, is dead."""
    for draft in folder.glob(".renom_like-*.draft"):
        with contextlib.suppress(OSError), draft.open("r+b") as file:
            if draft.stat().st_size or time.time() - draft.stat().st_mtime > 60:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()
