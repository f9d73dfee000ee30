"""The manual's code, links and names, the examples, and the docstrings."""

import functools
import re
import runpy
import sys

import numpy as np
import pytest

import renom_like as rm
from tests.support import ROOT, python_of, run_page

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
NEED_A_GPU = ["docs/bindings.md", "docs/ops.md"]
NEEDS_THE_SIMULATOR = "docs/simulator.md"
NEEDS_WEIGHTS = {"docs/models.md": "tests/models/test_resnet.py"}
SPECIAL = [*NEED_A_GPU, NEEDS_THE_SIMULATOR, *NEEDS_WEIGHTS]


@pytest.mark.parametrize(
    "page", [each for each in PAGES if python_of(each) and each not in SPECIAL]
)
def test_a_page_runs_as_one_script(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", NEED_A_GPU)
def test_a_page_runs_on_a_gpu(page, tmp_path, gpu):
    run_page(page, tmp_path)


def test_the_page_on_the_simulator_runs_on_it(tmp_path, simulator):
    run_page(NEEDS_THE_SIMULATOR, tmp_path)


def test_no_code_in_the_manual_is_left_unrun():
    for page, test in NEEDS_WEIGHTS.items():
        assert f'run_page("{page}"' in (ROOT / test).read_text()
    for page in PAGES:
        languages = re.findall(r"^ *```(.*)", (ROOT / page).read_text(), re.MULTILINE)[::2]
        assert set(languages) <= {"python", "sh", "bash", "text", ""}, page


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    path = ROOT / page
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
    assert page == "README.md" or f"({page})" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_the_names_and_source_files_that_a_page_mentions_exist(page):
    text = (ROOT / page).read_text()
    for name in set(re.findall(r"`rm\.([\w.]*\w)", text)) - {"X", "f", "config.NAME"}:
        functools.reduce(getattr, name.split("."), rm)
    folders = ROOT, ROOT / "renom_like", ROOT / "tests", ROOT / "tests/cudasim"
    for file in re.findall(r"`(\w+/[\w/]*\.(?:py|pyx|h|cpp|cu|cuh))`", text):
        assert any((folder / file).exists() for folder in folders), file


def test_every_example_has_a_test():
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    examples = [f"examples/{path.name}" for path in ROOT.glob("examples/*.py")]
    assert examples and [each for each in examples if f'"{each}"' not in tests] == []


def accuracy_of(example, capsys):
    runpy.run_path(ROOT / example, run_name="__main__")
    return float(re.search(r"Test accuracy: ([\d.]+)%", capsys.readouterr().out)[1])


def test_the_demo_learns_the_digits(capsys):
    assert accuracy_of("examples/digits.py", capsys) > 95


@pytest.fixture
def pictures(monkeypatch):
    """Stands in for Fashion-MNIST, which would have to be downloaded."""
    y = np.arange(320, dtype=np.uint8) % 2
    x = np.random.randint(0, 50, (320, 28, 28), np.uint8)
    x[y == 0, :14] += 200
    x[y == 1, 14:] += 200
    data = (x[:256], y[:256]), (x[256:], y[256:])
    monkeypatch.setattr("renom_like.keras.datasets.fashion_mnist.load_data", lambda: data)


def test_the_fashion_example_learns_pictures_of_that_form(pictures, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", "--epochs", "4"])
    assert accuracy_of("examples/fashion_mnist.py", capsys) > 95


@pytest.mark.full
def test_the_fashion_example_takes_the_tuned_path_and_follows_the_cpu(
    pictures, simulator, monkeypatch, capsys
):
    options = ["--compare", "--epochs", "3", "--samples", "8", "--batch-size", "4"]
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", *options])
    with simulator.counting() as added:
        runpy.run_path(ROOT / "examples/fashion_mnist.py", run_name="__main__")
    assert added["graph_launches"] == 5
    assert {"cudnnBackendExecute", "cublasLtMatmul"} <= set(simulator.last_graph())
    found = re.findall(r"loss ([\d.]+) on the GPU, ([\d.]+) on the CPU", capsys.readouterr().out)
    on_gpu, on_cpu = np.array(found, float).T
    assert len(found) == 3 and (on_gpu != on_cpu).any()  # bfloat16 shows in the fourth digit
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0.02)


@pytest.mark.parametrize(
    "name", ["", "callbacks", "cuda", "distributed", "metrics", "models", "schedules"]
)
def test_every_public_function_and_class_has_a_docstring_of_its_own(name):
    module = getattr(rm, name) if name else rm
    public = {each: value for each in module.__all__ if callable(value := getattr(module, each))}
    assert public and [each for each, value in public.items() if not value.__doc__] == []
