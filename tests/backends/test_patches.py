"""Workers have the patches and settings that the script had made, for factories as for clones."""

import functools
import importlib
import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from mpe2 import simple_spread_v4
from mpe2.simple_spread.simple_spread import Scenario

import supersuit_next as sn
from tests.compat import script_envs, script_settings
from tests.compat.script_envs import Computed, Connected, Short
from tests.reference import assert_same


def rewards(envs):
    with closing(envs):
        envs.reset(seed=0)
        return envs.step([0] * envs.num_envs)[1]


def patch_all_kinds(monkeypatch):
    reward = Short.reward
    monkeypatch.setattr(Short, "reward", functools.wraps(reward)(lambda s: reward(s) + s.extra))
    monkeypatch.setattr(Short, "extra", 10_000, raising=False)
    monkeypatch.setattr(Short, "bonus", 1000.0)
    monkeypatch.setattr(script_envs, "PRIZE", 100.0)
    monkeypatch.setattr(script_envs, "tip", lambda: 10.0)
    monkeypatch.setitem(script_envs.RULES, "toll", -1.0)


def test_clones_and_factories_have_the_patches(workers, monkeypatch):
    patch_all_kinds(monkeypatch)
    assert rewards(sn.make_vec([Short(), Short], **workers)).tolist() == [11_111] * 4


def test_a_restarted_worker_has_the_patches_of_the_start(monkeypatch):
    patch_all_kinds(monkeypatch)
    with sn.make_vec(Exits, num_workers=1, on_failure="restart") as envs:
        monkeypatch.undo()
        envs.reset(seed=0)
        assert envs.step([1, 1])[4]["restarted"].all()
        assert rewards(envs).tolist() == [11_111] * 2


class Exits(Short):
    def step(self, actions):
        if actions["a"]:
            os._exit(1)
        return super().step(actions)


def add_to_the_reward(amount):
    reward = Short.reward
    Short.reward = lambda self: reward(self) + amount
    return Short()


@pytest.mark.parametrize(("amount", "want"), [(10, 1011), (100, 1121)])
def test_a_factory_does_not_get_its_own_patch_twice(amount, want, monkeypatch):
    plain = Short.reward
    monkeypatch.setattr(Short, "reward", lambda self: plain(self) + 1000)
    add_to_the_reward(10)
    add_to_the_reward(10)
    make = functools.partial(add_to_the_reward, amount)
    assert rewards(sn.make_vec(make, num_workers=1)).tolist() == [want] * 2


def test_patches_to_what_is_computed_or_imported(monkeypatch):
    for name, value in {"SIDE": 10, "AREA": 100, "uniform": lambda *_: 1000}.items():
        monkeypatch.setattr(script_envs, name, value)
    monkeypatch.setattr(Computed, "fee", 20)
    assert rewards(sn.make_vec(Computed(), num_workers=1)).tolist() == [1082] * 2


def test_a_patched_scenario_under_the_old_names(monkeypatch):
    reward = Scenario.reward
    monkeypatch.setattr(Scenario, "reward", lambda *args: reward(*args) + 100)
    one = sn.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    here, there = (rewards(sn.concat_vec_envs_v1(one, 2, cpus)) for cpus in (0, 2))
    assert_same(there, here)
    assert here.min() > 40


def test_a_patch_that_cannot_travel_is_refused_unless_the_factory_makes_it(monkeypatch):
    def make():
        lock = threading.Lock()
        Short.reward = lambda self: 5.0 + lock.locked()
        return Short()

    monkeypatch.setattr(Short, "reward", Short.reward)
    make()
    with pytest.raises(TypeError, match=r"Short\.reward.*Make that change inside the factory"):
        sn.make_vec(Short, num_workers=1)
    assert rewards(sn.make_vec(make, num_workers=1)).tolist() == [5, 5]


def test_a_worker_starts_its_own_library_and_has_the_scripts_settings(monkeypatch):
    Short().state()
    assert Connected().reward() == 1 and script_settings.is_open
    monkeypatch.setattr(script_settings, "level", 1)
    script_settings.set_level(3)
    with sn.make_vec(Connected, num_workers=1) as envs:
        assert envs.call("state")[0].all()  # it loads its own library, and has its own PID
        assert rewards(envs).tolist() == [3, 3]


