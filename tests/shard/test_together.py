"""`finish="together"` and `team_reward`, held to `black_death_v3` and to sums by hand."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_tag_v4
from pettingzoo import AECEnv

import supersuit_next as sn
from tests.reference import MODES, assert_bytes, info_of
from tests.shard.batched_toys import Stacked
from tests.toys import Toy, step_info
from tests.variants import Lingering, Vanishing

LIVES = {"length": (4, 8), "lives": "random"}


class PaysEveryone(Toy):
    """Those who are out of the game get 10 a step."""

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(self.possible_agents, 10.0) | rewards, *rest


class Remembered(PaysEveryone):
    def get_state(self):
        return {key: vars(self)[key] for key in ("t", "score", "limit", "spans", "agents")} | {
            "generator": self.np_random.bit_generator.state
        }

    def set_state(self, state):
        self.np_random.bit_generator.state = state.pop("generator")
        vars(self).update(state)


def play(envs, steps, seed=0):
    """Each step's results, with the actions of a seeded random policy."""
    envs.action_space.seed(seed)
    envs.reset(seed=seed)
    for _ in range(steps):
        if envs.autoreset_mode.value == "Disabled" and envs.game_ended.any():
            envs.reset(options={"reset_mask": envs.game_ended[envs.row_copies]})
        yield envs.step(envs.action_space.sample())


def assert_as_black_death(envs, factory):
    mode, flags, fallen = envs.autoreset_mode, np.zeros(2, int), 0
    wrapped = sn.make_vec(lambda: sn.black_death_v3(factory()), 3, autoreset_mode=mode)
    for ours, theirs in zip(play(envs, 40), play(wrapped, 40), strict=True):
        assert_bytes(ours[:4], theirs[:4])
        alive = ours[4].pop("alive")
        assert ours[4].pop("_alive").all()
        for row in range(envs.num_envs):
            np.testing.assert_equal(info_of(ours[4], row), info_of(theirs[4], row))
        flags += ours[2].sum(), ours[3].sum()
        fallen += (ours[4]["agent_mask"] > alive).sum()
    assert flags.all() and fallen > 20


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [Toy, Vanishing, PaysEveryone])
def test_rows_equal_those_of_black_death(kind, mode):
    factory = partial(kind, 4, info=step_info, **LIVES)
    assert_as_black_death(sn.make_vec(factory, 3, finish="together", autoreset_mode=mode), factory)


def test_on_workers(workers):
    factory = partial(PaysEveryone, 4, info=step_info, **LIVES)
    with sn.make_vec(factory, 3, finish="together", autoreset_mode="SameStep", **workers) as envs:
        assert_as_black_death(envs, factory)


@pytest.mark.parametrize("mode", MODES)
def test_a_batched_env_finishes_together(mode):
    factory = partial(Toy, 4, **LIVES)
    envs = sn.make_vec(partial(Stacked, make=factory), 3, finish="together", autoreset_mode=mode)
    assert_as_black_death(envs, factory)


def test_alive_is_the_mask_that_finishing_alone_gives():
    factory = partial(Toy, 4, **LIVES)
    together, alone = sn.make_vec(factory, 3, finish="together"), sn.make_vec(factory, 3)
    for ours, theirs in zip(play(together, 30), play(alone, 30), strict=True):
        assert ours[4]["alive"].tolist() == theirs[4]["agent_mask"].tolist()
        assert not together.episode_starts[~together.game_began.repeat(4)].any()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("rule", "teams"),
    [(True, [[0, 1, 2, 3]]), ({"x": ["a", "d"], "y": ["b", "c"]}, [[0, 3], [1, 2]])],
)
def test_each_member_gets_the_mean_of_those_who_were_paid(rule, teams, batched):
    factory = partial(Toy, "abcd", **LIVES)  # it pays each agent in the game at least 1
    source = partial(Stacked, make=factory) if batched else factory
    shared, own = sn.make_vec(source, 3, team_reward=rule), sn.make_vec(factory, 3)
    partly_paid = 0
    for ours, theirs in zip(play(shared, 30), play(own, 30), strict=True):
        for got, paid in zip(ours[1].reshape(3, 4), theirs[1].reshape(3, 4), strict=True):
            for team in teams:
                given = [reward for reward in paid[team].tolist() if reward]
                assert got[team] == pytest.approx([np.mean(given or 0)] * len(team))
                partly_paid += 0 < len(given) < len(team)
    assert partly_paid > 20


