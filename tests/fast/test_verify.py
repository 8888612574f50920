"""The fast paths are keyed on the source that they rely on, and on its not being patched."""

import copy
import functools
import json
import os
import re
import shutil
import subprocess
import sys
import types
import warnings
from importlib.machinery import SourceFileLoader
from pathlib import Path

import mpe2
import numpy as np
import pettingzoo
import pytest
from mpe2 import simple_line_v2, simple_spread_v4
from mpe2._mpe_utils import core, simple_env
from mpe2.all_modules import mpe_environments
from mpe2.simple_spread import simple_spread
from pettingzoo.utils.wrappers import BaseWrapper, clip_out_of_bounds

from supersuit_next._fast.direct.route import VERIFIED_CLASSES, class_name
from supersuit_next._fast.mpe2.catalog import MODULES_BY_CLASS
from supersuit_next._fast.verify import audit as provenance
from supersuit_next._fast.verify.audit import WRAPPERS, audit
from supersuit_next._fast.verify.source import read_source
from tests.record_sources import TABLE, installed_digests

SPREAD = WRAPPERS + MODULES_BY_CLASS[class_name(simple_spread_v4.raw_env())]
Scenario = simple_spread.Scenario


def test_the_table_is_that_of_the_installed_releases_and_covers_both_paths():
    table, installed = json.loads(TABLE.read_text()), installed_digests()
    assert {"mpe2", "pettingzoo"} <= {release.split()[0] for release in installed}
    assert installed.items() <= table.items()
    batched = [
        WRAPPERS + MODULES_BY_CLASS[class_name(each.raw_env())]
        for each in mpe_environments.values()
    ]
    assert len(batched) == 12
    for modules in (*batched, *(each.modules for each in VERIFIED_CLASSES.values())):
        assert audit(modules).reason is None


def wrapping(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


class Proxy:
    """Equal to the function that it wraps, as wrapt's are."""

    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)

    def __eq__(self, other):
        return self.function == other


def disguised(cls):
    return type(cls.__name__, (cls,), {"__module__": cls.__module__})


PATCHES = [
    (core.World, "step", wrapping),
    (core.World, "step", Proxy),
    (core.World, "step", lambda _: core.World.update_agent_state),
    (core.World, "step", lambda _: None),
    (core.World, "damping", lambda _: property(lambda self: 0.5)),
    (core.World, "__getattr__", lambda _: lambda self, name: 0),
    (core.Entity, "mass", lambda _: 2.0),
    (core.EntityState, "p_pos", lambda old: old.setter(wrapping(old.fset))),
    (simple_spread.raw_env, "observe", wrapping),
    (simple_spread.raw_env, "observe", lambda _: None),
    (Scenario, "CAPTURE_RADIUS", lambda _: property(lambda self: 1.0)),
    (BaseWrapper, "step", wrapping),
    (pettingzoo.AECEnv, "_was_dead_step", wrapping),
    (clip_out_of_bounds, "_clip_action", wrapping),
    (simple_spread, "padded_relative_positions", wrapping),
    (simple_spread, "Scenario", disguised),
    (simple_spread, "World", disguised),
    (simple_spread, "min", lambda _: max),
    (core, "np", lambda _: types.ModuleType("numpy")),
]


@pytest.mark.parametrize("looked_before", [False, True])
@pytest.mark.parametrize(("owner", "name", "patch"), PATCHES)
def test_a_patch_is_named_for_as_long_as_it_lasts(owner, name, patch, looked_before, monkeypatch):
    monkeypatch.setattr(provenance, "_watches", {})
    if looked_before:
        assert audit(SPREAD).reason is None
    elif patch is wrapping:
        read_source.cache_clear()
    with monkeypatch.context() as patched:
        patched.setattr(owner, name, patch(getattr(owner, name, None)), raising=False)
        verdict = audit(SPREAD)
        assert verdict.reason.endswith(" has been patched")
        assert (name if patch is disguised else f"{owner.__name__}.{name} ") in verdict.reason
        assert audit(SPREAD) is verdict
    assert audit(SPREAD).reason is None


def test_a_deleted_override_is_a_patch(monkeypatch):
    monkeypatch.delattr(Scenario, "global_reward")
    assert audit(SPREAD).reason == "Scenario.global_reward has been patched"


@pytest.mark.parametrize(
    "edit",
    [
        lambda patch: patch.setattr(Scenario, "CAPTURE_RADIUS", 0.2),
        lambda patch: patch.setattr(Scenario, "CAPTURE_RADIUS", np.float32(0.1)),
        lambda patch: patch.setattr(Scenario, "CAPTURE_RADIUS", np.ones(2)),
        lambda patch: patch.setattr(Scenario, "NOTE", "new", raising=False),
        lambda patch: patch.setattr(simple_env, "alphabet", "AB"),
        lambda patch: patch.setitem(Scenario.CURRICULUM_STAGES[0], "collision_penalty", True),
        lambda patch: Scenario.CURRICULUM_STAGES.reverse(),
        lambda patch: Scenario.CURRICULUM_STAGES.pop(),
    ],
)
def test_changed_data_gives_a_new_audit_and_no_reason(edit, monkeypatch):
    monkeypatch.setattr(Scenario, "CURRICULUM_STAGES", copy.deepcopy(Scenario.CURRICULUM_STAGES))
    before = audit(SPREAD)
    edit(monkeypatch)
    after = audit(SPREAD)
    assert after is not before
    assert after.reason is None
    assert audit(SPREAD) is after


