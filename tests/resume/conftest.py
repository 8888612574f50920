from types import SimpleNamespace

import pytest


@pytest.fixture
def no_clock(monkeypatch):
    """Episodes take no time, so that their statistics can be compared to the byte."""
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    monkeypatch.setattr("supersuit_next.wrappers._statistics.time", clock)
