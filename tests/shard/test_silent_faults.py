"""Mistakes and mixes of features that could spoil results without a word."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import supersuit_next as sn
from tests.toys import Toy


class Altered(Toy):
    """Passes each step's five results through `alter`."""

    def __init__(self, alter, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.alter = alter

    def step(self, actions):
        return self.alter(*super().step(actions))


def test_rewards_under_wrong_names_are_an_error_at_once():
    envs = sn.make_vec(partial(Altered, lambda o, r, *rest: (o, {"0": 1, "1": 1}, *rest), [0, 1]))
    envs.reset()
    with pytest.raises(ValueError, match="agent '0' is in the rewards"):
        envs.step([0, 0])


@pytest.mark.parametrize("option", ["pad", "agent_id"])
@pytest.mark.parametrize("wrong", [[7], [1, 2, 3, 4], [0.5, 1, 1], [1, 1, 300]])
def test_padding_and_identity_hide_no_wrong_observation(option, wrong):
    sizes = {"a": 3, "b": 5 if option == "pad" else 3}
    space = {agent: spaces.Box(0, 9, (size,), np.uint8) for agent, size in sizes.items()}

    def spoil(observations, *rest):
        return {**observations, "a": np.array(wrong)}, *rest

    envs = sn.make_vec(partial(Altered, spoil, "ab", observation_space=space), **{option: True})
    envs.reset()
    with pytest.raises(sn.VecEnvError, match=r"(?s)Copy 0.*Agent 'a': the observation"):
        envs.step([0, 0])


def test_padding_keeps_a_mask_that_the_space_does_not_declare():
    def add_masks(observations, *rest):
        masks = {"a": [0, 1], "b": [1, 0, 1]}
        return {a: {**each, "action_mask": masks[a]} for a, each in observations.items()}, *rest

    space, moves = (
        spaces.Dict(x=spaces.Discrete(2)),
        {"a": spaces.Discrete(2), "b": spaces.Discrete(3)},
    )
    envs = sn.make_vec(partial(Altered, add_masks, "ab", 5, None, space, moves), pad=True)
    envs.reset()
    envs.step([0, 0])
    assert envs.action_masks().tolist() == [[0, 1, 0], [1, 0, 1]]


def test_an_opponent_sees_its_large_observations_after_a_partial_send():
    factory = partial(Toy, "ab", observation_space=spaces.Box(1, 255, (64, 64), np.uint8))
    seen = []
    view = sn.make_teams(factory, 2).view("a", {"b": lambda rows: seen.append(rows) or [0]})
    view.reset(seed=0)
    view.send([0], [0])
    view.send([0], [1])
    assert (np.concatenate(seen) == sn.make_vec(factory, 2).reset(seed=0)[0][1::2]).all()


def test_an_evaluation_shows_wrappers_no_final_observations():
    class Watching(sn.wrappers.MultiAgentVecWrapper):
        def _after_step(self, result, change):
            seen.append((result[3].all(), "final_obs" in result[4]))
            return result

    seen, factory = [], partial(Toy, 1, 1, observation_space=spaces.Box(1, 2, (2,)))
    envs = Watching(sn.make_vec(factory, autoreset_mode="SameStep", check=True))
    sn.evaluate(envs, lambda _: [0], 1)
    assert seen == [(True, False)]


def test_a_subclasss_own_step_is_never_skipped():
    class Unpaid:
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards * 0, *rest

    class Wrapper(Unpaid, sn.wrappers.MultiAgentVecWrapper):
        pass

    class Env(Unpaid, sn.ConcatVecEnv):
        pass

    envs = sn.wrappers.RecordEpisodeStatistics(Wrapper(sn.make_vec(Toy)))
    envs.reset()
    with pytest.raises(TypeError, match="bypass Wrapper's own step"):
        envs.send([0] * 3)
    envs.step_async([0] * 3)
    assert not envs.step_wait()[1].any()
    assert not envs.step([0] * 3)[1].any()
    with pytest.raises(TypeError, match="step or reset of its own"):
        sn.concat_vec_envs(Env([Toy]), 2)


def test_a_reset_beneath_a_wrapper_is_noticed():
    envs = sn.wrappers.RecordEpisodeStatistics(sn.make_vec(Toy))
    envs.reset()
    envs.unwrapped.reset()
    with pytest.raises(sn.VecEnvError, match="outermost wrapper"):
        envs.step([0] * 3)


def test_a_hand_written_wrappers_stubs_hide_no_method():
    class Shell(ParallelEnv):
        def __init__(self, env):
            self.env, self.possible_agents = env, env.possible_agents
            self.observation_space, self.action_space = env.observation_space, env.action_space

    inner = Toy()
    inner.reset()
    with sn.pettingzoo_env_to_vec_env(Shell(inner)) as envs:
        assert envs.call("state", copies={0})[0].tolist() == inner.state().tolist()
    assert inner.closes == 1