def test_ordinary_use_keeps_the_same_audit(monkeypatch):
    monkeypatch.delattr(core.World, "__slotnames__", raising=False)
    monkeypatch.delattr(core, "__warningregistry__", raising=False)
    env = simple_spread_v4.parallel_env()
    before = audit(SPREAD)
    env.reset(seed=0)
    env.step(dict.fromkeys(env.agents, 0))
    copy.deepcopy(core.World())
    assert not core.Landmark.__annotations__
    with warnings.catch_warnings(action="ignore"):
        eval("warn('from core')", vars(core), {"warn": warnings.warn})
    simple_line_v2.parallel_env()
    assert "__slotnames__" in vars(core.World)
    assert "__warningregistry__" in vars(core)
    assert audit(SPREAD) is before


def test_a_module_without_source_has_a_reason(monkeypatch):
    assert audit(SPREAD).reason is None
    monkeypatch.setitem(sys.modules, core.__name__, types.ModuleType(core.__name__))
    assert audit(SPREAD).reason == "the source of mpe2._mpe_utils.core cannot be read"
    for name in ("sys", "never_imported"):
        assert audit((name,)).reason == f"the source of {name} cannot be read"


SAMPLE = """
from numpy import clip
LIMIT = 1
def helper(x, scale=2):
    return clip(x * scale, 0, LIMIT), f"{x:>{scale}} é"
def unrelated():
    return 0
class Game:
    def step(self, x):
        self.x = helper(x)
"""


@pytest.mark.parametrize(
    ("old", "new", "whole_differs", "game_differs"),
    [
        ("LIMIT = 1", "'''Prose.'''\nLIMIT = (  # A comment.\n    1\n)", False, False),
        ("LIMIT = 1", "from typing import Final\nLIMIT: Final = 1", False, False),
        ("(self, x):", "(self, x: int) -> None:\n        'Prose.'\n        y: int", False, False),
        ("return 0", "return 1", True, False),
        ("LIMIT = 1", "LIMIT = 1.0", True, True),
        ("scale=2", "scale=3", True, True),
        ("x * scale", "x + scale", True, True),
        ("numpy", "torch", True, True),
        ("class Game", "class Game(dict)", True, True),
    ],
)
def test_what_a_digest_depends_on(old, new, whole_differs, game_differs, tmp_path):
    def digests(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        module = types.ModuleType(name)
        module.__loader__ = SourceFileLoader(name, str(tmp_path / name))
        return [read_source(module, only).digest for only in ("", "Game")]

    assert old in SAMPLE
    before, after = digests("a", SAMPLE), digests("b", SAMPLE.replace(old, new))
    assert [a != b for a, b in zip(before, after, strict=True)] == [whole_differs, game_differs]


ROUTES = """
import json
from mpe2 import simple_line_v2, simple_spread_v4, simple_v3
from pettingzoo.classic import rps_v2
from supersuit_next._fast.direct.route import find_route
envs = [each.parallel_env() for each in (simple_line_v2, simple_spread_v4, simple_v3, rps_v2)]
routes = [find_route(env, force=False) for env in envs]
print(json.dumps([route if isinstance(route, str) else None for route in routes]))
"""
DIFFERS = "{} differs from the source that was verified".format
VERSIONS = [
    (f"{name}/__init__.py", r'__version__ = "', r"\g<0>9") for name in ("mpe2", "pettingzoo")
]


@pytest.mark.parametrize(
    ("edits", "reasons"),
    [
        pytest.param(
            [
                *VERSIONS,
                ("mpe2/_mpe_utils/core.py", r"class World", r"# A comment.\n\g<0>"),
                ("mpe2/simple/simple.py", r'"""', r'"""More prose.'),
                ("pettingzoo/utils/wrappers/base.py", r"Creates a wrapper", "Wraps"),
                ("pettingzoo/utils/conversions.py", r"`to_parallel` function", "function"),
            ],
            [None] * 4,
            id="harmless",
        ),
        pytest.param(
            [
                ("mpe2/simple_line/simple_line.py", r"TOTAL_SEP = 1.25", "TOTAL_SEP = 1.5"),
                ("mpe2/simple_spread/simple_spread.py", r"rew -= ", "rew += "),
            ],
            [
                DIFFERS("mpe2.simple_line.simple_line"),
                DIFFERS("mpe2.simple_spread.simple_spread"),
                None,
                None,
            ],
            id="scenarios",
        ),
        pytest.param(
            [("pettingzoo/utils/conversions.py", r"defaultdict\(int\)", "defaultdict(float)")],
            [DIFFERS("pettingzoo.utils.conversions.aec_to_parallel_wrapper")] * 4,
            id="wrapper",
        ),
    ],
)
def test_another_release_is_judged_by_its_code(edits, reasons, tmp_path):
    for package in (mpe2, pettingzoo):
        skipped = shutil.ignore_patterns("__pycache__", "*.png")
        shutil.copytree(package.__path__[0], tmp_path / package.__name__, ignore=skipped)
    for name, pattern, replacement in edits:
        path = tmp_path / name
        text, count = re.subn(pattern, replacement, path.read_text("utf-8"), count=1)
        assert count
        path.write_text(text, "utf-8")
    search = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    output = subprocess.check_output(
        [sys.executable, "-c", ROUTES], env={**os.environ, "PYTHONPATH": search}
    )
    assert json.loads(output.splitlines()[-1]) == reasons
