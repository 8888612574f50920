"""However an env that uses EzPickle is copied, the copy plays as the original would."""

import copy
import itertools
import pickle
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.utils import EzPickle
from magent2.environments import battle_v4
from mpe2 import simple_spread_v4
from mpe2.all_modules import mpe_environments
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import cooperative_pong_v6, knights_archers_zombies_v11, pistonball_v6
from pettingzoo.classic import chess_v6, connect_four_v3, hanabi_v5, rps_v2, texas_holdem_v4
from pettingzoo.sisl import multiwalker_v10, pursuit_v6
from pettingzoo.utils import BaseParallelWrapper

import supersuit_next as sn
from tests.compat.script_envs import Short
from tests.reference import assert_same

PONG = partial(pong_v3.parallel_env, auto_rom_install_path=str(Path(ale_py.__file__).parent))
EDITS = [
    *((module.parallel_env, "world.damping = 0.9") for module in mpe_environments.values()),
    (simple_spread_v4.parallel_env, "max_cycles = 3"),
    (simple_spread_v4.parallel_env, "scenario.reward = lambda agent, world: world.dt"),
    (partial(cooperative_pong_v6.parallel_env, render_mode="rgb_array"), "env.max_cycles = 3"),
    (knights_archers_zombies_v11.parallel_env, "max_cycles = 3"),
    (
        partial(pistonball_v6.parallel_env, n_pistons=4, render_mode="rgb_array"),
        "time_penalty = -5.0",
    ),
    (multiwalker_v10.parallel_env, "env.forward_reward = 50.0"),
    (pursuit_v6.parallel_env, "env.urgency_reward = -9.0"),
    (rps_v2.parallel_env, "max_cycles = 3"),
    (partial(battle_v4.parallel_env, map_size=16), "max_cycles = 3"),
    (PONG, "max_cycles = 3"),
]


def results(envs, steps=5):
    """What a few steps give. Under SuperSuit's names the action space is one row's."""
    with closing(envs):
        found = [envs.reset(seed=0)[0]]
        space = gymnasium.vector.utils.batch_space(envs.single_action_space, envs.num_envs)
        space.seed(0)
        return found + [envs.step(space.sample())[:4] for _ in range(steps)]


def edited(make=simple_spread_v4.parallel_env, edit="world.damping = 0.9"):
    env = make()
    exec(f"env.unwrapped.{edit}")
    return env


@pytest.mark.parametrize(("make", "edit"), EDITS)
def test_clones_of_first_party_envs(make, edit):
    want = results(sn.make_vec(partial(edited, make, edit), 2, pad=True))
    env = edited(make, edit)
    assert_same(results(sn.make_vec(env, 2, pad=True)), want)
    # Nor does it matter that the instance has been played, drawn and closed.
    env = edited(partial(make, render_mode="rgb_array"), edit)
    env.reset(seed=1)
    env.render()
    env.close()
    assert_same(results(sn.make_vec(env, 2, pad=True)), want)


@pytest.mark.parametrize("module", [chess_v6, connect_four_v3, hanabi_v5, texas_holdem_v4])
def test_clones_of_turn_based_games(module):
    env = module.env()
    env.reset(seed=1)
    env.unwrapped.level = 3
    found = []
    for source in (env, module):
        games = sn.make_turn_based(source, 2)
        found.append([games.reset(seed=0)[0]])
        found[-1] += [games.step(games.action_masks().argmax(axis=1))[:4] for _ in range(4)]
    assert_same(*found)
    assert sn.make_turn_based(env).get_attr("level") == (3,)


@pytest.mark.parametrize("multiprocessing", [False, True])
def test_clones_of_a_played_box2d_env(multiprocessing):
    make = partial(edited, partial(gymnasium.make, "LunarLander-v3"), "gravity = -2.0")
    env = make()
    env.reset(seed=1)
    env.step(2)
    clones = sn.gym_vec_env_v0(env, 2, multiprocessing)
    assert_same(results(clones), results(gymnasium.vector.SyncVectorEnv([make] * 2)))
    sent = pickle.loads(pickle.dumps(clones.env_fns[0]))  # as to a worker that is no fork
    assert sent().unwrapped.gravity == -2


