"""The runner behind `make test-gpu`, on planted tests."""

import contextlib
import sys

import pytest

from tests.on_real_gpu import __main__ as runner
from tests.on_real_gpu import plugin
from tests.support import ROOT, run_python

PYTEST = ["-m", "pytest", "--real-gpu", "--collect-only", "tests/cuda"]
TROUBLES = {
    "test_needy.py": "import a_package_that_is_missing",
    "test_troubles.py": """
import os, time, renom_like as rm
def refuse(): raise rm.CudaError("illegal address", "driver")
def test_wrong(): assert 1 == 2
def test_dies(): os.abort()
def test_hangs(): time.sleep(600)
def test_ruins_the_context(): rm.cuDeviceSynchronize = refuse; refuse()
def test_after_them(): rm.cuDeviceSynchronize()
""",
}
SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do shift; done
"$@"
echo "========= Invalid __global__ read of size 4 bytes"
exit 86
"""


@pytest.fixture
def plant(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "ROOT", tmp_path)
    monkeypatch.setattr(runner, "CHECK", ["echo", "all agree"])
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # this test may run in a worker itself

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.fixture
def run(tmp_path):
    with contextlib.ExitStack() as stack:
        yield runner.Run(stack, tmp_path, "tests")


def words(path):
    outcomes = runner.read_outcomes(path)
    return {test.partition("::")[2] or test: each["word"] for test, each in outcomes.items()}


@pytest.mark.full
@pytest.mark.simulated
def test_it_refuses_the_simulated_device_and_a_machine_with_no_gpu():
    assert "refuses to run on the simulated device" in run_python(PYTEST, succeeds=False).stderr
    assert "needs --rehearse" in run_python(["-m", "tests.on_real_gpu"], succeeds=False).stderr
    bare = ["-m", "tests.cudasim", "--devices", "0", "env", "-u", "CUDASIM", sys.executable]
    for command in PYTEST, ["-m", "tests.on_real_gpu"]:
        assert "do not fall back" in run_python([*bare, *command], succeeds=False).stderr


def test_a_crash_a_hang_and_a_ruined_context_lose_no_other_result(plant, tmp_path, capsys):
    plant(TROUBLES)
    assert not runner.run_all(tmp_path, [*runner.PYTEST, "--patience=3"], [], 1, None)
    assert words(tmp_path / "tests.jsonl") == {
        "test_needy.py": "FAILED",
        "test_wrong": "FAILED",
        "test_dies": "FAILED",
        "test_hangs": "FAILED",
        "test_ruins_the_context": "FAILED",
        "test_after_them": "PASSED",
    }
    printed = capsys.readouterr().out
    for text in "all agree", "2 x The process crashed or hung", "1 x assert 1 == 2", "illegal addr":
        assert text in printed
    assert "1 passed, 5 failed, 0 skipped, 0 not run" in printed
    assert "in test_hangs" in (tmp_path / "tests.log").read_text()


@pytest.mark.full
def test_the_tests_that_are_left_run_if_pytest_itself_dies(plant, run):
    stop = "def pytest_runtest_logfinish(nodeid):\n    assert 'PYTEST_XDIST_WORKER' in os.environ"
    tests = "def test_one(): pass\ndef test_two(): pass"
    plant({"conftest.py": f"import os\n{stop}", "test_planted.py": tests})
    assert not runner.summarize(run, runner.run_tests(run, [*runner.PYTEST, "-n1"], []))
    assert words(run.outcomes) == {"test_one": "PASSED", "test_two": "PASSED"}


def test_the_likeliest_come_first_and_the_sanitizer_judges_a_sample(plant, tmp_path, capsys):
    many = "import pytest\n@pytest.mark.parametrize('n', range(8))\ndef test_likely(n): pass"
    plant({"a/test_a.py": "def test_unlikely(): pass", plugin.LIKELIEST[0]: many})
    plant({"sanitizer": SANITIZER})
    (tmp_path / "sanitizer").chmod(0o755)
    assert not runner.run_all(tmp_path, runner.PYTEST, ["."], 1, tmp_path / "sanitizer")
    every = [*(f"test_likely[{n}]" for n in range(8)), "test_unlikely"]
    assert list(words(tmp_path / "tests.jsonl").items()) == [(each, "PASSED") for each in every]
    assert list(words(tmp_path / "sanitizer.jsonl")) == every[::2]
    printed = capsys.readouterr().out
    assert "tests: 9 passed, 0 failed, 0 skipped, 0 not run; exit status 0" in printed
    assert "Invalid __global__ read" in printed


@pytest.mark.parametrize(("check", "passed"), [("true", True), ("false", False)])
def test_a_failed_check_fails_the_run(check, passed, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "CHECK", [check])
    assert runner.run_all(tmp_path, ["true"], [], 1, None) is passed


def test_a_sanitizer_that_hangs_fails_the_run_and_does_not_hold_it(plant, tmp_path, monkeypatch):
    plant({"sanitizer": "#!/bin/sh\nsleep 600"})
    (tmp_path / "sanitizer").chmod(0o755)
    monkeypatch.setattr(runner, "SIDE_SECONDS", 0.3)
    assert not runner.run_all(tmp_path, ["true"], [], 1, tmp_path / "sanitizer")


def test_a_device_that_the_sanitizer_refuses_is_no_failure(run, capsys):
    run.log.write_text("========= Error: Device not supported. Please refer to the manual\n")
    assert runner.summarize_sanitizer(run, 86)
    assert "sanitizer: skipped" in capsys.readouterr().out


def test_the_workers_fit_the_cores_and_the_card():
    assert [runner.workers_for(16, gib << 30) for gib in (78, 24, 4)] == [16, 8, 1]
    assert runner.workers_for(2, 78 << 30) == 2


def test_the_likeliest_files_exist():
    assert [file for file in plugin.LIKELIEST if not (ROOT / file).exists()] == []
