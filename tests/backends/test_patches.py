"""A script's patches to an env's code reach its clones on workers, and are missed aloud else."""

import importlib
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from mpe2 import simple_spread_v4
from mpe2.simple_spread.simple_spread import Scenario

import supersuit_next as sn
from tests.compat import script_envs, script_settings
from tests.compat.script_envs import Computed, Connected, Short, Traffic
from tests.reference import assert_same
from tests.shard.batched_toys import Stacked


def rewards(envs):
    with closing(envs):
        envs.reset(seed=0)
        return envs.step([0] * envs.num_envs)[1]


def patch_all_kinds(monkeypatch):
    reward = Short.reward
    monkeypatch.setattr(Short, "reward", lambda self: reward(self) + self.extra)
    monkeypatch.setattr(Short, "extra", 10_000, raising=False)
    monkeypatch.setattr(Short, "bonus", 1000.0)
    monkeypatch.setattr(script_envs, "PRIZE", 100.0)
    monkeypatch.setattr(script_envs, "tip", lambda: 10.0)
    monkeypatch.setitem(script_envs.RULES, "toll", -1.0)


def test_clones_bring_the_patches(workers, monkeypatch):
    patch_all_kinds(monkeypatch)
    assert rewards(sn.make_vec(Short(), 2, **workers)).tolist() == [11_111] * 4


def test_a_factory_is_told_and_can_make_them_itself(workers, monkeypatch):
    patch_all_kinds(monkeypatch)
    with pytest.warns(UserWarning, match="function that makes the patch") as said:
        assert rewards(sn.make_vec(Short, 2, **workers)).tolist() == [1] * 4
    for name in ("Short.reward", "Short.extra", "Short.bonus", "PRIZE", "tip", "RULES"):
        assert f"script_envs.{name}" in str(said[0].message)
    monkeypatch.undo()

    def make():
        script_envs.PRIZE, Short.bonus, script_envs.tip = 100.0, 1000.0, lambda: 10.0
        return Short()

    monkeypatch.setattr(script_envs, "tip", lambda: 10.0)
    monkeypatch.setattr(script_envs, "PRIZE", 100.0)
    assert rewards(sn.make_vec(make, 2, **workers)).tolist() == [1110] * 4


def test_a_patch_that_only_the_factory_makes_is_not_missed():
    def make():
        script_envs.SIDE, script_envs.AREA, script_envs.GOAL, Computed.fee = 2, 100, [2, 5], 0
        script_envs.uniform = lambda *_: 1000
        return Computed()

    assert rewards(sn.make_vec(make, num_workers=1)).tolist() == [1110] * 2


def test_clones_bring_patches_to_what_is_computed_or_imported(monkeypatch):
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


def test_a_patch_that_cannot_travel_is_named(monkeypatch):
    lock = threading.Lock()
    monkeypatch.setattr(Short, "reward", lambda self: float(lock.locked()))
    with pytest.warns(UserWarning, match="Short.reward"):
        sn.make_vec(Short(), num_workers=1).close()


def test_a_constructor_that_fails_for_want_of_a_patch(monkeypatch):
    monkeypatch.setattr(Short, "extra", 1, raising=False)
    with pytest.warns(UserWarning, match="Short.extra"), pytest.raises(sn.EnvError):
        sn.make_vec(lambda: Traffic(Short.extra), num_workers=1)


def test_state_is_no_patch():
    env = Short()
    env.state()
    assert Short.made and script_envs._library_is_loaded
    for source in (env, Short):
        with sn.make_vec(source, num_workers=1) as envs:
            assert envs.call("state")[0].all()  # it loads its own library, and has its own PID


def test_state_never_travels_without_its_cause(monkeypatch):
    assert Connected().reward() == 1 and script_settings.is_open
    assert rewards(sn.make_vec(Connected(), num_workers=1)).tolist() == [1, 1]
    monkeypatch.setattr(script_settings, "level", 3)  # as `set_level` does
    with pytest.warns(UserWarning, match=r"patched tests.compat.script_settings.level, but"):
        sn.make_vec(Connected(), num_workers=1).close()

    def make():
        script_settings.set_level(3)
        return Connected()

    assert rewards(sn.make_vec(make, num_workers=1)).tolist() == [3, 3]


def test_a_patch_to_a_batched_env_is_missed_aloud(monkeypatch):
    monkeypatch.setattr(Stacked, "promote", lambda self: 0)
    with pytest.warns(UserWarning, match="Stacked.promote"):
        sn.make_vec(Stacked, num_workers=1).close()


@pytest.mark.parametrize(
    "name", ["mpe2.simple_spread_v4", "pettingzoo.butterfly.knights_archers_zombies_v11"]
)
def test_a_real_env_that_has_been_played_is_not_taken_for_patched(name):
    module = importlib.import_module(name)  # the oldest PettingZoo has no such module
    rewards(sn.make_vec(module, direct=False))
    assert len(rewards(sn.make_vec(module, num_workers=1))) >= 3


SCRIPT = """
import supersuit_next as ss
from tests.compat import script_envs

class Mine(script_envs.Short):
    pass

BONUS, plain = 50, script_envs.Short.reward
script_envs.Short.reward = lambda self: plain(self) + BONUS
envs = ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(Mine()), 2, num_cpus=2)
envs.reset()
assert envs.step([0] * 4)[1].tolist() == [51] * 4
"""


def test_from_a_script():
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", SCRIPT], check=True)
