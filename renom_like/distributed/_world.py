"""The processes that mpiexec or srun has started. No wait for another of them is unbounded."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import struct
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from renom_like import _extras
from renom_like._settings import positive
from renom_like.cpu import _native
from renom_like.cuda._switches import cuGetDeviceCount, cuSetDevice, is_cuda_active
from renom_like.distributed._group import Member, RankError, values_of

# Where launchers put the number of processes: MPICH's and Intel's, Open MPI's, and Slurm's.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# A post begins with a head of fixed size, so ranks that disagree still make the same MPI call.
# It has the post's length, or 0 for a notice, and then as much of the post as fits.
_ROOM = 248
_HEAD = struct.Struct(f"<q{_ROOM}s")
# A wait yields the core for this long, and then sleeps between its polls.
_EAGER_SECONDS = 0.1
# The bytes in one message, well below the 2 GiB that every MPI can count.
_PIECE = 1 << 28


class World(Member):
    """This process among the ranks. It sums on the host; `_gpu_sums.GpuRank` does so on GPUs."""

    def __init__(self, mpi: Any, timeout: float) -> None:
        self.timeout = timeout
        self._mpi = mpi
        # Arrays have a communicator of their own, so that they are never matched with a post.
        self._posts, self._arrays = mpi.COMM_WORLD.Dup(), mpi.COMM_WORLD.Dup()
        self.index, self.count = self._posts.rank, self._posts.size
        # Requests that may be running, with the memory that MPI uses until they end.
        self._open: list[tuple[Any, Any]] = []
        self._is_lost = False
        self._process = os.getpid()
        machine = self._posts.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_index = machine.rank
        self.neighbours_cores: list[set[int]] = machine.allgather(os.sched_getaffinity(0))
        machine.Free()

    def gather(self, topic: str, value: Any = None) -> list[Any]:
        post = pickle.dumps((topic, value))
        heads = self._post(_HEAD.pack(len(post), post))
        self._wait(topic)
        sizes, parts = zip(*_HEAD.iter_unpack(heads), strict=True)
        if 0 in sizes:
            index = sizes.index(0)
            notice = parts[index].rstrip(b"\0").decode(errors="ignore")
            raise RankError(f"Rank {index} {notice}, while rank {self.index} {topic}.")
        if (most := max(sizes)) > _ROOM:
            posts = self._post(post.ljust(most))
            self._wait(topic)
            parts = tuple(posts[at : at + most] for at in range(0, len(posts), most))
        return values_of(list(map(pickle.loads, parts)), "rank")

    def start_sum(self, bucket: np.ndarray) -> None:
        for piece in _pieces(bucket):
            self._open.append((self._arrays.Iallreduce(self._mpi.IN_PLACE, piece), piece))

    def finish_sums(self) -> None:
        self._wait("is summing gradients", may_sleep=False)

    def broadcast(self, array: np.ndarray) -> None:
        """Overwrite an array in C order with that of rank 0."""
        for piece in _pieces(array.reshape(-1).view(np.uint8)):
            self._open.append((self._arrays.Ibcast(piece), piece))
        self._wait("is sharing the weights", may_sleep=False)

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """An exception in this block becomes a RankError on the other ranks."""
        try:
            yield
        except BaseException as error:
            if not isinstance(error, RankError) and not vars(error).get("_is_reported"):
                vars(error)["_is_reported"] = True
                self._give_notice(f"has failed with {type(error).__name__}({str(error)[:160]!r})")
            raise

    def abort(self) -> NoReturn:
        """End every rank, with an exit status of 1."""
        signal.alarm(10)  # ends this process even if MPI or a GPU's driver hangs on the way out
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        time.sleep(0.2)  # a launcher drops the output that it has not passed on yet
        self._mpi.COMM_WORLD.Abort(1)
        os._exit(1)

    def leave(self) -> None:
        """At exit: a rank that still needs this one gets an error. One that does not may go on."""
        if os.getpid() != self._process or self._mpi.Is_finalized():
            return
        if self._is_lost:
            self.abort()
        while True:
            heads = self._give_notice("has ended")
            while not self._are_done():
                time.sleep(0.01)
            if len(set(_HEAD.iter_unpack(heads))) == 1:
                return

    def _give_notice(self, text: str) -> bytearray:
        """A post that is not waited for, and that raises in whichever `gather` meets it."""
        return self._post(_HEAD.pack(0, text.encode()))

    def _post(self, own: bytes) -> bytearray:
        """After a wait, the result has each rank's bytes, of which all must give as many."""
        everyones = bytearray(own) * self.count
        self._open.append((self._posts.Iallgather(self._mpi.IN_PLACE, everyones), everyones))
        return everyones

    def _are_done(self) -> bool:
        if self._mpi.Request.Testall([request for request, _ in self._open]):
            self._open.clear()
        return not self._open

    def _wait(self, topic: str, may_sleep: bool = True) -> None:
        """Large messages move only while they are polled, so their waits never sleep."""
        start = time.monotonic()
        while not self._are_done():
            waited = time.monotonic() - start
            if waited > self.timeout or self._is_lost:
                self._is_lost = True
                raise RankError(self.describe_silence(topic))
            if may_sleep and waited > _EAGER_SECONDS:
                time.sleep(0.001)
            else:
                os.sched_yield()

    def describe_silence(self, topic: str) -> str:
        return (
            f"Rank {self.index} {topic}, and another rank has not answered for {self.timeout:g} s: "
            "it has died or hangs. If it is only slow, give rm.distributed.init a longer timeout."
        )


