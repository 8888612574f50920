"""The package as a user has it: in an empty venv outside the checkout, with no extras."""

import functools
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
UV = [sys.executable, "-m", "uv", "--quiet"]


def run(folder, *command):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A function from "wheel", "sdist" or "git" to the Python of a venv with that and mpe2."""
    folder = tmp_path_factory.mktemp("installed")
    run(folder, *UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    sources = {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}

    @functools.cache
    def install(kind):
        run(folder, *UV, "venv", "--python", sys.executable, kind)
        python = folder / kind / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        run(folder, *UV, "pip", "install", "--python", python, sources[kind], "mpe2")
        return python

    return install


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_a_real_env_steps_on_workers(installed, kind, tmp_path):
    script = shutil.copy(HERE / "workers_script.py", tmp_path)
    assert run(tmp_path, installed(kind), script).endswith("stepped\n")


def test_each_missing_extra_gives_its_install_command(installed, tmp_path):
    script = shutil.copy(HERE / "extras_script.py", tmp_path)
    complaints = json.loads(run(tmp_path, installed("wheel"), script).splitlines()[-1])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert set(complaints) == set(project["optional-dependencies"]) - {"tutorials", "dev"}
    for extra, messages in complaints.items():
        for message in messages:
            assert f'pip install ".[{extra}]"' in message


def test_a_users_script_passes_strict_mypy(installed, tmp_path):
    script = shutil.copy(HERE / "typed_script.py", tmp_path)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--python-executable", installed("wheel")]
    assert run(tmp_path, *mypy, script).startswith("Success")
