"""Each tutorial runs on a small budget, and what is committed reads well unrun."""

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


def scores(text, name):
    return [float(each) for each in re.findall(rf"^ *{name} +(-?[\d.]+)", text, re.MULTILINE)]


def between(low, name, high):
    return lambda text: scores(text, name) and all(low < x < high for x in scores(text, name))


def says(pattern):
    return lambda text: re.search(pattern, text)


# What even a run at a hundredth of the budget must show.
SHOWN = {
    "01": [says(r"make_vec: (.*)\nreplayed: \1"), says(r"workers=0: (.*)\n.*workers=2: \1")],
    "02": [between(-40, "random play", -18), between(-40, "standing still", -15)],
    "03": [between(-40, "random play", -18)],
    "04": [says(r"any pixel: [01]\n"), says(r"24 rows of Box\(0, 255, \(64, 36, 3\)")],
    "05": [
        between(-1, "random legal play", 1),
        says(r"\b[1-9]\d?% of these transitions"),
        says(r"own rewards +total (\S+),.*\nteam's reward +total \1, by soldier \[(\S+)( \2){5}\]"),
    ],
    "06": [between(0, "random hunters, random runner", 1.5)],
    "07": [
        says(r"rewards \[ 1\. -1\.\], terminated True"),
        says(r"one move ahead against random play +wins (8\d|9\d|100)\."),
    ],
    "08": [says("has exactly the weights of the unbroken one")],
    "09": [between(-40, "random play", -18), says(r"agent_0 sees \(128, 18\) of \(128, 54\)")],
}


@each_notebook
def test_notebook_runs(path):
    committed, notebook = nbformat.read(path, 4), nbformat.read(path, 4)
    NotebookClient(notebook, resources={"metadata": {"path": TUTORIALS}}).execute()
    assert pictures(notebook) == pictures(committed)
    for text in (printed(notebook, "stdout"), printed(committed, "stdout")):
        assert not re.search(r"\bnan\b", text)
        assert all(holds(text) for holds in SHOWN[path.stem[:2]]), text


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


def test_the_quickstart_soon_beats_random_play(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTORIAL_BUDGET", "0.15")
    done = subprocess.run(
        [sys.executable, TUTORIALS / "quickstart.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    (random,), (trained,) = (scores(done.stdout, name) for name in ("random play", "trained"))
    assert -30 < random < -24
    assert trained > random + 4
    assert len(re.findall(r"\) +\d+%", done.stdout)) == 2  # the landmarks covered
    with Image.open(tmp_path / "simple_spread.gif") as animation:
        assert animation.n_frames > 1
