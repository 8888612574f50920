"""TorchRL's Gymnasium wrapper collects the plain loop's values."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next._core.seeds import per_copy
from tests.reference import Game, assert_same
from tests.toys import Toy

STEPS = 30


def check_rollout(envs, factory, play_others=dict):
    """Replay a rollout's actions in a plain loop, and return its games."""
    env, mode = wrap(envs), envs.autoreset_mode.value
    env.set_seed(0)
    torch.manual_seed(0)
    rollout = env.rollout(STEPS, break_when_any_done=False)
    agents, games = envs.possible_agents, []
    by_copy = rollout.reshape(envs.num_copies, len(agents), STEPS)
    all_done = rollout["next", "done"].all(dim=0)
    for seed, data in zip(per_copy(0, envs.num_copies), by_copy, strict=True):
        games.append(game := Game(factory(), mode, mode == "Disabled", len(games)))
        game.reset(seed)
        game.reset()  # set_seed has reset the env, and so has the rollout
        for step in range(STEPS):
            now = data[:, step]
            for agent, found in zip(agents, now, strict=True):
                assert found["agent_mask"] == game.rows[agent].live
                if game.rows[agent].live:
                    check_observation(found, game.rows[agent].observation)
            actions = dict(zip(agents, now["action"].numpy(), strict=True))
            rows = game.step({**actions, **play_others()})
            for agent, found in zip(agents, now["next"], strict=True):
                row = rows[agent]
                assert found["reward"].item() == np.float32(row.reward)
                assert (found["terminated"], found["truncated"]) == (row.terminated, row.truncated)
                last = row.info.get("final_obs", row.observation)
                if last is not None:
                    check_observation(found, last)
            if all_done[step] or not game.live:
                game.reset()
    return games


def check_observation(found, expected):
    for key, value in (
        expected.items() if isinstance(expected, dict) else [("observation", expected)]
    ):
        assert_same(found[key].numpy(), value)


def wrap(envs):
    # TorchRL imports Ray, which must not happen while the tests are being collected.
    from torchrl.data import Binary, Composite
    from torchrl.envs import GymWrapper, default_info_dict_reader

    env = GymWrapper(envs, categorical_action_encoding=True)
    if envs.autoreset_mode.value == "SameStep":  # TorchRL finds the mask by itself
        return env
    rows = (envs.num_envs,)
    spec = Composite(agent_mask=Binary(shape=rows, dtype=torch.bool), shape=rows)
    return env.set_info_dict_reader(default_info_dict_reader(["agent_mask"], spec))


@pytest.mark.parametrize("num_workers", [0, 2])
def test_same_step(num_workers):
    factory = partial(Toy, 3, (3, 7), "random")
    with sn.make_vec(factory, 3, autoreset_mode="SameStep", num_workers=num_workers) as envs:
        games = check_rollout(envs, factory)
    assert all(game.games > 2 and game.early_deaths and game.births for game in games)


def test_disabled_with_dict_observations():
    space = spaces.Dict(near=spaces.Box(-1, 1, (2,)), far=spaces.Box(-1, 1, (3,)))
    factory = partial(Toy, 3, (3, 7), {"agent_0": (1, None), "agent_1": (0, 2)}, space)
    with sn.make_vec(factory, 3, autoreset_mode="Disabled", done_signal="sticky") as envs:
        games = check_rollout(envs, factory)
    assert all(game.games > 2 and game.early_deaths for game in games)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_a_view_whose_team_dies_first(mode):
    factory = partial(Toy, ["red_0", "red_1", "blue_0"], (4, 7), {"red_0": (0, 1), "red_1": (0, 3)})
    signal = "sticky" if mode == "Disabled" else "once"
    with sn.make_teams(factory, 3, autoreset_mode=mode, done_signal=signal) as teams:
        view = teams.view("red", {"blue": lambda seen: np.ones(len(seen), int)})
        games = check_rollout(view, factory, lambda: {"blue_0": 1})
    assert all(game.early_deaths > 4 for game in games)
