"""Envs in RLlib's style, in which only the agents just observed act, and `envs.acted`."""

from functools import partial
from itertools import cycle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import MODES, assert_bytes
from tests.toys import Toy

SEEN = spaces.Box(0, 100, (1,), np.float32)


class Named(gymnasium.Env):
    """Step t observes `ready[t]`, who see t + 1, and pays `pay[t]`. The last step ends the game."""

    possible_agents = ("x", "o")
    observation_spaces = dict.fromkeys(possible_agents, SEEN)
    action_spaces = dict.fromkeys(possible_agents, spaces.Discrete(3))

    def __init__(self, ready, pay, truncates=False):
        self.ready, self.pay, self.truncates = ready, pay, truncates

    def observe(self):
        return {agent: np.float32([self.t + 1]) for agent in self.ready[self.t]}

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, actions):
        assert set(actions) == set(self.ready[self.t])
        self.t += 1
        over = self.t == len(self.ready) - 1
        flags = ({"__all__": over and self.truncates == each} for each in (False, True))
        return self.observe(), dict(self.pay[self.t]), *flags, {"t": self.t}


# "o" sits out two steps, and then one more, during which the game ends.
waits = partial(
    Named,
    ["xo", "x", "x", "xo", "x", "xo"],
    [{}, {"x": 1, "o": 1}, {"o": 2}, {"x": 1, "o": 4}, {"o": 8}, {"x": 1, "o": 16}],
)


def of_o(envs, steps=5):
    envs.reset(seed=0)
    for _ in range(steps):
        observations, rewards, terminated, _, infos = envs.step([0] * envs.num_envs)
        flags = infos["agent_mask"], envs.acted, envs.episode_starts, terminated
        yield observations[1].ravel().tolist(), rewards[1], *(int(each[1]) for each in flags)


