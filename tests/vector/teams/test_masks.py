"""`action_masks()` gives what the env allows, in any form, with or without padding."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

import supersuit_next as sn
from tests.reference import MODES
from tests.toys import Toy
from tests.vector.teams.envs import Corridor, Masked, choice_counts
from tests.vector.teams.loop import follow

UNEQUAL = {
    "Discrete": [Discrete(2), Discrete(5), Discrete(4, start=1)],
    "MultiDiscrete": [MultiDiscrete([2, 4]), MultiDiscrete([3, 2]), MultiDiscrete([3, 3])],
    # The first one's flat mask is as long as the common space.
    "MultiBinary": [MultiBinary(2), MultiBinary(4), MultiBinary(3)],
}


def expected_masks(env, live, common):
    for agent in env.possible_agents:
        everything = [np.ones(n, bool) for n in choice_counts(env.action_space(agent))]
        legal = env.legal[agent] if agent in live else everything
        row = []
        for index, count in enumerate(choice_counts(common)):
            own = legal[index].tolist() if index < len(legal) else [True]
            row += own + [False] * (count - len(own))
        yield row


@pytest.mark.parametrize(
    ("mode", "where"), list(zip(MODES, ["observation", "info", "info"], strict=True))
)
def test_masks_follow_the_observations(backend, mode, where):
    factory = partial(Masked, [Discrete(5)] * 3, where, "flat")

    def check(loop):
        rows = []
        for game in loop.games:
            last = {a for a, row in game.rows.items() if row.truncated and mode != "SameStep"}
            rows += expected_masks(game.env, game.live | last, Discrete(5))
        assert envs.action_masks().tolist() == rows
        assert envs.action_masks([2, 0]).tolist() == rows[6:] + rows[:3]

    with sn.make_vec(factory, 3, autoreset_mode=mode, **backend) as envs:
        games = follow(envs, factory, 25, check=check)
    assert all(game.games > 2 and game.early_deaths for game in games)


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.parametrize("form", ["flat", "sample"])
@pytest.mark.parametrize("where", ["observation", "info"])
@pytest.mark.parametrize("kind", UNEQUAL)
def test_every_form_of_mask(kind, where, form, pad):
    env = Masked(UNEQUAL[kind] if pad else UNEQUAL[kind][:1] * 3, where, form)
    with sn.pettingzoo_env_to_vec_env(env, pad=pad, agent_id=True) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        live = []
        for _ in range(20):
            truncated = envs.step(envs.action_space.sample())[3]
            shown = [*env.agents, *np.array(env.possible_agents)[truncated]]
            masks = envs.action_masks()
            assert masks.dtype == np.bool_
            assert masks.tolist() == list(expected_masks(env, shown, envs.single_action_space))
            assert all(x in env.action_space(agent) for agent, x in env.last_actions.items())
            live.append(len(env.agents))
    assert {0, 2} <= set(live)  # games ended, and ran with padding rows


def test_a_gymnasium_env_with_a_method():
    with sn.make_vec(Corridor, 2, autoreset_mode="SameStep") as envs:
        envs.reset(seed=0)
        for place in (1, 0, 1):
            envs.step([0, 0])
            assert envs.action_masks().tolist() == [[i != place for i in range(3)]] * 2


@pytest.mark.parametrize("mask", [[1, 0], [1], [0, -np.inf, 0, 0], "1010", [], [[1, 0], None]])
def test_a_mask_that_does_not_fit(mask):
    with sn.make_vec(partial(Toy, info=lambda env, agent: {"action_mask": mask})) as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.VecEnvError, match=r"agent 'agent_0'.*mask for Discrete\(4\)"):
            envs.action_masks()
        envs.step([0] * 3)


def test_masks_need_discrete_actions_and_a_reset():
    with sn.make_vec(Toy) as envs, pytest.raises(RuntimeError, match="reset"):
        envs.action_masks()
    with sn.make_vec(partial(Toy, action_space=Box(0, 1))) as envs:
        envs.reset(seed=0)
        with pytest.raises(TypeError, match="Discrete, MultiDiscrete or MultiBinary"):
            envs.action_masks()