MODULES = {
    "config": """
import dataclasses, logging, threading

@dataclasses.dataclass
class Config:
    level: int = 1
    lock: object = dataclasses.field(default_factory=threading.Lock)

CONFIG, HARD, WRITER, HOOKS, HANDLES = Config(), False, None, [], {}
PRESETS = {"easy": {"pay": 0}, "hard": {"pay": 10}}
ACTIVE, RULES, LOG = PRESETS["easy"], {"toll": 0}, logging.getLogger("game")

def make_it_hard():
    global HARD
    HARD = True

def toll(rules=RULES):
    return rules["toll"]
""",
    "game": """
import threading
import config
from tests.compat.script_envs import Short

class Game(Short):
    def reward(self):
        with config.HANDLES.setdefault("simulator", threading.Lock()), config.CONFIG.lock:
            config.LOG.debug("paid")
        pay = config.ACTIVE["pay"] + config.PRESETS["easy"]["pay"] + config.toll()
        return config.CONFIG.level + pay + 100 * config.HARD + sum(f() for f in config.HOOKS)
""",
    "tables": """
import random, types
from tests.compat.script_envs import Short

DICE = types.SimpleNamespace(sides=6, generator=random.Random(0))
VALUES = {(i, i): [0.0, 1.0] for i in range(100)}

def fee(amount=1):
    return amount

class Game(Short):
    def look(self):
        return fee(), DICE.generator.randrange(DICE.sides), VALUES[3, 3]
""",
    "model": """
import torch
from tests.compat.script_envs import Short

MODEL = torch.nn.Embedding.from_pretrained(torch.ones(9_000_000, 1), freeze=False)

class Game(Short):
    def reward(self):
        return MODEL.weight[0].item()
""",
    "patcher": """
import game
plain = game.Game.reward
game.Game.reward = lambda self: plain(self) + 10_000
""",
}


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name, text in MODULES.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("config")
    for name in MODULES:
        sys.modules.pop(name, None)


def test_settings_in_modules_that_the_factory_imports_late(config):
    def make():
        game = importlib.import_module("game")
        importlib.import_module("patcher")
        return game.Game()

    config.CONFIG.level, config.ACTIVE, config.RULES["toll"] = 2, config.PRESETS["hard"], 1000
    config.WRITER = threading.Lock()  # which cannot travel, and which the env never uses
    config.make_it_hard()
    assert make().reward() == 11_112
    assert rewards(sn.make_vec(make, num_workers=1)).tolist() == [11_112] * 2


def test_default_arguments_and_tables_travel_and_a_seeded_generator_stays(config):
    tables = importlib.import_module("tables")
    tables.fee.__defaults__, tables.DICE.sides, tables.VALUES[3, 3][1] = (5,), 10**6, 0.5
    with sn.make_vec(tables.Game, num_workers=1) as envs:
        assert envs.call("look") == (tables.Game().look(),)


def test_torch_tensors_that_a_module_loads_are_not_taken_for_changed(config):
    model = importlib.import_module("model")
    assert rewards(sn.make_vec(model.Game, num_workers=1)).tolist() == [1, 1]


def test_a_change_under_a_tuple_key_beside_a_lock_is_refused(config):
    tables = importlib.import_module("tables")
    tables.VALUES[3, 3], tables.VALUES[4, 4] = 5, threading.Lock()
    with pytest.raises(TypeError, match=r"changed tables\.VALUES"):
        sn.make_vec(tables.Game, num_workers=1)


def test_a_setting_that_cannot_travel_is_refused(config):
    config.HOOKS.append(threading.Lock().locked)
    with pytest.raises(TypeError, match=r"changed config\.HOOKS"):
        sn.make_vec(importlib.import_module("game").Game, num_workers=1)


@pytest.mark.parametrize(
    "name", ["mpe2.simple_spread_v4", "pettingzoo.butterfly.knights_archers_zombies_v11"]
)
def test_a_real_env_that_has_been_played_is_not_taken_for_patched(name):
    module = importlib.import_module(name)  # the oldest PettingZoo has no such module
    want = rewards(sn.make_vec(module, direct=False))
    envs = sn.make_vec(module, num_workers=1)
    assert envs.stepping == sn.make_vec(module).stepping
    assert_same(rewards(envs), want)


SCRIPT = """
import functools
from random import random, uniform

from numpy.random import rand

import supersuit_next as ss
from tests.compat import script_envs

class Mine(script_envs.Short):
    @functools.lru_cache(maxsize=None)
    def action_space(self, agent):
        return super().action_space(agent)

    def draws(self):
        return random(), uniform(0, 1), rand()

BONUS, plain = 50, script_envs.Short.reward
script_envs.Short.reward = lambda self: plain(self) + BONUS
envs = ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(Mine()), 2, num_cpus=2)
envs.reset()
assert envs.step([0] * 4)[1].tolist() == [51] * 4
assert len({draw for draws in envs.vector_env.call("draws") for draw in draws}) == 6
"""


def test_from_a_script():
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", SCRIPT], check=True)
