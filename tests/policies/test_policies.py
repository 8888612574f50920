"""What a policy can ask for, and what `RandomPolicy` plays."""

from collections import Counter
from functools import partial, wraps

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers.vector import TransformAction

import supersuit_next as sn
from tests.toys import Toy
from tests.vector.teams.envs import Masked, two_teams
from tests.vector.teams.loop import Loop, team_batches


def zeros(observations):
    return np.zeros(len(observations), int)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_function_gets_what_it_names(mode, pooled):
    def policy(observations, rows, row_copies, row_agents, *, episode_start, agent_mask):
        told.extend(zip(rows, row_copies, row_agents, episode_start, agent_mask, strict=True))
        return zeros(observations)

    with sn.make_teams(two_teams, 3, autoreset_mode=mode) as teams:
        view = teams.view("red", {"blue": sn.OpponentPool([policy] * 2) if pooled else policy})
        view.reset(seed=0)
        loop, rows = Loop(view, two_teams), np.arange(6)
        for _ in range(60):
            copies, told, expected = np.unique(view.row_copies[rows]), [], []
            for copy in copies:
                game = loop.games[copy]
                for place, agent in enumerate(teams.teams["blue"]):
                    live = agent in game.live
                    first = live and game.env.t == game.env.spans[agent][0]
                    expected.append((2 * copy + place, copy, agent, first, live))
            actions = zeros(rows)
            loop.step(team_batches(teams, {"red": actions, "blue": actions}), copies)
            view.send(actions, rows)
            rows = view.recv(2).rows
            assert sorted(told) == expected
    assert all(game.games > 1 and game.births for game in loop.games)


def test_a_parameter_that_is_the_users_own_is_left_alone():
    def supplying(function):
        return wraps(function)(lambda observations: function(observations, weights=1))

    with sn.make_vec(Toy) as envs:
        expected = sn.evaluate(envs, lambda obs: zeros(obs) + 1, 2, seed=0).returns
        for policy in (
            lambda obs, rows=1: zeros(obs) + rows,
            supplying(lambda obs, weights: zeros(obs) + weights),
        ):
            assert (sn.evaluate(envs, policy, 2, seed=0).returns == expected).all()
        with pytest.raises(TypeError, match=r"can ask for \['action_masks'.*not for \['masks'\]"):
            sn.evaluate(envs, lambda obs, masks: zeros(obs))


def test_a_function_gets_masks_under_send():
    def first_legal(observations, action_masks):
        assert (action_masks == observations["action_mask"])[action_masks.sum(1) < 5].all()
        restricted.append(not action_masks.all())
        return action_masks.argmax(axis=1)

    restricted, factory = [], partial(Masked, [Discrete(5)] * 2, "observation", "flat")
    with sn.make_teams(factory, 3, teams=str) as teams:
        view = teams.view("agent_0", {"agent_1": first_legal})
        view.reset(seed=0)
        rows = np.arange(3)
        for _ in range(20):
            view.send(zeros(rows), rows)
            rows = view.recv(1).rows
    assert sum(restricted) > 5


@pytest.mark.parametrize("space", [Discrete(5, start=2), MultiDiscrete([3, 4]), MultiBinary(3)])
def test_random_moves_are_legal(space):
    env = Masked([space] * 2, "info", "flat")
    with sn.make_teams(lambda: env, teams=str, autoreset_mode="SameStep") as teams:
        view = teams.view("agent_0", {"agent_1": sn.RandomPolicy()})
        view.reset(seed=0)
        played = set()
        for _ in range(150):
            legal = dict(env.legal)
            view.step(view.action_space.sample())
            if "agent_1" in env.last_actions:
                choices = np.atleast_1d(env.last_actions["agent_1"] - getattr(space, "start", 0))
                assert all(mask[at] for mask, at in zip(legal["agent_1"], choices, strict=True))
                played.add(tuple(choices))
    assert len(played) >= 5


class Tally(Toy):
    def __init__(self, **kwargs):
        super().__init__(2, 10, **kwargs)
        self.played = []

    def step(self, actions):
        self.played.append(tuple(actions.values()))
        return super().step(actions)


def random_moves(policy, seed, **kwargs):
    with sn.make_vec(Tally, 8, env_kwargs=kwargs) as envs:
        sn.evaluate(envs, policy, 96, seed=seed)
        return [pair for each in envs.get_attr("played") for pair in each]


def test_random_moves_are_even_and_independent():
    legal = {"info": lambda env, agent: {"action_mask": np.array([1, 0, 1, 1], np.int8)}}
    moves = random_moves(sn.RandomPolicy(), 0, **legal)
    assert moves == random_moves(sn.RandomPolicy(seed=0), 0, **legal)
    first = [pair[0] for pair in moves]
    others = {
        "agent": [pair[1] for pair in moves],
        "move": np.roll(first, 1),
        "game": np.roll(first, 10),
        "copy": np.roll(first, 120),
        "seed": [pair[0] for pair in random_moves(sn.RandomPolicy(seed=1), 0, **legal)],
        "run": [pair[0] for pair in random_moves(sn.RandomPolicy(), 1, **legal)],
    }
    for name, other in others.items():
        counts = np.array([*Counter(zip(first, other, strict=True)).values()])
        assert len(counts) == 9, name
        assert ((counts - 960 / 9) ** 2 / (960 / 9)).sum() < 26, name  # chi-squared, at 0.1%


def test_random_moves_in_any_space():
    space = spaces.Dict(
        box=spaces.Box(np.float32([-1, 2]), np.float32([1, 3])),
        open=spaces.Box(-np.inf, np.inf, ()),
        whole=spaces.Box(0, 3, (2,), np.uint8),
        pair=spaces.Tuple([Discrete(3, start=-1), spaces.Text(3)]),
    )
    pool = sn.OpponentPool([sn.RandomPolicy(), sn.RandomPolicy(seed=1)])
    moves = [pair[0] for pair in random_moves(pool, 0, action_space=space)]
    assert all(move in space for move in moves)
    assert np.allclose(np.mean([move["box"] for move in moves], axis=0), [0, 2.5], atol=0.06)
    assert {move["pair"][0] for move in moves} == {-1, 0, 1}
    assert len({float(move["open"]) for move in moves}) == len(moves)


def test_a_replayed_game_has_the_same_random_moves():
    with sn.make_vec(Toy, 3, reseed_episodes=True) as envs:
        result = sn.evaluate(envs, sn.RandomPolicy(), 9, seed=0)
    with sn.make_vec(Toy) as alone:
        replay = sn.evaluate(alone, sn.RandomPolicy(), 1, seed=result.seeds[7])
    assert (replay.returns[0] == result.returns[7]).all()


def test_random_moves_refuse_the_masks_of_another_space():
    envs = TransformAction(sn.make_vec(Toy), lambda a: a // 2, single_action_space=Discrete(8))
    with pytest.raises(ValueError, match=r"for Discrete\(8\), but they are 4 wide"):
        sn.evaluate(envs, sn.RandomPolicy())