def test_a_living_agent_that_the_rewards_leave_out_does_not_lower_the_mean():
    class PaysOne(Toy):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, {"a": 6.0} | ({"b": 0.0} if self.t == 2 else {}), *rest

    envs = sn.make_vec(partial(PaysOne, "abc"), team_reward=True)
    assert [result[1].tolist() for result in play(envs, 3)] == [[6] * 3, [3] * 3, [6] * 3]


def test_under_black_death_a_deed_is_worth_the_same_however_many_are_left():
    class OneDeed(Toy):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, dict.fromkeys(rewards, 0.0) | {"a": 6.0}, *rest

    def first_rewards(factory):
        return [result[1][0] for result in play(sn.make_vec(factory, team_reward=True), 3)]

    factory = partial(OneDeed, "abc", 5, {"b": (0, 1), "c": (0, 2)})
    assert first_rewards(factory) == [2, 3, 6]
    assert first_rewards(lambda: sn.black_death_v3(factory())) == [2, 2, 2]


def test_the_teams_of_make_teams_share_apart_and_a_family_stays_batched():
    shared = sn.make_teams(simple_tag_v4, 4, team_reward=True, env_kwargs={"num_good": 2})
    own = sn.make_teams(simple_tag_v4, 4, env_kwargs={"num_good": 2})
    unequal = 0
    for ours, theirs in zip(play(shared, 30), play(own, 30), strict=True):
        for team, rewards in theirs[1].items():
            by_copy = rewards.reshape(4, -1)
            expected = by_copy.mean(axis=1).repeat(by_copy.shape[1])
            np.testing.assert_allclose(ours[1][team], expected, rtol=1e-6)
            unequal += (rewards != expected).sum()
    assert unequal and shared.stepping.path == own.stepping.path


def test_a_game_resumes_with_the_flags_of_those_who_fell():
    def make():
        factory = partial(Remembered, "abc", 5, {"b": (0, 1)})
        return sn.make_vec(factory, 2, team_reward=True, resumable=True)

    first, second = make(), make()
    [*play(first, 2)]
    _, infos = second.load_state_dict(state := first.state_dict())
    assert infos["alive"].tolist() == [True, False, True] * 2
    for _ in range(3):
        assert_bytes(result := second.step([1] * 6), first.step([1] * 6))
    assert (result[2].tolist(), result[3].tolist()) == ([0, 1, 0] * 2, [1, 0, 1] * 2)
    with pytest.raises(sn.VecEnvError, match="finish"):
        sn.make_vec(partial(Remembered, "abc"), 2, resumable=True).load_state_dict(state)


class BatchPaysEveryone(Stacked):
    def step(self, copies, actions):
        result = super().step(copies, actions)
        return result._replace(rewards=np.ones_like(result.rewards))


FALLS = ("ab", 4, {"b": (0, 1)})


@pytest.mark.parametrize(
    "source",
    [
        partial(PaysEveryone, *FALLS),
        partial(BatchPaysEveryone, make=partial(Toy, *FALLS)),
        lambda: sn.frame_skip_v0(PaysEveryone("ab", 8, {"b": (0, 1)}), 2),
    ],
    ids=["parallel", "batched", "frame_skip"],
)
def test_a_reward_for_an_agent_that_is_out_is_refused_and_the_cure_pays_it(source):
    with pytest.raises(sn.VecEnvError, match=r"""agent 'b'.*finish="together\""""):
        [*play(sn.make_vec(source), 2)]
    assert all(result[1][1] > 0 for result in play(sn.make_vec(source, finish="together"), 4))
    dropped = [result[1][1] for result in play(sn.make_vec(source, finish="alone"), 4)]
    assert dropped[0] > 0 and dropped[1:] == [0, 0, 0]


