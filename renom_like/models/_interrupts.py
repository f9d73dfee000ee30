"""Keeps a Ctrl-C out of a step, so that it leaves no update, metric or capture half done."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType

from renom_like._mode import mode


class _State(threading.local):
    holding = False
    pending = False


_state = _State()
_WITH_BLOCKS = "contextlib", "renom_like"


def _handle(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C goes through, in case the update hangs.
    if not _state.holding or _state.pending:
        _state.holding = _state.pending = False
        raise KeyboardInterrupt
    _state.pending = True


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Make `held` take effect. A handler that the program has set is left alone."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    try:
        signal.signal(signal.SIGINT, _handle)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def held() -> Iterator[None]:
    """A Ctrl-C within this block is raised at its end, or at that of one around it."""
    before = _state.holding
    try:
        _state.holding = True
        yield
    finally:
        _state.holding = before
        if _state.pending and not before:
            _state.pending = False
            raise KeyboardInterrupt


class Unwinding:
    """The outermost block of a call such as `fit`. After a Ctrl-C, it ends all those inside it.

    One that strikes as a generator's block begins or ends leaves the generator suspended, with its
    switch set or its lock held, for as long as the traceback keeps it, as a notebook does.
    """

    def __enter__(self) -> None:
        self._mode, self._holding = dict(vars(mode)), _state.holding

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        if not isinstance(error, KeyboardInterrupt):
            return
        for frame, _ in reversed(list(traceback.walk_tb(trace))):
            if frame.f_globals.get("__name__", "").partition(".")[0] in _WITH_BLOCKS:
                with contextlib.suppress(RuntimeError):  # the call's own frame is still running
                    frame.clear()
        # Those generators ended out of order, so each may have put back what another had set.
        self._mode["trainings"], _state.holding = mode.trainings, self._holding
        vars(mode).clear()
        vars(mode).update(self._mode)
