"""Partners win and lose together, and an info can say who won."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv

import supersuit_next as sn
from tests.toys import Toy

RANDOM = sn.RandomPolicy()
NAMED, COMPASS = ["red_0", "blue_0", "red_1", "blue_1"], ["north", "east", "south", "west"]
PAIRS = {"ns": ["north", "south"], "ew": ["east", "west"]}


class Table(AECEnv):
    """Each player moves once. Then the first and third get 1, and the others -1."""

    def __init__(self, players):
        self.possible_agents, self.metadata = list(players), {}

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.agents, self.moves = list(self.possible_agents), 0
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, start) for start in (0, 0, False, False)
        )
        self.infos, self.agent_selection = {agent: {} for agent in self.agents}, self.agents[0]

    def step(self, action):
        if self.terminations[self.agent_selection]:
            self._was_dead_step(action)
            return
        self.moves += 1
        if self.moves == len(self.agents):
            self.rewards = {agent: (-1) ** place for place, agent in enumerate(self.agents)}
            self.terminations = dict.fromkeys(self.agents, True)
        self.agent_selection = self.agents[self.moves % len(self.agents)]
        self._accumulate_rewards()


class Field(Toy):
    """The same result, in a parallel game."""

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        return observations, {a: (-1) ** i for i, a in enumerate(self.possible_agents)}, *rest


def turns(players, **options):
    return sn.make_turn_based(partial(Table, players), 2, **options)


def apart(players, **options):
    return sn.make_teams(partial(Field, players, 1), 2, teams=str, **options)


def outcomes(envs, **arguments):
    result = sn.evaluate(envs, RANDOM, 4, seed=0, **arguments)
    return {name: set(each.tolist()) for name, each in result.outcomes.items()}


def by_place(players, *values):
    return {player: {value} for player, value in zip(players, values, strict=True)}


@pytest.mark.parametrize("make", [turns, apart])
@pytest.mark.parametrize(
    ("players", "options", "sides"),
    [(NAMED, {}, None), (COMPASS, {}, PAIRS), (COMPASS, {"team_reward": PAIRS}, None)],
    ids=["by name", "by sides", "by team_reward"],
)
def test_partners_share_a_win(make, players, options, sides):
    envs, pool, expected = make(players, **options), sn.OpponentPool([RANDOM]), [1, -1, 1, -1]
    assert outcomes(envs, teams=sides) == (
        by_place(PAIRS, 1, -1) if sides else by_place(players, *expected)
    )
    for learner in players[:2]:
        assert outcomes(envs.view(learner, pool, sides=sides)) == by_place(players, *expected)
    assert (pool.wins, pool.draws, pool.losses) == (4, 0, 4)


@pytest.mark.parametrize("make", [turns, apart])
def test_players_whose_names_show_no_sides_play_alone(make):
    for players in (["player_0", "player_1"], ["agent_0", "agent_1"]):
        assert outcomes(make(players)) == by_place(players, 1, -1)
    for players in (COMPASS, ["player_0", "dealer", "player_1", "player_2"]):
        assert outcomes(make(players)) == by_place(players, 0, -1, 0, -1)
    assert outcomes(make(NAMED), teams=str) == by_place(NAMED, 0, -1, 0, -1)


def test_a_learner_that_changes_seats_has_each_seats_partner():
    view = turns(NAMED).view(NAMED, pool := sn.OpponentPool([RANDOM]))
    result = sn.evaluate(view, RANDOM, 8, seed=0)
    own = np.sign(result.returns[:, 0]).tolist()
    assert result.outcomes["learner"].tolist() == result.outcomes["opponent_2"].tolist() == own
    assert (-result.outcomes["opponent_1"]).tolist() == own
    assert (pool.wins, pool.draws, pool.losses) == (4, 0, 4)
    assert view.sides == {"red_0": "red", "blue_0": "blue", "red_1": "red", "blue_1": "blue"}


def test_one_batch_takes_its_teams_from_team_reward():
    envs = sn.make_vec(partial(Field, COMPASS, 1), team_reward=PAIRS)
    assert outcomes(envs) == by_place(PAIRS, 1, -1)


def test_bad_sides():
    for sides, message in (
        (["north"], "Expected sides to be a dict"),
        ({"a": ["up"]}, "sides= names 'up'"),
    ):
        with pytest.raises(sn.VecEnvError, match=message):
            turns(COMPASS).view("north", RANDOM, sides=sides)


def won_at_last(env, agent):
    """Only red knows of its win, and only at the end. Every third game is lost."""
    won = env.t == 3 and "red" in agent and len(env.resets) % 3 > 0
    return {"won": won, "step": env.t, "name": agent} | ({"prize": 5} if won else {})


def test_an_info_is_read_from_those_who_finished_last():
    lives = {"red_0": (0, 1), "blue_0": (0, 2), "blue_1": (0, 2)}
    result = sn.evaluate(sn.make_vec(partial(Toy, NAMED, 3, lives, info=won_at_last)), RANDOM, 6)
    assert result.mean_info("won") == pytest.approx((2 / 3, 0.29999, 0.90323), abs=1e-5)  # Wilson's
    assert result.mean_info("won", team="blue").mean == 0
    assert (result.mean_info("step"), result.mean_info("step", team="blue")) == ((3,) * 3, (2,) * 3)
    assert result.mean_info("prize", default=0).mean == pytest.approx(10 / 3)
    for key, message in (
        ("prize", r"Game 2 .*\['won', 'step', 'name'\].*default="),
        ("name", "a number"),
    ):
        with pytest.raises(ValueError, match=message):
            result.mean_info(key)


@pytest.mark.parametrize("options", [{}, {"team_reward": True}])
def test_one_info_for_a_whole_squad(options):
    class Squad(gymnasium.Env):
        observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

        def reset(self, *, seed=None, options=None):
            return (0, 0), {}

        def step(self, actions):
            return (0, 0), 1.0, True, False, {"battle_won": bool(actions[0])}

    envs = sn.make_vec(Squad, 2, split_agents=True, **options)
    assert sn.evaluate(envs, lambda _: [1, 0, 0, 0], 4).mean_info("battle_won").mean == 0.5