class Knockout(AECEnv):
    """Player a is out after its first move. Then b's move ends the game, and pays 4, 2 and 1."""

    metadata, possible_agents = {}, list("abc")
    observation_space, action_space = Toy("abc").observation_space, Toy("abc").action_space

    def observe(self, agent):
        return np.zeros(2, np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection = list("abc"), "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = (
            dict.fromkeys("abc", start) for start in (0, 0, False, False, {})
        )

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        if self.agent_selection == "a":
            self.terminations["a"], self.agent_selection = True, "b"
        else:
            self.terminations, self._cumulative_rewards = {"b": True, "c": True}, {"b": 2, "c": 1}
            self.rewards = {"a": 4, "b": 2, "c": 1}
        self._deads_step_first()


def test_a_player_who_has_left_a_turn_based_game_shares_in_its_result():
    def reward_of_first_out(**options):
        view = sn.make_turn_based(Knockout, **options).view("a", sn.RandomPolicy())
        ((_, rewards, terminated, *_),) = play(view, 1)
        assert terminated[0]
        return rewards[0]

    with pytest.raises(sn.VecEnvError, match=r"agent 'a'.*finish"):
        reward_of_first_out()
    assert reward_of_first_out(finish="together") == 4
    assert reward_of_first_out(finish="alone") == 0
    assert reward_of_first_out(team_reward={"a": "us", "b": "us", "c": "them"}) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"team_reward": True, "finish": "alone"}, "Leave finish out"),
        ({"team_reward": "mean"}, "dict or function"),
        ({"team_reward": {"a": "x"}}, "team_reward= must give each"),
        ({"finish": True}, "together"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(sn.VecEnvError, match=words):
        sn.make_vec(partial(Toy, "ab"), **options)


class Respawning(Toy):
    def step(self, actions):
        result = super().step(actions)
        result[2]["b"] = self.t == 2
        return result


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("finish", ["alone", "together"])
def test_an_agent_that_respawns_at_once_gets_its_action(mode, finish):
    envs = sn.make_vec(partial(Respawning, "ab"), autoreset_mode=mode, finish=finish)
    envs.reset(seed=0)
    flags = [envs.step([1, action])[2][1] for action in (1, 2, 3)]
    assert flags == [False, finish == "alone", False]
    assert envs.get_attr("last_actions") == ({"a": 1, "b": 3},)


@pytest.mark.parametrize("finish", ["alone", "together"])
@pytest.mark.parametrize(("given", "shown"), [([0, 0, 1, 0], [0, 0, 1, 0]), ([0] * 4, [1] * 4)])
def test_an_agent_that_may_have_respawned_has_its_mask_unless_that_is_empty(finish, given, shown):
    def info(env, agent):
        return {"action_mask": np.int8(given if (agent, env.t) == ("b", 2) else [1, 1, 0, 0])}

    envs = sn.make_vec(partial(Respawning, "ab", info=info), finish=finish)
    masks = [envs.action_masks().tolist() for _ in play(envs, 3)]
    assert [each[1] for each in masks] == [[1, 1, 0, 0], shown, [1, 1, 0, 0]]
    assert masks[1][0] == [1, 1, 0, 0]


def test_an_env_with_tuple_spaces_gets_padding_for_an_agent_that_has_finished():
    class Pair(gymnasium.Env):
        observation_space = action_space = spaces.Tuple([spaces.Discrete(4)] * 2)

        def reset(self, *, seed=None, options=None):
            return (0, 0), {}

        def step(self, actions):
            return actions, [0, 0], [False, True], False, {"b": actions[1]}

    envs = sn.make_vec(Pair, split_agents=True)
    envs.reset(seed=0)
    assert [envs.step([1, 3])[4]["b"][0] for _ in range(3)] == [3, 0, 0]


def test_final_infos_are_the_envs_own():
    envs = sn.make_vec(partial(Toy, "ab", info=lambda env, _: {"t": env.t}), finish="together")
    assert sn.evaluate(envs, sn.RandomPolicy(), 1).final_infos == [{"a": {"t": 5}, "b": {"t": 5}}]


def test_an_agent_that_stays_flagged_gets_padding_after_one_step():
    seen = []

    class Watched(Lingering):
        def step(self, actions):
            seen.append(actions["b"])
            return super().step(actions)

    envs = sn.make_vec(partial(Watched, *FALLS))
    envs.reset(seed=0)
    for _ in range(4):
        envs.step([1, 3])
    assert seen[0] == 3 and seen[2:] == [0, 0]
