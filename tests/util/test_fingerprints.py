"""A clone of an EzPickle env says what it has lost, and is quiet if that is nothing."""

import copy
import pickle
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path

import ale_py
import gymnasium
import pytest
from magent2.environments import battle_v4, tiger_deer_v4
from mpe2 import simple_spread_v4
from mpe2.all_modules import mpe_environments
from pettingzoo.atari import pong_v3
from pettingzoo.butterfly import cooperative_pong_v6, knights_archers_zombies_v11, pistonball_v6
from pettingzoo.classic import rps_v2
from pettingzoo.sisl import multiwalker_v10, pursuit_v6

import supersuit_next as sn
from supersuit_next._util import pickling
from supersuit_next._util.copying import own_copy
from supersuit_next._util.fingerprints import Fingerprinted

MODULES = [
    *mpe_environments.values(),
    *(cooperative_pong_v6, knights_archers_zombies_v11, pistonball_v6),
    *(multiwalker_v10, pursuit_v6, rps_v2, battle_v4, tiger_deer_v4, pong_v3),
]


@contextmanager
def losses():
    found = []
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        yield found
    found += [str(each.message) for each in said if "EzPickle" in str(each.message)]


def round_trip(value, **options):
    return pickling.loads(pickling.dumps(value, **options))


def play(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        if not env.agents:
            env.reset()
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_play_is_no_edit_but_is_a_game(module):
    roms = {"auto_rom_install_path": str(Path(ale_py.__file__).parent)} if module is pong_v3 else {}
    env = module.parallel_env(render_mode="rgb_array", **roms)
    with losses() as said:
        round_trip(env)
        play(env, 30)
        env.render()
        round_trip(env)
    assert not said
    with losses() as said:
        round_trip(env, is_reply=True)
    assert len(said) == 1 and "its game" in said[0] and "use call" in said[0]


def test_a_registered_gymnasium_env_is_no_edit():
    env = gymnasium.make("LunarLander-v3")
    env.reset(seed=0)
    env.step(env.action_space.sample())
    with losses() as said:
        round_trip(env)
    assert not said


@pytest.mark.parametrize(
    ("module", "path", "value"),
    [
        (simple_spread_v4, "max_cycles", "3"),
        (simple_spread_v4, "world.agents[0].size", "1"),
        (simple_spread_v4, "scenario.reward", "lambda agent, world: 0"),
        (simple_spread_v4, "observe", "lambda agent: 0"),
        (simple_spread_v4, "action_spaces['agent_0']", "None"),
        (pursuit_v6, "env.catch_reward", "9.0"),
        (multiwalker_v10, "env.max_cycles", "3"),
        (pistonball_v6, "max_cycles", "3"),
        (knights_archers_zombies_v11, "max_cycles", "3"),
        (battle_v4, "max_cycles", "3"),
    ],
)
def test_many_clones_name_a_lost_edit_once(module, path, value):
    env = module.parallel_env()
    play(env, 2)
    exec(f"env.unwrapped.{path} = {value}")
    with losses() as said:
        sn.make_vec(env, 3).close()
    assert len(said) == 1
    assert f"differs in {path}" in said[0] and "factory" in said[0]


@pytest.mark.parametrize(
    "carry",
    [
        lambda env: round_trip(lambda: env)(),
        lambda env: round_trip(Fingerprinted(env)),
        lambda env: own_copy(env),
        lambda env: own_copy({"env": env, "lock": threading.Lock()})["env"],
        lambda env: copy.deepcopy(Fingerprinted(env)),
        lambda env: pickle.loads(pickle.dumps(Fingerprinted(env))),
    ],
)
def test_every_route_warns_and_builds_one_unchanged_clone(carry, monkeypatch):
    env, built = simple_spread_v4.parallel_env(), []
    with losses() as said:
        carry(env)
    assert not said
    env.unwrapped.max_cycles = 3
    build = simple_spread_v4.raw_env.__init__
    monkeypatch.setattr(
        simple_spread_v4.raw_env, "__init__", lambda *a, **k: built.append(build(*a, **k))
    )
    with losses() as said:
        clone = carry(env)
    assert len(said) == 1 and "differs in max_cycles." in said[0]
    assert (type(clone), clone.unwrapped.max_cycles, len(built)) == (type(env), 25, 1)


def test_a_loss_that_is_made_an_error_leaves_the_workers_usable():
    with sn.make_vec(simple_spread_v4, 2, num_workers=2) as envs:
        envs.reset(seed=0)
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            with pytest.raises(sn.VecEnvError, match="its game and edits are lost"):
                envs.get_attr("unwrapped")
        assert envs.get_attr("max_cycles") == (25, 25)
        assert envs.step(envs.action_space.sample())[4]["agent_mask"].all()
