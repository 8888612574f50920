"""What runs on SuperSuit runs under its names, or is refused with a cure."""

import importlib
import os
import pkgutil
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.wrappers.vector import ClipReward
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3.common.vec_env import VecMonitor

import supersuit_next as ss
from supersuit_next import compat
from tests.compat.script_envs import ObservesTheLiving, Respawns, Short
from tests.compat.test_invented_seeds import concat
from tests.compat.vector_toys import InOrder, one_copy
from tests.reference import assert_same

THEIR_MODULES = [
    each.name
    for each in pkgutil.walk_packages(supersuit.__path__, "supersuit.")
    if "utils" not in each.name and "sb_vector" not in each.name
    if not each.name.endswith(("vector_env", "aec_vec_env"))
]


@pytest.mark.parametrize("name", THEIR_MODULES)
def test_a_submodule_has_the_public_names_of_supersuits(name):
    theirs = vars(importlib.import_module(name)).keys() & {*compat.__all__, "SB3VecEnvWrapper"}
    path, starred = name.removeprefix("supersuit."), {}
    ours = importlib.import_module(f"supersuit_next.{path}")
    assert pkgutil.resolve_name(f"supersuit_next:{path}") is ours
    assert theirs and all(getattr(ours, each) is getattr(compat, each) for each in theirs)
    exec(f"from {ours.__name__} import *", starred)
    assert starred.keys() & theirs


def test_what_the_submodules_lack(monkeypatch):
    with pytest.raises(compat.DeprecatedWrapper, match="black_death_v3"):
        from supersuit_next.multiagent_wrappers import black_death_v2  # noqa: F401
    with pytest.raises(compat.DeprecatedWrapper, match="SB3VecEnvWrapper"):
        from supersuit_next.vector.sb_vector_wrapper import SBVecEnvWrapper  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("supersuit_next.vector.vec")
    assert not hasattr(ss.vector, "nothing")
    with pytest.raises(AttributeError, match="Call your replacement directly"):
        monkeypatch.setattr(ss.vector.vector_constructors, "MarkovVectorEnv", Short)


ODD = [Respawns(), Respawns(3), Respawns(2, (2, 3, 4)), ObservesTheLiving()]


@pytest.mark.parametrize(("env", "cpus"), [*((env, 0) for env in ODD), (ODD[0], 2), (ODD[3], 2)])
def test_envs_that_bend_the_api(env, cpus):
    theirs = concat(supersuit, env, 2)
    with closing(concat(ss, env, 2, cpus)) as ours:
        assert_same(ours.reset(), theirs.reset())
        flags = 0
        for actions in np.random.default_rng(0).integers(1, 3, size=(9, 4)):
            found = ours.step(actions)
            assert_same(found, theirs.step(actions))
            flags += (found[2] | found[3]).sum()
    assert flags >= 8


def test_sb3_bootstraps_only_from_a_real_observation():
    envs = concat(ss, Respawns(3), 1, base_class="stable_baselines3")
    envs.reset()
    observations, _, dones, infos = envs.step([2, 1])
    assert dones.tolist() == [True, False] and infos[0]["TimeLimit.truncated"]
    assert infos[0]["terminal_observation"].tolist() == observations[0].tolist() == [101, 2]
    envs = concat(ss, ObservesTheLiving(), 1, base_class="stable_baselines3")
    envs.reset()
    *_, dones, infos = [envs.step([0, 0]) for _ in range(4)][-1]
    assert dones.all() and not any(info["TimeLimit.truncated"] for info in infos)


NESTED = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Tuple([spaces.MultiBinary(3)]))


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("space", [None, NESTED])
def test_members_are_seeded_and_stepped_alone(copies, space):
    ours, theirs = (
        concat(each, InOrder(observation_space=space), copies) for each in (ss, supersuit)
    )
    for index, (member, other) in enumerate(zip(ours.vec_envs, theirs.vec_envs, strict=True)):
        assert_same(member.reset(7 + index), other.reset(7 + index))
        for _ in range(6):
            assert_same(member.step([1, 2, 3]), other.step([1, 2, 3]))
        assert_same(member.render(), other.render())
    for _ in range(6):
        assert_same(*(each.step([1] * ours.num_envs) for each in (ours, theirs)))
    assert_same(ours.reset(), theirs.reset())


