"""Factories that share a loop variable are refused, and those that share a config are not."""

import importlib

import pytest

import supersuit_next as sn
from tests.engine.faults import loops
from tests.toys import Toy


@pytest.mark.parametrize("place", loops.PLACES)
def test_mistakes(place):
    for name, code in loops.MISTAKES:
        with pytest.raises(ValueError, match=f"{name!r}.*lambda {name}={name}"):
            loops.run(code, place, lambda *args: Toy(), sn.make_vec)


@pytest.mark.parametrize("place", loops.PLACES)
def test_sound_factories(place):
    built = []
    for code in loops.SOUND:
        loops.run(code, place, lambda *args: Toy(), lambda fns: built.append(sn.make_vec(fns)))
    assert len(built) >= len(loops.SOUND)


def test_a_list_from_another_module(tmp_path, monkeypatch):
    (tmp_path / "looped_config.py").write_text(
        "from tests.toys import Toy\nFACTORIES = [lambda: Toy(length=n) for n in (1, 2)]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="'n'"):
        sn.ConcatVecEnv(importlib.import_module("looped_config").FACTORIES).close()
