"""Real MPI ranks on this machine: on the CPU, and each with a simulated GPU."""

import ast
import json
import os
import sys
import time

import pytest

import renom_like as rm
from tests.distributed.support import assert_same, launch, resumable


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_on_the_cpu_give_the_result_of_one_process(ranks):
    assert launch("same_result", ranks=ranks).count(f"of {ranks} checked") == ranks


@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.full)])
def test_ranks_on_gpus_give_it_too_with_one_sum_a_step(ranks, tmp_path):
    report = tmp_path / "report.json"
    output = launch("same_result", ranks=ranks, gpus=ranks, options=["--report", report])
    assert output.count(f"of {ranks} checked") == ranks
    counts = json.loads(report.read_text())
    assert counts["collectives"] == counts["calls"]["ncclAllReduce"] > 0
    assert counts["calls"]["ncclCommInitRank"] == ranks


@pytest.mark.parametrize("ranks", [None, 2])
def test_one_script_alone_and_under_mpiexec(tmp_path, ranks):
    output = launch("script", tmp_path, ranks=ranks)
    assert output.count("Epoch 1/5") == 1 and output.count("a callback prints") == 2
    written = {path.name for path in tmp_path.iterdir() if "rank" not in path.name}
    assert written == {"log0.csv", "model0.safetensors"}
    reports = [ast.literal_eval(path.read_text()) for path in tmp_path.glob("rank*")]
    assert reports == reports[:1] * (ranks or 1)
    history, threads = reports[0]
    assert len(history["loss"]) == 2
    assert threads == max(len(os.sched_getaffinity(0)) // (ranks or 1), 1)


def test_ranks_go_on_after_a_change_of_gpu_and_after_a_failed_pass():
    assert launch("changing_gpus", ranks=2, gpus=3).count("checked") == 2


@pytest.mark.parametrize("gpus", [None, pytest.param(2, marks=pytest.mark.full)])
def test_ranks_skip_an_overflow_together(gpus):
    assert launch("overflowing", ranks=2, gpus=gpus).count("checked") == 2


def test_ranks_that_disagree_get_an_error():
    assert launch("mistakes", ranks=2).count("checked") == 2


def test_a_rank_that_ends_early_is_an_error_for_the_others():
    assert "Rank 1 has ended, while rank 0" in launch("ending_early", ranks=2, succeeds=False)


@pytest.mark.parametrize(
    ("fault", "gpus", "text"),
    [
        ("raises", None, "ZeroDivisionError"),
        ("exits", None, "Rank 1 has failed with SystemExit"),
        ("is killed", None, "Killed"),
        ("hangs", None, "has not answered for 2 s"),
        ("loses its link", 2, "NCCL: ncclAllReduce failed with remote process exited"),
    ],
)
def test_a_failing_rank_ends_all_and_its_backup_resumes_on_one(tmp_path, fault, gpus, text):
    output = launch("failing", tmp_path, fault, ranks=2, gpus=gpus, succeeds=False)
    assert text in output and "cudasim:" not in output
    # The rank that hangs would sleep for 200 s.
    assert time.time() - (tmp_path / "failed").stat().st_mtime < 60
    assert (tmp_path / "backup.safetensors").exists()
    assert_same(resumable(tmp_path, None, first_step=3), resumable(tmp_path / "whole", None))


def test_the_backup_of_one_process_resumes_on_three(tmp_path):
    with pytest.raises(ZeroDivisionError):
        resumable(tmp_path, None, at_step_5=lambda: 1 / 0)
    assert launch("resuming", tmp_path, ranks=3).count("checked") == 3
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3


def test_each_rank_resumes_its_own_generator(tmp_path):
    assert launch("own_noise", tmp_path, ranks=2).count("checked") == 2


def test_init_needs_mpi_only_under_a_launcher(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    rm.distributed.init()
    assert (rm.distributed.rank(), rm.distributed.size()) == (0, 1)
    with pytest.raises(ValueError, match="timeout"):
        rm.distributed.init(timeout=0)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(ImportError, match=r"mpi extra.*pip install"):
        rm.distributed.init()
