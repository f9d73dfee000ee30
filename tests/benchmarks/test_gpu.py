"""The harness behind `make bench-gpu`, with mocks for the contenders and the card."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.gpu import card, clock, ours, runs, tables
from benchmarks.gpu.runs import OURS, PEERS, PROFILED, Results, Run
from benchmarks.ours import arrays
from benchmarks.workloads import WORKLOADS, Task
from tests.support import run_python

EAGER, COMPILED, KERAS = PEERS
KERNEL = {"name": "sum", "launches": 2, "microseconds": 3.0, "share": 0.25}


def reporting(ms=1, **changes):
    """A shell's command that reports as a contender does."""
    report = {"losses": [2, 1], "size": 7, "epochs_ms": [9 * ms, ms, ms / 2], "used": 3e9}
    report |= {"third_step_at": time.time() + 100} | changes
    return f"echo '{clock.MARK}{json.dumps(report)}'"


@pytest.fixture
def scripts(monkeypatch):
    """What each run does, if not the usual. `started` lists the runs."""
    scripts = {"started": []}

    def command_of(run, rehearsal):
        scripts["started"].append(run)
        usual = reporting(kernels=[KERNEL]) if run.contender == PROFILED else reporting()
        return ["sh", "-c", scripts.get(run, usual)]

    monkeypatch.setattr(runs, "command_of", command_of)
    monkeypatch.setattr(runs, "version_of", lambda package: "1.0")
    monkeypatch.setattr(card, "used_bytes", lambda: 1e9)
    return scripts


@pytest.fixture
def results(scripts, tmp_path):
    return Results(tmp_path, "A card", rehearsal=False)


def rows(name, results, capsys):
    """The workload's cells in each table."""
    capsys.readouterr()
    tables.print_tables([name], results)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith(f"| {name}")]
    return [line.strip("| ").split(" | ")[1:] for line in lines]


def test_the_tables_have_medians_and_ratios_for_each_tf32_setting(scripts, results, capsys):
    times = {(OURS, True): 2, (EAGER, True): 10, (KERAS, True): 4, (OURS, False): 8}
    scripts |= {Run("mlp", *key): reporting(ms) for key, ms in times.items()}
    runs.measure_part("mlp", results)
    alike, defaults, memory, start = rows("mlp", results, capsys)
    assert alike == ["2", "10 (5.00)", "1 (0.50)", "4 (2.00)"]
    assert defaults == ["8", "1 (0.12)", "1 (0.12)", "4 (0.50)"]
    assert memory == ["2", *["2 (1.00)"] * 3]
    assert 50 < float(start[0]) < 101
    tables.print_kernels(["mlp"], results)
    assert "| `sum` | 2 | 3.0 | 25% |" in capsys.readouterr().out
    assert tables.problems(["mlp"], results) == []


def test_a_bfloat16_workload_runs_once_for_both_tables():
    assert [len(runs.runs_of(name)) for name in ("mlp", "gpt")] == [8, 5]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo torch.OutOfMemoryError: no room; echo bye; exit 1", "OutOfMemoryError: no room"),
        ("kill -KILL $$", "A signal ended it: 9"),
        (reporting(losses=[2, 1.99]), "did not learn"),
        (reporting(losses=[2, 1, float("nan")]), "did not learn"),
    ],
    ids=["memory", "killed", "flat", "nan"],
)
def test_a_failure_has_no_figure_and_stops_no_other(scripts, results, capsys, script, words):
    scripts[Run("gpt", OURS)] = script
    runs.measure_part("gpt", results)
    assert rows("gpt", results, capsys)[0] == ["failed", "1", "1", "1"]
    (problem,) = tables.problems(["gpt"], results)
    assert words in problem


def test_a_hang_is_ended_with_its_children(scripts, results, tmp_path):
    run = Run("gpt", EAGER._replace(seconds=0.5))
    scripts[run] = f"sleep 600 & echo $! > {tmp_path}/child; wait"
    assert "stopped after" in runs.measure(run, results, tmp_path / "cache", 60)["failure"]
    command = Path("/proc", (tmp_path / "child").read_text().strip(), "cmdline")
    for _ in range(500):
        if not command.exists() or not command.read_text():
            return
        time.sleep(0.01)
    pytest.fail("The child is alive.")


def test_a_result_counts_though_the_process_then_crashes(scripts, results, tmp_path):
    scripts[run := Run("gpt", OURS)] = f"{reporting(3)}; kill -KILL $$"
    assert runs.measure(run, results, tmp_path / "cache", 60)["ms"] == 3


def test_a_missing_peer_is_no_failure(scripts, results, capsys, monkeypatch):
    monkeypatch.setattr(runs, "version_of", lambda package: None if package == "keras" else "1")
    runs.measure_part("gpt", results)
    assert rows("gpt", results, capsys)[0] == ["1", "1 (1.00)", "1 (1.00)", "missing"]
    assert tables.problems(["gpt"], results) == []


def test_models_of_different_sizes_are_not_compared(scripts, results, capsys):
    scripts[Run("gpt", KERAS)] = reporting(size=8)
    runs.measure_part("gpt", results)
    assert rows("gpt", results, capsys)[0] == ["models differ"] * 4
    assert len(tables.problems(["gpt"], results)) == 1


