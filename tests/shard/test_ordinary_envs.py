"""An env that bends PettingZoo's API in a common way gives the rows of one that keeps it."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec

import supersuit_next as sn
from tests.reference import assert_same
from tests.toys import Toy
from tests.vector.turn_based.games import Chaos


class Strict(Toy):
    """Agents have unequal spaces, and one dies early. The last is never paid."""

    def __init__(self):
        seen = {f"agent_{place}": spaces.Box(-1, 1, (2 + place,)) for place in range(3)}
        super().__init__(3, 6, {"agent_1": (0, 2)}, seen)

    def step(self, actions):
        observations, rewards, terminated, *rest = super().step(actions)
        self.bend(observations, rewards, terminated)
        return observations, rewards, terminated, *rest

    def bend(self, observations, rewards, terminated):
        del rewards["agent_2"]


class AlsoGymnasium(Strict, gymnasium.Env):
    pass


class SpacesNeedASeed(Strict):
    def reset(self, seed=None, options=None):
        if seed is not None:
            self.first_seed = seed
        return super().reset(seed, options)

    def action_space(self, agent):
        return spaces.Discrete(4, seed=self.first_seed)


class PaysNone(Strict):
    def bend(self, observations, rewards, terminated):
        rewards["agent_2"] = None


class PaysATotal(Strict):
    def bend(self, observations, rewards, terminated):
        rewards.update(agent_2=0, total=sum(rewards.values()))


class PaysZero(Strict):
    def bend(self, observations, rewards, terminated):
        rewards["agent_2"] = 0


class ObservesNone(PaysZero):
    def bend(self, observations, rewards, terminated):
        super().bend(observations, rewards, terminated)
        observations.update({agent: None for agent in terminated if terminated[agent]})


class ObservesNoDead(PaysZero):
    def bend(self, observations, rewards, terminated):
        super().bend(observations, rewards, terminated)
        for agent in filter(terminated.get, terminated):
            del observations[agent]


LIKE = {
    AlsoGymnasium: Strict,
    SpacesNeedASeed: Strict,
    PaysNone: Strict,
    PaysATotal: PaysZero,
    ObservesNone: ObservesNoDead,
}
WRAPPERS = {
    "bare": lambda env: env,
    "black_death": sn.black_death_v3,
    "frame_skip": partial(sn.frame_skip_v0, num_frames=1),
    "frame_stack": sn.frame_stack_v1,
    "clip_reward": partial(sn.clip_reward_v0, upper_bound=3),
    "pad_observations": sn.pad_observations_v0,
}


def old_names(make):
    one = sn.pettingzoo_env_to_vec_env_v1(sn.pad_observations_v0(make()))
    return sn.concat_vec_envs_v1(one, 2)


CONSTRUCTORS = {
    "make_vec": partial(sn.make_vec, num_copies=2, pad=True, agent_id=True),
    "make_teams": partial(sn.make_teams, teams=str),
    "old_names": old_names,
}


def play(envs):
    """Observations, rewards and flags of two games."""
    results = [envs.reset(seed=0)[0]]
    teams = isinstance(envs, sn.TeamsVecEnv)
    for _ in range(14):
        actions = {team: [1] for team in envs.teams} if teams else np.ones(envs.num_envs, int)
        results.append(envs.step(actions)[:4])
    envs.close()
    return results


@pytest.mark.parametrize("constructor", CONSTRUCTORS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", LIKE)
def test_under_every_constructor_and_wrapper(kind, wrapper, constructor):
    make, wrap = CONSTRUCTORS[constructor], WRAPPERS[wrapper]
    assert_same(play(make(lambda: wrap(kind()))), play(make(lambda: wrap(LIKE[kind]()))))


def test_on_workers(workers):
    found = play(sn.make_vec(list(LIKE), pad=True, **workers))
    assert_same(found, play(sn.make_vec(list(LIKE.values()), pad=True)))
    assert any(step[2].any() for step in found[1:]) and any(step[3].any() for step in found[1:])


@pytest.mark.parametrize("wrapper", ["bare", "frame_skip", "frame_stack", "clip_reward"])
@pytest.mark.parametrize("kind", [SpacesNeedASeed, PaysNone, PaysATotal])
def test_in_turns(kind, wrapper):
    def games(kind):
        return sn.make_turn_based(lambda: WRAPPERS[wrapper](parallel_to_aec(kind())), pad=True)

    kind = type("Paid", (kind, PaysZero), {})  # PettingZoo's adapter needs every reward
    assert_same(found := play(games(kind)), play(games(PaysZero)))
    assert any(step[1].any() for step in found[1:])


def test_the_reset_for_the_spaces_does_not_make_copies_alike():
    with sn.make_vec(SpacesNeedASeed, 2, pad=True) as envs:
        first, second = envs.reset(seed=[None, None])[0][::3]
    assert first.tolist() != second.tolist()


def test_an_env_that_has_its_spaces_is_not_reset():
    env = Strict()
    with sn.make_vec(lambda: sn.frame_stack_v1(sn.black_death_v3(env)), pad=True):
        assert env.resets == []


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("name", "instead"),
    [("agnet_2", False), ("Agent2", False), (2, False), ("2", False), ("keeper", True)],
)
def test_a_misspelt_agent_does_not_lose_its_reward_in_silence(name, instead, wrapper):
    class Misspells(Strict):
        def bend(self, observations, rewards, terminated):
            rewards[name] = rewards.pop("agent_2") if instead else 1

    with pytest.raises(ValueError, match=f"Copy 0.*agent {name!r} is in the rewards"):
        play(sn.make_vec(lambda: WRAPPERS[wrapper](Misspells()), pad=True))


def test_a_reward_wrapper_keeps_what_a_reset_pays():
    def totals(env):
        with sn.make_turn_based(env) as games:
            games.reset(seed=0)
            return sum(games.step([0])[1] for _ in range(8)).tolist()

    rules = {"blinds": 1, "end": 0, "leave": 0, "players": 4}
    assert totals(sn.clip_reward_v0(Chaos(**rules))) == totals(Chaos(**rules))


def test_a_gymnasium_env_may_end_with_none():
    class Ends(gymnasium.Wrapper):
        def step(self, action):
            return None, None, True, False, {}

    env = sn.clip_reward_v0(sn.frame_stack_v1(Ends(gymnasium.make("CartPole-v1"))))
    with sn.make_vec(lambda: sn.frame_skip_v0(env, 2), agent_id=True) as envs:
        envs.reset(seed=0)
        observations, rewards, terminated, *_ = envs.step([0])
    assert terminated[0] and not observations.any() and not rewards.any()
