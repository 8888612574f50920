"""Factories that share a loop variable get a warning, and those that share a config do not."""

import importlib
import warnings

import pytest

import supersuit_next as sn
from tests.engine.faults import loops
from tests.toys import Toy


def warned(code, place):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loops.run(code, place, lambda *args: Toy(), lambda fns: sn.make_vec(fns).close())
    return [str(each.message) for each in caught if each.category is UserWarning]


@pytest.mark.parametrize("place", loops.PLACES)
def test_mistakes(place):
    for name, code in loops.MISTAKES:
        messages = warned(code, place)
        assert messages, code
        assert all(f"{name!r}" in each and f"lambda {name}={name}" in each for each in messages)


@pytest.mark.parametrize("place", loops.PLACES)
def test_sound_factories(place):
    for code in loops.SOUND:
        assert not warned(code, place), code


def test_a_list_from_another_module_is_blamed_on_the_caller(tmp_path, monkeypatch):
    (tmp_path / "looped_config.py").write_text(
        "from tests.toys import Toy\nFACTORIES = [lambda: Toy(length=n) for n in (1, 2)]"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="'n'") as caught:
        sn.ConcatVecEnv(importlib.import_module("looped_config").FACTORIES).close()
    assert caught[0].filename == __file__