def test_a_part_that_runs_out_of_time_goes_on_where_it_stopped(scripts, results, tmp_path, capsys):
    scripts |= {Run("gpt", EAGER): "exit 1", Run("gpt", COMPILED): "sleep 600"}
    runs.measure_part("gpt", results, seconds=1.5)
    assert rows("gpt", results, capsys)[0] == ["1", "failed", "not measured", "not measured"]
    scripts.clear()
    scripts["started"] = []
    runs.measure_part("gpt", Results(tmp_path, "A card", False))
    assert [run.contender for run in scripts["started"]] == [COMPILED, PROFILED, KERAS, EAGER]
    assert Results(tmp_path, "A card", False).wanted("gpt") == []


def test_another_card_version_or_code_is_measured_anew(results, tmp_path, monkeypatch):
    runs.measure_part("gpt", results)
    for other in Results(tmp_path, "Another", False), Results(tmp_path, "A card", True):
        assert other.wanted("gpt") == runs.runs_of("gpt")
    monkeypatch.setattr(runs, "version_of", lambda package: "2" if package == "jax" else "1.0")
    assert results.wanted("gpt") == [Run("gpt", KERAS)]

    monkeypatch.setattr(runs, "ROOT", tmp_path)
    digests = lambda: [runs.sources_of.__wrapped__(each) for each in (OURS, EAGER)]
    before = digests()
    (tmp_path / "renom_like").mkdir()
    (tmp_path / "renom_like/kernel.cu").write_text("tuned")
    assert [old == new for old, new in zip(before, digests(), strict=True)] == [False, True]


def test_a_start_is_timed_with_cold_caches_and_other_runs_reuse_them(scripts, results):
    for run in runs.runs_of("mlp"):
        test = "! -e" if run.tf32 and run.contender != PROFILED else "-e"
        marks = [f"[ {test} ${name}/mark ] && touch ${name}/mark" for name in runs.CACHES]
        scripts[run] = " && ".join([*marks, reporting()])
    runs.measure_part("mlp", results)
    assert tables.problems(["mlp"], results) == []


def test_the_warm_up_and_the_data_are_not_timed(monkeypatch, capsys):
    now = [0.0]
    read = lambda: now[0]
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=read, perf_counter=read))

    def taking(seconds, result):
        now[0] += seconds
        return result

    timer = clock.Clock(Task("tiny", gpu=True), lambda *data: taking(50, data), uses_card=False)
    seconds = iter([7, 20, 0.5, 0.25, 0.25, 0.5])
    timer.run(lambda steps: taking(next(seconds), 1))
    timer.report(0)
    report = json.loads(capsys.readouterr().out.removeprefix(clock.MARK))
    assert (report["third_step_at"], report["epochs_ms"]) == (7, [1, 0.5, 0.5, 1])


def test_the_costliest_kernels_are_the_devices_and_are_for_one_step():
    def average(key, device, microseconds):
        kind = SimpleNamespace(name=device)
        return SimpleNamespace(
            key=key, device_type=kind, self_device_time_total=microseconds, count=8
        )

    averages = [average(f"k{n}", "CUDA", 4) for n in range(12)]
    found = ours.costliest([*averages, average("launch", "CPU", 99), average("top", "CUDA", 48)], 4)
    assert len(found) == 10
    assert found[0] == {"name": "top", "launches": 2, "microseconds": 12, "share": 0.5}


def test_our_timed_epochs_upload_their_order_alone(simulator):
    task = Task("tiny", gpu=True, rehearsal=True)
    timer, uploaded = clock.Clock(task, lambda x, y: arrays(task, x, y)), []

    def lap(loss):
        uploaded.append(simulator.counters()["bytes_to_device"])
        return timer.lap(loss)

    ours.train(task, timer, lap)
    assert len(uploaded) == 1 + clock.LEAST_EPOCHS
    assert uploaded[-1] - uploaded[0] < clock.LEAST_EPOCHS * timer.x.nbytes / 4
    assert timer.used > timer.x.nbytes


@pytest.mark.full
@pytest.mark.simulated
@pytest.mark.parametrize("name", ["gan", "gpt"])
def test_ours_learns_in_a_rehearsal_and_reports_no_time(name):
    command = runs.command_of(Run(name, OURS), rehearsal=True)
    assert command[0] == sys.executable
    assert set(runs.checked(run_python(command[1:]).stdout)) == {"losses", "size"}


@pytest.mark.simulated
def test_it_refuses_to_time_the_simulated_device():
    assert "has no speed" in run_python(["-m", "benchmarks.gpu"], succeeds=False).stderr


@pytest.mark.parametrize("name", WORKLOADS)
def test_each_workload_has_a_rehearsal_whose_data_fits(name):
    workload = Task(name, rehearsal=True).workload
    x, y = workload.data()
    assert x.shape == (workload.batch_size * workload.steps, *workload.sample_shape)
    assert len(y) == len(x) and workload.steps >= clock.FIRST_STEPS
    assert not workload.tokens or 0 <= x.min() <= x.max() < workload.tokens