def test_seeding_the_members_keeps_mpe2_batched():
    envs = concat(ss, simple_spread_v4.parallel_env(), 3)
    for index, member in enumerate(envs.vec_envs):
        found = member.reset(seed=index)[0]
        assert_same(list(found), list(simple_spread_v4.parallel_env().reset(index)[0].values()))
    assert envs.vector_env.stepping.path == "batched"


@pytest.mark.parametrize("sizes", [(1, 1), (1, 3)])
def test_proc_concat_vec_builds_nothing_here(sizes):
    def make(size, parent):
        assert os.getpid() != parent
        return compat.ConcatVecEnv([one_copy] * size)

    functions = [partial(make, size, os.getpid()) for size in sizes]
    with closing(compat.ProcConcatVec(functions, None, None, 3 * sum(sizes), {})) as envs:
        assert_same(envs.reset(3), concat(supersuit, InOrder(), sum(sizes)).reset(3))


def test_too_low_a_count_of_rows_drops_no_copies():
    with pytest.raises(ValueError, match="the copies have 4 rows"):
        compat.ProcConcatVec([lambda: compat.ConcatVecEnv([Short] * 2)], None, None, 2, {})


def test_proc_concat_vec_keeps_mpe2_batched():
    make = partial(concat, ss, simple_spread_v4.parallel_env(), 2)
    with closing(compat.ProcConcatVec([make], None, None, 6, {})) as envs:
        envs.reset()
        assert envs.vector_env.stepping.path == "batched"


class Doubles(BaseParallelWrapper):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: 2 * each for agent, each in rewards.items()}, *rest

    def render(self):
        return "mine"

    def level(self):
        return 3


def test_methods_that_copies_would_lose():
    class Mine(compat.MarkovVectorEnv):
        def render(self):
            return "mine"

        def level(self):
            return 3

    for clone in (ss.concat_vec_envs_v1, ss.concat_vec_envs, ss.make_vec):
        with pytest.raises(TypeError, match=r"own render\(\).*wrapper of the parallel"):
            clone(Mine(Short()), 2)
    one = compat.MarkovVectorEnv(Short())
    one.observation_space = spaces.Box(0, 1, (2,))
    with pytest.raises(TypeError, match="own observation_space"):
        ss.concat_vec_envs_v1(one, 2)
    with pytest.raises(TypeError, match="own observation_space"):
        compat.SB3VecEnvWrapper(one)
    del Mine.render
    assert ss.concat_vec_envs_v1(Mine(Short()), 2).num_envs == 4
    envs = concat(ss, Doubles(Short()), 2)
    assert (envs.render(), envs.vec_envs[1].par_env.level()) == ("mine", 3)


@pytest.mark.parametrize(
    "edit",
    [
        lambda envs: envs.vector_env.set_attr("bonus", 5, copies=1),
        lambda envs: envs.vector_env.call("__setattr__", "bonus", 5, copies=1),
        lambda envs: setattr(envs.vec_envs[1].par_env, "bonus", 5),
    ],
)
def test_clones_of_several_copies_keep_their_changes(edit):
    inner = concat(ss, Short(), 2)
    inner.reset(seed=0)
    edit(inner)
    outer = ss.concat_vec_envs_v1(inner, 2)
    outer.reset()
    assert outer.step([0] * 8)[1].tolist() == [1, 1, 6, 6] * 2


def test_changed_copies_on_workers_are_not_cloned():
    with closing(concat(ss, Short(), 2, 2)) as inner:
        outer = ss.concat_vec_envs_v1(inner, 2)
        inner.vector_env.set_attr("bonus", 5)
        with pytest.raises(TypeError, match=r"through set_attr.*change the copies of the result"):
            ss.concat_vec_envs_v1(inner, 2)
    outer.vector_env.set_attr("bonus", 5)
    outer.reset()
    assert outer.step([0] * 8)[1].tolist() == [6] * 8


