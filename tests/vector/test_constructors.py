"""The five constructors, and every way of naming an env."""

import pickle
import threading
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from mpe2 import simple_speaker_listener_v4, simple_spread_v4

import supersuit_next as sn
from supersuit_next._backends.protocol import split
from supersuit_next._vector import auto
from tests.reference import compare
from tests.shard.batched_toys import Stacked
from tests.toys import Toy
from tests.variants import Slow

SPREAD = simple_spread_v4.parallel_env
MAKERS = {
    "factory": lambda: sn.make_vec(SPREAD, 3),
    "list": lambda: sn.make_vec([SPREAD] * 3),
    "module": lambda: sn.make_vec(simple_spread_v4, 3),
    "instance": lambda: sn.make_vec(SPREAD(), 3),
    "vector factory": lambda: sn.make_vec(lambda: sn.pettingzoo_env_to_vec_env(SPREAD()), 3),
    "concat": lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(SPREAD()), 3, num_cpus=2),
    "concat bare": lambda: sn.concat_vec_envs(SPREAD(), 3, num_cpus=1),
    "ConcatVecEnv": lambda: sn.ConcatVecEnv(SPREAD for _ in range(3)),
    "ProcConcatVecEnv": lambda: sn.ProcConcatVecEnv([SPREAD] * 3, 2),
}


@pytest.mark.parametrize("way", MAKERS)
def test_every_way_gives_the_same_rows(way):
    with MAKERS[way]() as envs:
        assert isinstance(envs, sn.MultiAgentVecEnv)
        assert (envs.num_copies, envs.num_envs) == (3, 9)
        assert envs.num_workers == (2 if way in ("concat", "ProcConcatVecEnv") else 0)
        assert all(game.games for game in compare(envs, SPREAD, 27))
    assert envs.closed


def test_what_a_vector_env_says_about_itself(backend):
    with sn.make_vec(partial(Toy, "xy", render_mode="rgb_array"), 3, **backend) as envs:
        assert isinstance(envs, VectorEnv)
        assert envs.get_attr("resets") == ([], [], [])
        assert (envs.possible_agents, envs.row_agents) == (["x", "y"], list("xyxyxy"))
        assert envs.row_copies.tolist() == [0, 0, 1, 1, 2, 2]
        assert envs.single_action_space == spaces.Discrete(4)
        assert envs.action_space == spaces.MultiDiscrete([4] * 6)
        assert envs.observation_space == spaces.Box(-1, 1, (6, 2))
        assert envs.autoreset_mode is envs.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
        assert (envs.render_mode, envs.metadata["render_fps"]) == ("rgb_array", 10)
        assert "toy, num_copies=3, num_envs=6" in repr(envs)
    assert VectorEnv.metadata == {}


def test_an_env_needs_neither_metadata_nor_a_render_mode():
    env = Toy()
    del env.metadata, env.render_mode
    envs = sn.pettingzoo_env_to_vec_env(env)
    assert (envs.render_mode, envs.metadata["render_modes"]) == (None, [])


def test_registry_ids(backend, monkeypatch):
    class Local(Toy):
        pass

    spec = pettingzoo.EnvSpec("local-v0", Local, {"agents": 2})
    monkeypatch.setitem(pettingzoo.parallel_registry, spec.id, spec)
    with sn.make_vec("local_v0", 2, env_kwargs=[{"length": 7}, None], **backend) as envs:
        assert (envs.num_envs, envs.get_attr("length")) == (4, (7, 5))
    assert sn.make_vec("classic/rps_v2", 2).num_envs == 4
    assert sn.make_vec("CartPole-v1", 2).num_envs == 2


def test_each_env_gets_its_own_kwargs():
    envs = sn.make_vec(Toy, 2, env_kwargs={"lives": (lives := {})})
    first, second = (env.lives for env in envs.get_attr("unwrapped"))
    assert len({id(first), id(second), id(lives)}) == 3


def test_one_instance_is_used_as_it_is_and_closed_once():
    env = Toy()
    env.lock = threading.Lock()
    with sn.pettingzoo_env_to_vec_env(env) as envs:
        envs.reset(seed=4)
    envs.close()
    assert (env.resets, env.closes) == ([(4, None)], 1)


def test_clones_keep_edits_and_options_and_leave_the_original_alone(backend):
    env = Toy()
    one = sn.pettingzoo_env_to_vec_env(env, autoreset_mode="SameStep", done_signal="sticky")
    env.lives = "random"
    with sn.make_vec(one, 3, **backend) as envs:
        assert envs.autoreset_mode is AutoresetMode.SAME_STEP
        games = compare(envs, partial(Toy, lives="random"), 20, sticky=True)
    assert any(game.early_deaths for game in games)
    assert (env.resets, env.closes) == ([], 0)
    assert sn.concat_vec_envs(one, 2, autoreset_mode="Disabled").autoreset_mode.value == "Disabled"
    assert pickle.loads(pickle.dumps(one)).autoreset_mode is AutoresetMode.SAME_STEP


