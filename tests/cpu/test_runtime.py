"""The thread pool, the cache of buffers and the checks that keep bad calls out of C++."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from renom_like import cpu
from renom_like.cpu import _layout, _native

from .support import channels_last, window_of
from .workload import digest

ROOT = Path(__file__).parents[2]
CPUS = len(os.sched_getaffinity(0))
sanitized = "asan" in os.environ.get("LD_PRELOAD", "")


def run_python(code, threads=""):
    imports = "import os, threading\nfrom tests.cpu.workload import digest\n"
    imports += "from renom_like.cpu import _native\n"
    result = subprocess.run(
        [sys.executable, "-c", imports + textwrap.dedent(code)],
        env={**os.environ, "OMP_NUM_THREADS": threads},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(("setting", "threads"), [("1", 1), ("9999", CPUS), ("many", CPUS)])
def test_threads_follow_the_setting_and_change_no_bit(setting, threads):
    code = """
        before = len(os.listdir("/proc/self/task"))
        print(digest(), len(os.listdir("/proc/self/task")) - before + 1)
    """
    assert run_python(code, setting) == [digest(), str(threads)]


def test_threads_follow_affinity():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(_native.thread_count())
    """
    assert run_python(code) == ["1"]


@pytest.mark.skipif(sanitized, reason="a child can inherit a held lock of the sanitizer's malloc")
def test_fork_and_exit_while_another_thread_is_in_a_kernel():
    code = """
        def keep_busy():
            while True:
                digest()

        expected = digest()
        threading.Thread(target=keep_busy, daemon=True).start()
        for _ in range(5):
            child = os.fork()
            if child == 0:
                os._exit(digest() != expected)
            print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == ["0"] * 5


def test_several_python_threads_at_once():
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: digest(), range(16)))
    assert found == [digest()] * 16


@pytest.mark.skipif(sanitized, reason="a build for AddressSanitizer keeps no buffers")
def test_a_result_is_reused_only_after_its_last_view_is_gone():
    x = np.ones(300_000, np.float32)
    view = cpu.relu(x)[:5]
    address = view.ctypes.data
    other = cpu.relu(-x)
    assert other.ctypes.data != address
    assert view.tolist() == [1] * 5
    idle = _native.idle_bytes()
    del view
    assert _native.idle_bytes() >= idle + x.nbytes
    assert cpu.relu(x).ctypes.data == address


@pytest.mark.skipif(not sanitized, reason="only `make test-asan` has the sanitizer")
@pytest.mark.parametrize("variant", _native.variants())
def test_the_sanitizer_sees_one_number_written_past_a_reused_buffer(variant):
    code = f"""
        import numpy as np
        from renom_like.cpu import _layout
        _native.use_variant({variant!r})
        a, b = np.ones((4000, 2), "f"), np.ones((2, 5), "f")
        _layout.empty((20_100,), a.dtype)
        _native.matmul(a, b, (None, None, None, False), _layout.empty((19_999,), a.dtype))
    """
    with pytest.raises(AssertionError, match="heap-buffer-overflow"):
        run_python(code)


def test_memory_stays_bounded_when_sizes_keep_growing():
    code = """
        for size in range(100_000, 1_000_000, 1000):
            _native.Memory(size)
        print(_native.idle_bytes())
    """
    assert int(run_python(code)[0]) <= 2_000_000


def test_channels_last_operands_are_not_copied():
    x = channels_last(np.ones((2, 3, 4, 5), np.float32))
    assert _layout.dense(x, _layout.channels_last(4)) is x


X, W, Y, A = np.ones((2, 4, 5, 5)), np.ones((6, 4, 3, 3)), np.ones((2, 6, 3, 3)), np.ones((3, 4))
WINDOW = window_of((3, 3))
POSITIONS = np.zeros(Y.shape, np.uint8)
HUGE = np.broadcast_to(1.0, (2**28, 2**28))

BAD_CALLS = [
    (TypeError, "one type", cpu.convolution, X, W.astype("f"), None, WINDOW, 1, True),
    (ValueError, "w has shape", cpu.convolution, X, W, None, WINDOW, 2, True),
    (ValueError, "0 groups", cpu.convolution, X, W, None, WINDOW, 0, True),
    (ValueError, "bias", cpu.convolution, X, W, np.ones(5), WINDOW, 1, True),
    (ValueError, "spatial axes", cpu.convolution, X[0], W, None, WINDOW, 1, True),
    (ValueError, "dy has", cpu.convolution_backward_data, X, W, X.shape, WINDOW, 1, True),
    (ValueError, "dy has", cpu.convolution_backward_filter, X, X, W.shape, WINDOW, 1, True),
    (ValueError, "positive", cpu.max_pool, X, window_of((2, 2), 0)),
    (ValueError, "negative", cpu.max_pool, X, window_of((9, 9))),
    (ValueError, "dy has", cpu.max_pool_backward, Y, POSITIONS, X.shape, WINDOW),
    (ValueError, "positions", cpu.max_pool_backward, Y, POSITIONS[:1], (2, 6, 5, 5), WINDOW),
    (TypeError, "uint8", cpu.max_pool_backward, Y, Y, (2, 6, 5, 5), WINDOW),
    (ValueError, "no matrix product", cpu.matmul, A, A),
    (ValueError, "channel axis", cpu.channel_sum, A[0]),
    (TypeError, "float16", cpu.relu, A.astype(np.float16)),
    (TypeError, "float32 or float64", cpu.relu, A.astype(A.dtype.newbyteorder())),
    (MemoryError, None, cpu.relu, HUGE),
    (ValueError, "dy has", cpu.relu_backward, A, A[0]),
    (ValueError, "negative", cpu.random_words, 0, 0, -1),
]


@pytest.mark.parametrize("call", BAD_CALLS, ids=lambda call: f"{call[2].__name__}: {call[1]}")
def test_a_bad_call_raises(call):
    error, message, function, *arguments = call
    with pytest.raises(error, match=message):
        function(*arguments)
