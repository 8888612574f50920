"""Each tutorial runs on a small budget, and what is committed reads well unrun."""

import math
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image

TUTORIALS = Path(__file__).parents[2] / "tutorials"
NOTEBOOKS = sorted(TUTORIALS.glob("*.ipynb"))
MOST_BYTES = 400_000

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setenv("TUTORIAL_BUDGET", "0.01")


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def printed(notebook, stream):
    return "".join(output.text for output in outputs(notebook) if output.get("name") == stream)


@each_notebook
def test_notebook_runs(path):
    committed, notebook = nbformat.read(path, 4), nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": TUTORIALS}}).execute()
    assert pictures(notebook) == pictures(committed)
    assert not re.search(r"\bnan\b", printed(notebook, "stdout"))


@each_notebook
def test_committed_notebook_is_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert pictures(notebook) > 0
    assert printed(notebook, "stderr") == ""
    assert "\r" not in printed(notebook, "stdout")
    assert path.stat().st_size < MOST_BYTES


@each_notebook
def test_links_lead_somewhere(path):
    cells = nbformat.read(path, 4).cells
    text = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    targets = re.findall(r"\]\(([^)#]+)", text)
    assert targets
    assert [target for target in targets if not (TUTORIALS / target).exists()] == []


def test_quickstart(tmp_path):
    done = subprocess.run(
        [sys.executable, TUTORIALS / "quickstart.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    scores = dict(re.findall(r"(random play|trained) +(\S+)", done.stdout))
    assert -30 < float(scores["random play"]) < -24
    assert math.isfinite(float(scores["trained"]))
    assert len(re.findall(r"\) +\d+%", done.stdout)) == 2  # the landmarks covered
    with Image.open(tmp_path / "simple_spread.gif") as animation:
        assert animation.n_frames > 1
