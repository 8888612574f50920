"""A tiny run of the soak, and proof that its checks can fail."""

import subprocess
import sys

import pytest

from benchmarks import soak
from tests.engine.faults.helpers import ROOT


def test_a_tiny_run():
    command = ["-m", "benchmarks.soak", "--steps", "2000", "--faults", "4", "--step-timeout", "1.5"]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "{'crash': 1, 'exception': 1, 'hang': 1, 'kill': 1}" in done.stdout


def test_a_tiny_run_in_which_lost_games_are_replayed():
    met, _ = soak.soak(steps=2000, faults=2, seed=0, step_timeout=None, resumable=True)
    assert met == {"kill": 2}


def test_a_wrong_row_and_a_leak_are_noticed(monkeypatch):
    monkeypatch.setattr(soak, "PADDING", [0.0, 1.0])
    with pytest.raises(SystemExit, match="but a plain loop gives"):
        soak.soak(steps=2000, faults=0, seed=0, step_timeout=None)
    first = soak.Sample(1, 0, 50.0, 40.0, 9, 7, 2)
    last = soak.Sample(2, 5, 50.5, 45.0, 10, 7, 2)
    assert soak.growth([first, last]) == ["worker_mib", "caller_descriptors"]
