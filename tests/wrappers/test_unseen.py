"""What no agent observed is not data, and a wrapper notices the steps that it did not see."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next import wrappers
from tests.toys import Toy
from tests.variants import Counting, Vanishing
from tests.wrappers.loops import play

MODES = ["NextStep", "SameStep", "Disabled"]
# Far from 0, so that padding would show in a mean.
VANISHING = partial(Vanishing, 3, (3, 8), "random", spaces.Box(100, 101, (2,)))


@pytest.mark.parametrize("mode", MODES)
def test_a_missing_last_observation_is_not_learnt_and_comes_out_as_zeros(mode):
    envs = wrappers.NormalizeObservation(sn.make_vec(VANISHING, 3, autoreset_mode=mode))
    real, vanished = [], 0
    for call in play(envs, VANISHING, 80):
        observations, infos = call.result[0], call.result[-1]
        for number, row in enumerate(call.rows):
            if call.stepped or call.began[envs.row_copies[number]]:
                real += [x for x in (row.observation, row.info.get("final_obs")) if x is not None]
            assert observations[number].any() == (row.observation is not None)
            if row.terminated:
                vanished += 1
                assert mode != "SameStep" or not infos["final_obs"][number].any()
        assert round(envs.obs_rms.count) == len(real)
    np.testing.assert_allclose(envs.obs_rms.mean, np.mean(real, axis=0), rtol=1e-5)
    assert vanished > 5


@pytest.mark.parametrize("mode", MODES)
def test_the_last_stack_of_an_agent_that_vanishes_is_padding_in_every_frame(mode):
    envs = wrappers.FrameStackObservation(sn.make_vec(VANISHING, 3, autoreset_mode=mode), 3)
    padding = sn.make_vec(partial(VANISHING.func, "ab", 3, {"b": (1, None)}, VANISHING.args[3]))
    empty = [padding.reset()[0][1]] * 3
    stacks, vanished = [[] for _ in range(envs.num_envs)], 0
    for call in play(envs, VANISHING, 80):
        for number, row in enumerate(call.rows):
            began = call.began[envs.row_copies[number]]
            if row.terminated:
                vanished += 1
                if mode == "SameStep":
                    np.testing.assert_array_equal(call.result[-1]["final_obs"][number], empty)
            if row.observation is None:
                stacks[number] = []
            elif began or not stacks[number]:
                stacks[number] = [row.observation] * 3
            elif call.stepped:
                stacks[number] = [*stacks[number][1:], row.observation]
            np.testing.assert_array_equal(call.result[0][number], stacks[number] or empty)
    assert vanished > 5


class Breaking(Counting):
    def step(self, actions):
        if self.t == 1:
            raise RuntimeError("broken")
        return super().step(actions)


@pytest.mark.filterwarnings("ignore:.*broken")
@pytest.mark.parametrize("mode", MODES)
def test_the_observation_that_a_restart_repeats_is_not_learnt(mode):
    base = sn.make_vec(Breaking, autoreset_mode=mode, on_failure="restart")
    normal = wrappers.NormalizeObservation(base)
    envs = wrappers.NormalizeReward(normal)
    envs.reset(seed=0)
    envs.step([0, 0])
    *_, truncated, infos = envs.step([0, 0])
    assert truncated.all() and infos["restarted"].all()
    times = [0, 0, 1, 1] + [0, 0] * (mode == "SameStep")
    assert round(normal.obs_rms.count) == len(times)
    assert normal.obs_rms.mean[1] == pytest.approx(np.mean(times), abs=1e-3)
    assert round(envs.return_rms.count) == 2


FIRST_COPY = {"reset_mask": np.arange(6) < 3}
BENEATH = {
    "step": lambda base: base.step([0] * 6),
    "send": lambda base: (base.send([0] * 3, [0, 1, 2]), base.recv()),
    "partial reset": lambda base: base.reset(options=FIRST_COPY),
    "reset": lambda base: base.reset(),
}


@pytest.mark.parametrize("beneath", BENEATH)
def test_a_wrapper_refuses_to_go_on_after_a_call_beneath_it(beneath):
    base = sn.make_vec(Toy, 2)
    envs = wrappers.RecordEpisodeStatistics(base)
    envs.reset(seed=0)
    BENEATH[beneath](base)
    steps = base.get_attr("steps")
    for method in (envs.step, envs.step_async, envs.send):
        with pytest.raises(sn.VecEnvError, match="has missed"):
            method([0] * 6)
    with pytest.raises(sn.VecEnvError, match="Cannot reset only some copies"):
        envs.reset(options=FIRST_COPY)
    assert base.get_attr("steps") == steps
    envs.reset()
    for _ in range(5):
        envs.step([0] * 6)
    assert list(envs.length_queue) == [5] * 6


class Twice(gym.vector.VectorWrapper):
    def step(self, actions):
        self.env.step(actions)
        return self.env.step(actions)


class StepsInReset(gym.vector.VectorWrapper):
    def reset(self, **arguments):
        self.env.reset(**arguments)
        return self.env.step([0] * 3)[::4]


@pytest.mark.parametrize("inner", [Twice, StepsInReset])
def test_a_wrapper_refuses_one_under_it_that_hides_steps(inner):
    envs = wrappers.RecordEpisodeStatistics(inner(sn.make_vec(Toy)))
    with pytest.raises(TypeError, match="Put RecordEpisodeStatistics under that wrapper"):
        envs.reset(seed=0)
        envs.step([0] * 3)
    assert not envs.episode_lengths.any()