def pickled(value):
    return pickle.loads(pickle.dumps(value))


def wrapped():
    return sn.clip_reward_v0(sn.dtype_v0(edited(), np.float32), -99, 99)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sn.concat_vec_envs(sn.pettingzoo_env_to_vec_env(edited()), 1),
        lambda: sn.make_vec(lambda env: env, env_kwargs={"env": edited()}),
        lambda: sn.make_vec(
            lambda held: held[0], env_kwargs={"held": [edited(), threading.Lock()]}
        ),
        lambda: copy.deepcopy(sn.make_vec(edited)),
        lambda: pickled(sn.make_vec(edited)),
        lambda: sn.pettingzoo_env_to_vec_env(copy.deepcopy(wrapped())),
        lambda: sn.pettingzoo_env_to_vec_env(pickled(wrapped())),
        lambda: sn.pettingzoo_env_to_vec_env(copy.copy(wrapped())),
    ],
)
def test_every_way_of_copying_keeps_an_edit(make):
    assert_same(results(make()), results(sn.make_vec(edited)))


def test_clones_keep_an_edit_and_stay_batched(backend):
    with sn.make_vec(edited(), 3, **backend) as envs:
        assert envs.stepping.path == "batched"
        assert_same(results(envs), results(sn.make_vec(edited, 3, direct=False)))


def test_clones_that_get_no_seed_play_different_games():
    env = edited()
    env.reset(seed=0)
    observations, _ = sn.make_vec(env, 2, direct=False).reset(seed=[None, None])
    assert not np.array_equal(observations[0], observations[3])


class Watches(BaseParallelWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.world = env.unwrapped.world

    def sees_its_world(self):
        return self.world is self.unwrapped.world


def test_a_wrapper_keeps_its_hold_on_a_part_of_the_env():
    env = Watches(edited())
    assert sn.make_vec(env).call("sees_its_world") == (True,)
    assert sn.make_vec(lambda env: env, env_kwargs={"env": env}).call("sees_its_world") == (True,)


class Simulator:
    def __init__(self):
        self.speed, self.lock = 1, threading.Lock()


class Labelled(Short, EzPickle):
    """Like sumo-rl, each instance names its connection."""

    labels = itertools.count()

    def __init__(self):
        EzPickle.__init__(self)
        self.label, self.port, self.simulator = str(next(self.labels)), 80, Simulator()
        self.positions = np.zeros(4)
        self.first = self.positions[:2]
        self.hook = None
        self.speed = lambda: self.simulator.speed


def test_what_a_clone_has_of_its_own():
    env = Labelled()
    env.port, env.simulator.speed = 81, 2
    first, second = sn.make_vec(env, 2).get_attr("unwrapped")
    assert len({env.label, first.label, second.label}) == 3
    assert len({id(each.simulator.lock) for each in (env, first, second)}) == 3
    first.simulator.speed += 1
    first.positions += 1
    assert (first.port, first.speed(), second.speed(), first.first.tolist()) == (81, 3, 2, [1, 1])


@pytest.mark.parametrize("name", ["hook", "speed", "extra"])
def test_an_edit_that_cannot_be_copied_is_refused(name):
    env, lock = Labelled(), threading.Lock()

    def is_locked():
        return lock.locked()

    setattr(env, name, is_locked)
    with pytest.raises(sn.VecEnvError, match=f"its {name} .* pass a factory"):
        sn.make_vec(env)


def test_an_env_fetched_from_a_worker_has_its_game_or_is_refused():
    with sn.make_vec(knights_archers_zombies_v11, num_workers=1) as envs:
        envs.reset(seed=0)
        for _ in range(30):
            envs.step([5] * 4)
        (env,) = envs.get_attr("aec_env")
        for _ in range(30 * 4):
            env.step(5)
        want = [envs.step([5] * 4)[0] for _ in range(30)][-1]
        assert len(env.unwrapped.zombie_list) > 1
        assert_same([env.observe(agent) for agent in env.agents], list(want))
    with sn.make_vec(multiwalker_v10, num_workers=1) as envs:
        with pytest.raises(TypeError, match=r"its game may be in .*Fetch plain attributes"):
            envs.get_attr("unwrapped")
        assert envs.get_attr("render_mode") == (None,)
