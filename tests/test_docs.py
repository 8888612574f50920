"""Each page's ```python blocks run, top to bottom, as the script that a reader would paste."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.local_ray import SETTINGS

ROOT = Path(__file__).parent.parent
OPENING = re.compile(r"(\s*)(`{3,})\s*(\w*).*")


def script_of(markdown):
    """The code of the ```python blocks, each line at the number that it has on the page."""
    lines, fence, indent, language = [], None, "", ""
    for line in markdown.splitlines():
        code = ""
        if fence is None:
            if opening := OPENING.fullmatch(line):
                indent, fence, language = opening.groups()
        elif line.strip() == fence:
            fence = None
        elif language == "python":
            code = line.removeprefix(indent)
        lines.append(code)
    return "\n".join(lines) + "\n"


def pages():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        script = script_of(page.read_text(encoding="utf-8"))
        if script.strip():
            marks = [pytest.mark.ray] if re.search(r"\bray\b", script) else []
            yield pytest.param(script, id=page.name, marks=marks)


@pytest.mark.parametrize("script", list(pages()))
def test_the_examples_run(script, tmp_path, request):
    if request.node.get_closest_marker("ray"):
        # Bare, it joins the tests' Ray. With arguments it could start another: see local_ray.py.
        assert not re.search(r"\binit\((?!\))", script), "Fence ray.init(...) as ```py."
        request.getfixturevalue("ray_cluster")
    (tmp_path / "page.py").write_text(script, encoding="utf-8")
    run = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | SETTINGS,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr


def test_only_python_blocks_are_taken_and_lines_keep_their_numbers():
    page = ["Text", "```python", "a = 1", "```", "```py", "b = 2", "```"]
    page += ["- Item", "  ```python", "  if a:", "      c = 3", "  ```"]
    lines = enumerate(script_of("\n".join(page)).splitlines(), start=1)
    assert {number: line for number, line in lines if line} == {
        3: "a = 1",
        10: "if a:",
        11: "    c = 3",
    }