def test_a_waiting_agent_keeps_one_episode_and_all_its_rewards(backend):
    with sn.make_vec(waits, 2, split_agents=True, **backend) as envs:
        assert [*of_o(envs)] == [
            ([0], 1, 0, 1, 0, 0),
            ([0], 2, 0, 0, 0, 0),
            ([4], 4, 1, 0, 0, 0),
            ([0], 8, 0, 1, 0, 0),
            ([6], 16, 0, 0, 0, 1),
        ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("finish", ["alone", "together"])
def test_wrappers_follow_its_own_steps(mode, finish):
    envs = sn.make_vec(waits, 2, split_agents=True, autoreset_mode=mode, finish=finish)
    statistics = sn.wrappers.RecordEpisodeStatistics(envs)
    scaled = sn.wrappers.NormalizeReward(statistics, gamma=0.5)
    stacks = [step[0] for step in of_o(sn.wrappers.FrameStackObservation(scaled, 3))]
    assert stacks[:4] == [[0, 0, 0], [0, 0, 0], [1, 1, 4], [0, 0, 0]]
    assert stacks[4] == ([1, 1, 1] if mode == "SameStep" else [1, 4, 6])
    assert (list(statistics.return_queue), list(statistics.length_queue)) == (
        [3, 31] * 2,
        [5, 2] * 2,
    )
    returns = [1, 0.5, 1.25, 0.625, 1.3125, 7, 3.5 + 24]  # x's five, and o's two
    assert scaled.return_rms.mean == pytest.approx(np.mean(returns), rel=1e-4)


def test_a_game_goes_on_while_everyone_waits_and_resumes_there():
    def make():
        factory = partial(Named, ["xo", "", "x", "xo"], [{}, {}, {"o": 2}, {"o": 3}])
        envs = sn.make_vec(factory, split_agents=True, resumable=True, pad=True, agent_id=True)
        return sn.wrappers.FrameStackObservation(sn.wrappers.RecordEpisodeStatistics(envs), 2)

    first, second = make(), make()
    [*of_o(first, 1)]
    assert not first.game_ended.any()
    assert not second.load_state_dict(first.state_dict())[0].any()
    for _ in range(2):
        assert_bytes((result := second.step([0, 0]))[:4], first.step([0, 0])[:4])
    assert result[4]["episode"]["r"].tolist() == [0, 5]


def test_a_waiting_agent_that_is_truncated_needs_a_last_observation():
    factory = partial(Named, ["xo", "x", "x"], [{}] * 3, truncates=True)
    with pytest.raises(sn.VecEnvError, match=r"agent 'o'.*last one for each that is truncated"):
        [*of_o(sn.make_vec(factory, split_agents=True), 2)]


alternates = partial(
    Named, ["x", "o", "x", "o", "xo"], [{}, {"o": 2}, {"x": 1}, {"x": 4}, {"x": -1, "o": 1}]
)


def zeros(observations):
    return np.zeros(len(observations), int)


@pytest.mark.parametrize("truncates", [False, True])
def test_turns_in_rllibs_style(truncates):
    games = sn.make_turn_based(alternates(truncates), 2, split_agents=True, resumable=True)
    expected = {"x": [(3, 1), (5, 3)], "o": [(4, 2), (5, 1)]}
    for seat, steps in expected.items():
        view = games.view(seat, zeros)
        view.reset(seed=0)
        first = view.step([0, 0])
        view.load_state_dict(view.state_dict())
        last = view.step([0, 0])
        assert [(step[0][1, 0], step[1][1]) for step in (first, last)] == steps
        assert (last[2][1], last[3][1], last[4]["t"][1]) == (not truncates, truncates, 4)
    assert games.get_attr("t") == (4, 4)


def test_turns_that_do_not_replay_resume_from_the_envs_own_state():
    class Unseeded(Named):
        orders = cycle([["x", "o", "x", "xo"], ["o", "x", "o", "xo"]])

        def reset(self, **kwargs):
            self.ready = next(self.orders)
            return super().reset(**kwargs)

        def get_state(self):
            return self.t, self.ready

        def set_state(self, state):
            self.t, self.ready = state

    factory = partial(Unseeded, None, [{}, {"x": 1}, {"x": 2, "o": 4}, {"o": 8}])
    first, second = (sn.make_turn_based(factory, split_agents=True, resumable=True) for _ in "12")
    first.reset(seed=0)
    first.step([0])
    second.load_state_dict(first.state_dict())
    for _ in range(2):
        assert_bytes((result := second.step([0]))[:4], first.step([0])[:4])
    assert result[1].tolist() == [[0, 8]] and result[2].all()


def test_a_player_who_is_paid_before_its_first_turn_gets_it(backend):
    folds = partial(Named, ["x", ""], [{}, {"x": -1, "o": 1}])
    with sn.make_turn_based(folds, 2, split_agents=True, **backend) as games:
        games.reset(seed=0)
        _, rewards, terminated, *_ = games.step([0, 0])
    assert rewards.tolist() == [[-1, 1]] * 2 and terminated.all()


@pytest.mark.parametrize(
    ("game", "options", "words"),
    [
        (waits, {"split_agents": True}, r"one agent to move.*make_vec\(env, split_agents=True\)"),
        (partial(Named, "xoo", [{}] * 3, True), {"split_agents": True}, "'x' was truncated"),
    ],
)
def test_turns_that_cannot_be_played(game, options, words):
    with pytest.raises(sn.VecEnvError, match=words):
        games = sn.make_turn_based(game, **options)
        games.reset(seed=0)
        for _ in range(2):
            games.step([0])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_acted_is_the_mask_from_before_the_step(mode):
    factory = partial(Toy, 4, (3, 6), "random")
    teams = sn.make_teams(
        factory, 3, teams=lambda agent: "ab"[agent < "agent_2"], autoreset_mode=mode
    )
    view = sn.wrappers.RecordEpisodeStatistics(teams.view("a", sn.RandomPolicy()))
    assert not view.acted.any()
    before, idle = view.reset(seed=0)[1]["agent_mask"], 0
    assert not view.acted.any()
    for _ in range(20):
        after = view.step(view.action_space.sample())[4]["agent_mask"]
        assert view.acted.tolist() == before.tolist() == teams.acted["a"].tolist()
        before, idle = after, idle + (~before).sum()
    assert idle > 10


def test_after_recv_only_the_returned_rows_acted():
    envs = sn.make_vec(partial(Toy, 2), 2)
    envs.reset(seed=0)
    envs.send([0, 0], [2, 3])
    envs.recv()
    assert envs.acted.tolist() == [False, False, True, True]


def test_a_step_that_was_lost_is_no_transition():
    class Crashes(Toy):
        def step(self, actions):
            assert actions["agent_0"] != 3
            return super().step(actions)

    envs = sn.make_vec(partial(Crashes, 2), 2, on_failure="restart")
    envs.reset(seed=0)
    assert envs.step([3, 0, 0, 0])[3].tolist() == [True, True, False, False]
    assert envs.acted.tolist() == [False, False, True, True]