def test_options_that_wrap_the_env_apply_once_to_clones():
    one = sn.pettingzoo_env_to_vec_env(Toy(), agent_id=True)
    assert sn.concat_vec_envs(one, 2).single_observation_space.shape == (2 + 3,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sn.make_vec(simple_spread_v4.env), r"turn-based.*parallel_env\(\)"),
        (lambda: sn.make_vec(simple_spread_v4.env()), "turn-based"),
        (lambda: sn.pettingzoo_env_to_vec_env(simple_spread_v4.env()), "turn-based"),
        (lambda: sn.make_vec(simple_speaker_listener_v4), "pad=True.*make_teams"),
        (lambda: sn.make_vec(lambda: None), "Copy 0 is None"),
        (lambda: sn.make_vec(7), "Expected a factory"),
        (lambda: sn.make_vec(np), "no parallel_env"),
        (lambda: sn.make_vec("nothing_v0"), "No parallel env is registered"),
        (lambda: sn.make_vec(gymnasium.make_vec("CartPole-v1")), "expected a pettingzoo"),
        (lambda: sn.make_vec([]), "one factory per copy"),
        (lambda: sn.make_vec([Toy] * 2, 3), "got 2 for num_copies=3"),
        (lambda: sn.make_vec(lambda env=Toy(): env, 2), "same env object"),  # noqa: B008
        (lambda: sn.make_vec(partial(Toy, [])), "possible_agents"),
        (lambda: sn.make_vec(Toy(), env_kwargs={"length": 3}), "already built"),
        (lambda: sn.make_vec(Toy, 2, env_kwargs=[{}]), "one entry per copy"),
        (lambda: sn.make_vec(Toy, 0), "num_copies to be 1 or more"),
        (lambda: sn.make_vec(Toy, 2.0), "num_copies to be an int"),
        (lambda: sn.make_vec(Toy, num_workers=-1), "num_workers to be 0 or more"),
        (lambda: sn.make_vec(Toy, autoreset="SameStep"), "Did you mean autoreset_mode"),
        (lambda: sn.make_vec(Toy, length=3), "env_kwargs"),
        (lambda: sn.make_vec(Toy, autoreset_mode="same"), "'NextStep', 'SameStep', 'Disabled'"),
        (lambda: sn.make_vec(Toy, done_signal="always"), "'once', 'sticky'"),
        (lambda: sn.make_vec(Toy, copy="no"), "copy to be one of"),
        (lambda: sn.make_vec(Toy, step_timeout=0), "above 0"),
        (lambda: sn.pettingzoo_env_to_vec_env(Toy), "expected a pettingzoo"),
        (lambda: sn.pettingzoo_env_to_vec_env(Toy(), on_failure="restart"), "with a factory"),
        (lambda: sn.concat_vec_envs(sn.make_vec(Toy, 2), 2), "one-copy"),
        (lambda: sn.concat_vec_envs(Toy(), 2, base_class="gym"), "stable_baselines3"),
        (lambda: sn.ConcatVecEnv(Toy), "a list with a factory"),
        (lambda: sn.ProcConcatVecEnv([Toy], 0), "1 or more"),
    ],
)
def test_bad_input_says_what_to_do(make, message):
    with pytest.raises((ValueError, TypeError), match=message) as error:
        make()
    assert isinstance(error.value, sn.VecEnvError)


@pytest.mark.parametrize(("copies", "shards"), [(1, 1), (5, 2), (7, 3), (8, 8), (100, 7)])
def test_copies_are_shared_evenly(copies, shards):
    ranges = split(copies, shards)
    assert [copy for own in ranges for copy in own] == list(range(copies))
    assert max(map(len, ranges)) - min(map(len, ranges)) <= 1


@pytest.mark.parametrize(
    ("seconds", "copies", "most", "best"),
    [(1e-6, 8, 8, 0), (1e-3, 8, 4, 4), (1e-3, 9, 4, 3), (1e-3, 2, 2, 2), (1e-5, 64, 64, 5)],
)
def test_auto_weighs_the_step_against_the_cost_of_workers(seconds, copies, most, best):
    assert auto.best_count(seconds, copies, most) == best


def test_auto_uses_workers_for_a_slow_env_and_changes_no_result(monkeypatch):
    monkeypatch.setattr(auto, "available_cores", lambda: 2)
    with sn.make_vec(partial(Slow, 0.03), 4, num_workers="auto") as envs:
        assert (envs.num_workers, envs.get_attr("resets")) == (2, ([],) * 4)
        assert all(game.games for game in compare(envs, Toy, 6))


def test_auto_uses_workers_for_a_batched_env_that_is_slow_per_copy(monkeypatch):
    monkeypatch.setattr(auto, "available_cores", lambda: 2)
    with sn.make_vec(partial(Stacked, make=partial(Slow, 0.03)), 4, num_workers="auto") as envs:
        assert envs.num_workers == 2


def test_auto_stays_in_this_process_if_it_must(monkeypatch):
    lock = threading.Lock()
    assert sn.make_vec(lambda: lock and Toy(), 4, num_workers="auto").num_workers == 0
    monkeypatch.setattr(auto, "available_cores", lambda: 1)
    assert sn.make_vec(partial(Slow, 0.03), 4, num_workers="auto").num_workers == 0