def _pieces(flat: np.ndarray) -> list[np.ndarray]:
    step = _PIECE // flat.itemsize
    return [flat[start : start + step] for start in range(0, flat.size, step)]


# None unless `init` has found several ranks.
world: World | None = None


def init(timeout: float = 600.0) -> None:
    """Join the other processes of mpiexec or srun. In a script run alone, it does nothing.

    Call it first. It gives this rank its GPU and its share of the machine's cores. From then on
    `fit`, `evaluate` and `predict` share each batch among the ranks, an uncaught exception on one
    rank ends all, and so does a rank that keeps the others waiting for `timeout` seconds.
    """
    global world
    timeout = positive("timeout", timeout)
    if world is not None:
        world.timeout = timeout
        return
    launched = next((int(os.environ[name]) for name in _SIZES if name in os.environ), 1)
    if launched == 1 and "PMIX_RANK" not in os.environ:
        return
    mpi = _started_mpi()
    if mpi.COMM_WORLD.size < launched:
        raise RuntimeError(
            f"{launched} processes were started, but MPI has joined {mpi.COMM_WORLD.size}. Use the "
            "mpiexec of the MPI that mpi4py has loaded, or give srun the --mpi option for it."
        )
    if mpi.COMM_WORLD.size > 1:
        world = World(mpi, timeout)
        _end_together(world)
        _share_cores(world)
        if is_cuda_active():
            cuSetDevice(world.local_index % cuGetDeviceCount())


def rank() -> int:
    """This process's number, from 0."""
    return 0 if world is None else world.index


def size() -> int:
    """The number of processes; 1 before `init`, and in a script that is run alone."""
    return 1 if world is None else world.count


def _started_mpi() -> Any:
    try:
        import threadpoolctl  # noqa: F401
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"Several ranks need MPI, which could not be loaded: {error}\n{_extras.advice('mpi')}"
        ) from error
    return MPI


def _end_together(world: World) -> None:
    report = sys.excepthook

    def report_and_abort(*exception: Any) -> None:
        try:
            print(f"Rank {world.index} of {world.count} has failed:", file=sys.stderr)
            report(*exception)
        finally:
            world.abort()

    sys.excepthook = report_and_abort
    atexit.register(world.leave)


def _share_cores(world: World) -> None:
    """The ranks that may run on the same cores divide them, unless OMP_NUM_THREADS says more."""
    import threadpoolctl

    if os.environ.get("OMP_NUM_THREADS"):
        return
    own = world.neighbours_cores[world.local_index]
    threads = max(len(own) // sum(bool(own & each) for each in world.neighbours_cores), 1)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    threadpoolctl.threadpool_limits(threads)
    if _native.thread_count() > threads:
        warnings.warn(
            f"This rank's share is {threads} of the cores, but it has started "
            f"{_native.thread_count()} threads. Call rm.distributed.init() before any computation.",
            RuntimeWarning,
            stacklevel=3,
        )
