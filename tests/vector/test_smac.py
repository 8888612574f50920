"""Envs that keep SMAC's conventions need no glue."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.envs.own_envs import Scripted
from tests.vector.smac_envs import Battle, Epymarl, Lite, Smac

SPLIT = {"split_agents": True, "pad": True}


def compare(envs):
    """Hold each row to a plain loop over the battle."""
    random, games, endings = np.random.default_rng(0), [Battle(), Battle()], set()
    observations, _ = envs.reset(seed=0)
    for game, seed in zip(games, envs.seeds, strict=True):
        game.begin(seed)
    for _ in range(15):
        masks = envs.action_masks()
        assert masks.tolist() == np.concatenate([game.legal for game in games]).tolist()
        assert observations.tolist() == np.concatenate([x.get_obs() for x in games]).tolist()
        assert envs.state().tolist() == [game.get_state().tolist() for game in games]
        actions = (masks * random.uniform(1, 2, masks.shape)).argmax(axis=1)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        for copy, game in enumerate(games):
            rows = envs.row_copies == copy
            reward, won = game.fight(actions[rows].tolist())
            out_of_time = game.t == 3 and not won
            found = zip(rewards[rows], terminated[rows], truncated[rows], strict=True)
            assert [*found] == [(reward, won, out_of_time)] * 3
            if out_of_time:
                assert envs.action_masks(copy, final=True).tolist() == game.legal.tolist()
            if won or out_of_time:
                assert envs.final_state(copy).tolist() == [game.get_state().tolist()]
                endings.add(won)
                game.begin(envs.seeds[copy])
    assert endings == {True, False}


class ByUnit(gymnasium.Env):
    """It gives only one unit's mask at a time."""

    observation_space, action_space, state_size = Lite.observation_space, Lite.action_space, 2

    def __init__(self):
        game = Lite()
        self.reset, self.step, self.get_state = game.reset, game.step, game.get_state
        self.get_avail_agent_actions = lambda agent_id: game.legal[agent_id]


@pytest.mark.parametrize("env", [Lite, Smac, Epymarl, ByUnit])
def test_every_row_equals_a_plain_loop(env):
    with sn.make_vec(env, 2, with_state=True, autoreset_mode="SameStep", **SPLIT) as envs:
        assert envs.state_space == spaces.Box(-np.inf, np.inf, (2,), np.float32)
        compare(envs)


def test_smacs_interface_on_workers(workers):
    with sn.make_vec(Smac, 2, with_state=True, autoreset_mode="SameStep", **workers) as envs:
        compare(envs)


class Told(gymnasium.Env):
    """It has masks only in its infos."""

    observation_space, action_space = Lite.observation_space, Lite.action_space

    def __init__(self, infos):
        self.reset = Lite(infos).reset


@pytest.mark.parametrize(
    "infos",
    [
        lambda legal: {"avail_actions": legal},
        lambda legal: {"avail_actions": np.array(legal), "other": 1},
        lambda legal: [{"avail_actions": each} for each in legal],
        lambda legal: [{"avail_actions": legal}] * 3,
    ],
)
def test_masks_in_the_infos(infos):
    with sn.make_teams(partial(Told, infos), teams=str, split_agents=True) as teams:
        teams.reset(seed=0)
        (game := Battle()).begin(teams.seeds[0])
        expected = [[row[:n].tolist()] for row, n in zip(game.legal, (4, 4, 3), strict=True)]
        assert [each.tolist() for each in teams.action_masks().values()] == expected


def test_units_with_fewer_actions_may_be_a_team_of_their_own():
    with sn.make_teams(Lite, 2, teams=str, split_agents=True) as teams:
        sn.evaluate(teams, dict.fromkeys(teams.teams, sn.RandomPolicy()), 4, seed=0)


def test_the_env_itself_is_reached_and_closed():
    env = Smac()
    envs = sn.make_vec(lambda: env)
    envs.reset(seed=0)
    assert envs.call("get_state_size") == (2,)
    with pytest.raises(sn.VecEnvError, match="takes none"):
        envs.reset(options={"hard": True})
    envs.close()
    assert env.closed


def test_a_state_of_no_declared_size_is_inferred():
    class Unsized(Lite):
        state_size = None

    with sn.make_vec(Unsized, with_state=True, **SPLIT) as envs:
        assert envs.state_space == spaces.Box(-np.inf, np.inf, (2,), np.float64)


def test_a_saved_game_is_not_taken_for_the_global_state():
    class Saving(Lite):
        state_size = None

        def set_state(self, state):
            self.t, self.score = state

    with pytest.raises(sn.VecEnvError, match="needs an env with state"):
        sn.make_vec(Saving, with_state=True, **SPLIT)


def test_other_forms_of_smacs_interface_are_refused():
    class Continuous(Smac):
        def get_env_info(self):
            return super().get_env_info() | {"action_spaces": [spaces.Box(0, 1)] * 3}

    class SixResults(Smac):
        def step(self, actions):
            return (None,) * 6

    with pytest.raises(sn.VecEnvError, match="must have discrete actions"):
        sn.make_vec(Continuous)
    envs = sn.make_vec(SixResults)
    envs.reset()
    with pytest.raises(sn.VecEnvError, match="without its wrapper"):
        envs.step([1, 1, 1])


@pytest.mark.parametrize("named", [False, True])
def test_the_fallen_get_the_one_reward_if_the_team_finishes_together(named):
    flags = {"a": True, "b": False} if named else [True, False]
    make = partial(Scripted, named, terminated=lambda t: flags)
    with sn.make_vec(make, split_agents=True, finish="together") as envs:
        envs.reset()
        assert [envs.step([2, 3])[1].tolist() for _ in range(3)] == [[1, 1]] * 3


def test_masks_in_the_infos_of_named_agents():
    class Named(Scripted):
        def reset(self, **arguments):
            masks = {"a": [0, 0, 1], "b": [1, 0, 0]}
            return super().reset(**arguments)[0], {a: {"avail_actions": masks[a]} for a in masks}

    with sn.make_vec(partial(Named, True), split_agents=True) as envs:
        envs.reset()
        assert envs.action_masks().tolist() == [[0, 0, 1], [1, 0, 0]]