def test_what_is_swapped_in_is_not_skipped_in_silence():
    one = compat.MarkovVectorEnv(env := Short())
    one.par_env = env
    with pytest.raises(AttributeError, match="Replacing par_env"):
        one.par_env = Doubles(env)
    assert one.par_env is env
    envs = concat(ss, env, 2)
    for name in ("step", "par_env", "observation_space"):
        with pytest.raises(AttributeError, match=f"Cannot set {name}.*the member's par_env"):
            setattr(envs.vec_envs[0], name, print)
    with pytest.raises(TypeError, match="item assignment"):
        envs.vec_envs[0] = one
    envs.vec_envs[0].par_env.reward = lambda: 5
    envs.reset()
    assert envs.step([0] * 4)[1].tolist() == [5, 5, 1, 1]
    assert envs.vec_envs[1].observation_space == envs.observation_space


def test_an_env_that_holds_a_venv_is_no_sb3_wrapper():
    env = Short()
    env.venv = "a simulator of its own"
    assert ss.concat_vec_envs_v1(env, 2).num_envs == 4


def test_a_hook_that_is_never_called():
    class Mine(compat.MarkovVectorEnv):
        def concat_obs(self, observations):
            raise NotImplementedError

    with pytest.raises(TypeError, match=r"concat_obs\(\), which would never be called"):
        Mine(Short())


def test_patches_to_the_classes_are_not_skipped(monkeypatch):
    monkeypatch.setattr(compat.ConcatVecEnv, "get_attr", lambda _, name: [name], raising=False)
    monkeypatch.setattr(compat.ConcatVecEnv, "seed", lambda _, seed: [seed + 1], raising=False)
    adapter = concat(ss, Short(), 2, base_class="stable_baselines3")
    assert (adapter.get_attr("level", None), adapter.seed(3)) == (["level"], [4])
    monkeypatch.undo()
    monkeypatch.setattr(compat.MarkovVectorEnv, "step", lambda *_: None, raising=False)
    with pytest.raises(TypeError, match=r"skip that step\(\).*wrapper of the parallel env"):
        concat(ss, Short(), 2)
    monkeypatch.undo()
    envs = concat(ss, Doubles(Short()), 2)
    envs.reset()
    assert envs.step([0] * 4)[1].tolist() == [2] * 4


def test_a_proc_concat_vecs_step_goes_through_its_step_wait():
    class Mine(compat.ProcConcatVec):
        def step_wait(self):
            return super().step_wait()[1] * 5

    with closing(Mine([Short], None, None, 2, {})) as envs:
        envs.reset()
        assert envs.step([0, 0]).tolist() == [5, 5]


def test_wrappers_between_the_two_calls_are_refused_with_the_cure():
    one = ss.pettingzoo_env_to_vec_env_v1(Short())
    for use in (
        lambda: ss.concat_vec_envs_v1(ClipReward(one, 0, 0.5), 2),
        lambda: ss.concat_vec_envs(ClipReward(ss.make_vec(Short), 0, 0.5), 2),
        lambda: compat.ConcatVecEnv([lambda: ClipReward(one, 0, 0.5)]),
    ):
        with pytest.raises(TypeError, match=r"ClipReward .* round the vector env that has all"):
            use()
    envs = ClipReward(ss.concat_vec_envs_v1(one, 2), 0, 0.5)
    envs.reset()
    assert envs.step([0] * 4)[1].tolist() == [0.5] * 4

    with pytest.raises(TypeError, match=r"VecMonitor .* wrap the result"):
        ss.concat_vec_envs_v1(VecMonitor(compat.SB3VecEnvWrapper(one)), 2)
    envs = VecMonitor(ss.concat_vec_envs_v1(one, 2, base_class="stable_baselines3"))
    envs.reset()
    assert [envs.step([0] * 4) for _ in range(4)][-1][3][0]["episode"]["r"] == 4
