"""`RecordEpisodeStatistics` equals counts kept inside each env."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.butterfly import knights_archers_zombies_v11
from pettingzoo.utils import BaseParallelWrapper

import supersuit_next as sn
from supersuit_next.wrappers import RecordEpisodeStatistics
from tests.reference import MODES
from tests.toys import Toy
from tests.wrappers.loops import RAGGED, play


class Counting(BaseParallelWrapper):
    """Puts an agent's return and length in its last info, and logs each game."""

    def __init__(self, env):
        super().__init__(env)
        self.log = []

    def reset(self, seed=None, options=None):
        self.t = 0
        self.returns = dict.fromkeys(self.possible_agents, 0.0)
        self.lengths = dict.fromkeys(self.possible_agents, 0)
        return self.env.reset(seed=seed, options=options)

    def step(self, actions):
        observations, rewards, terminated, truncated, _ = self.env.step(actions)
        self.t += 1
        infos = {}
        for agent, reward in rewards.items():
            self.returns[agent] += reward
            self.lengths[agent] += agent in actions
            if terminated[agent] or truncated[agent]:
                infos[agent] = {"own": {"r": self.returns[agent], "l": self.lengths[agent]}}
        if not self.agents:
            self.log.append((*self.returns.values(), self.t))
        return observations, rewards, terminated, truncated, infos


@pytest.mark.parametrize("signal", ["once", "sticky"])
@pytest.mark.parametrize("mode", MODES)
def test_episodes_and_games_equal_the_envs_own_counts(mode, signal):
    options = {"autoreset_mode": mode, "done_signal": signal, "copy": False}
    envs = RecordEpisodeStatistics(sn.make_vec(lambda: Counting(RAGGED()), 4, **options), 1000)
    episodes, games = [], []
    for call in play(envs, RAGGED, 120, sticky=signal == "sticky"):
        for row, info in enumerate(sn.unbatch_infos(call.result[-1], envs.num_envs)):
            own = info.get("final_info", info).get("own")
            assert ("episode" in info) == (own is not None)
            assert ("game" in info) == (row % 3 == 0 and call.ended[row // 3])
            if own:
                assert info["episode"] == {**own, "t": pytest.approx(0, abs=60)}
                episodes.append((own["r"], own["l"]))
            if "game" in info:
                red_0, red_1, blue_0, length = envs.get_attr("log", row // 3)[0][-1]
                total, teams = red_0 + red_1 + blue_0, {"red": red_0 + red_1, "blue": blue_0}
                seconds = pytest.approx(0, abs=60)
                assert info["game"] == {"r": total, "l": length, "t": seconds, "teams": teams}
                games.append((total, length, *teams.values()))
    assert list(zip(envs.return_queue, envs.length_queue, strict=True)) == episodes
    queues = envs.game_return_queue, envs.game_length_queue, *envs.team_return_queues.values()
    assert list(zip(*queues, strict=True)) == games
    assert envs.episode_count == len(envs.time_queue) == len(episodes) > 100
    assert envs.game_count == len(games) > 40


def test_staggered_deaths_in_a_real_env():
    def factory():
        return Counting(knights_archers_zombies_v11.parallel_env(spawn_delay=1, max_zombies=30))

    with RecordEpisodeStatistics(sn.make_vec(factory, autoreset_mode="SameStep")) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        while not envs.game_count:
            *_, infos = envs.step(envs.action_space.sample())
            for info in sn.unbatch_infos(infos, envs.num_envs):
                assert ("episode" in info) == ("final_info" in info)
                if "episode" in info:
                    assert info["episode"].items() >= info["final_info"]["own"].items()
    assert min(envs.length_queue) < max(envs.length_queue) == envs.game_length_queue[0]


def test_rewards_that_a_wrapper_gives_to_padding_are_not_counted():
    envs = sn.make_vec(partial(Toy, 3, 5, {"agent_1": (0, 2), "agent_2": (3, None)}), 2)
    envs = RecordEpisodeStatistics(gym.wrappers.vector.TransformReward(envs, np.ones_like))
    envs.reset(seed=0)
    for _ in range(11):
        envs.step(envs.action_space.sample())
    assert list(envs.length_queue) == [2, 2, 5, 2, 5, 2] * 2
    assert list(envs.return_queue) == [2, 2, 5, 3, 5, 3] * 2  # a newborn is rewarded on arrival


def test_keys_teams_and_buffer_length():
    teams = {"one": ["agent_0"], "rest": ["agent_1", "agent_2"]}
    envs = RecordEpisodeStatistics(sn.make_vec(Toy(3, 1)), 2, "mine", game_key=None, teams=teams)
    envs.reset(seed=0)
    _, rewards, _, _, infos = envs.step([0, 0, 0])
    assert set(infos) == {
        "agent_mask",
        "_agent_mask",
        "episode_seed",
        "_episode_seed",
        "mine",
        "_mine",
    }
    assert list(envs.return_queue) == rewards[1:].tolist()
    assert list(envs.team_return_queues["rest"]) == [rewards[1:].sum()]


@pytest.mark.parametrize(("key", "cure"), [("episode", "stats_key"), ("game", "game_key")])
def test_an_envs_own_key_is_not_overwritten(key, cure):
    envs = RecordEpisodeStatistics(sn.make_vec(lambda: Toy(1, 1, info=lambda *_: {key: 1})))
    envs.reset()
    with pytest.raises(sn.VecEnvError, match=f"{key}.*another {cure}"):
        envs.step([0])
