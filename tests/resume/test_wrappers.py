"""Wrappers go on from a state as if they had never stopped."""

from functools import partial

import gymnasium.wrappers.vector as gym_wrappers
import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from supersuit_next.wrappers import (
    FrameStackObservation,
    MultiAgentVecWrapper,
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    RecordVideo,
    TeamsWrapper,
)
from tests.reference import MODES, assert_bytes
from tests.resume.runs import advance, assert_resumes
from tests.resume.test_vector_env import Levels, resumable
from tests.shard.test_real_envs import factory_of

STACK = partial(FrameStackObservation, stack_size=3)
ALL = (NormalizeObservation, STACK, NormalizeObservation, NormalizeReward, RecordEpisodeStatistics)
TEAMS = partial(sn.make_teams, Levels, 3, teams=lambda agent: "ba"[str(agent)[-1] == "0"])

pytestmark = pytest.mark.usefixtures("no_clock")


def wrapped(make, *wrappers):
    def make_wrapped():
        envs = make()
        for wrapper in wrappers:
            envs = wrapper(envs)
        return envs

    return make_wrapped


def freeze(envs, step):
    if step == 6:
        envs.env.update_running_mean = False


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make", [resumable(Levels), partial(TEAMS, resumable=True)])
def test_all_our_wrappers_from_any_step(make, mode):
    make = wrapped(partial(make, autoreset_mode=mode), *ALL)
    assert assert_resumes(make, range(12), 20, meddle=freeze) > 3


def test_a_real_env_on_another_backend(workers):
    make = partial(resumable, factory_of("simple_spread"), autoreset_mode="SameStep")
    assert assert_resumes(wrapped(make(), *ALL), [9], 16, wrapped(make(**workers), *ALL))


def test_an_episodes_seconds_go_on_under_another_clock(monkeypatch):
    make = wrapped(resumable(partial(Levels, 2), 1), RecordEpisodeStatistics)
    with make() as envs, make() as other:
        envs.reset(seed=0)
        monkeypatch.setattr("supersuit_next.wrappers._statistics.time.perf_counter", lambda: 5.0)
        state = envs.state_dict()
        monkeypatch.setattr("supersuit_next.wrappers._statistics.time.perf_counter", lambda: -9.0)
        other.load_state_dict(state)
        advance(other, 0)
        assert advance(other, 1)[-1]["game"]["t"][0] == 5


def test_videos_keep_their_numbers(tmp_path):
    def make(folder):
        kwargs = {"render_mode": "rgb_array", "max_cycles": 2}
        envs = resumable(factory_of("simple_spread"), 1, env_kwargs=kwargs)()
        odd = {"episode_trigger": lambda game: game % 2, "scale": 0.05, "video_format": "gif"}
        return RecordVideo(envs, tmp_path / folder, **odd)

    with make("whole") as envs, make("resumed") as other:
        envs.reset(seed=0)
        for step in range(12):
            if step == 7:
                other.load_state_dict(envs.state_dict())
            for each in (envs, other) if step >= 7 else (envs,):
                advance(each, step)
    assert [path.name[-5] for path in other.paths] == ["1", "3"]
    assert [path.parent.name for path in other.paths] == ["whole", "resumed"]
    assert other.paths[1].read_bytes() == envs.paths[1].read_bytes()


class Forgetful(MultiAgentVecWrapper):
    """It adds a count of its calls to the observations."""

    calls = 0

    def _after_reset(self, observations, infos, change):
        self.calls += change.began.any()
        return observations + self.calls

    def _after_step(self, result, change):
        self.calls += 1
        return result[0] + self.calls, *result[1:]


class Counting(Forgetful):
    def __init__(self, env):
        super().__init__(env)
        self._state = self._settings = self._wrapper = "names that are the user's to take"

    def get_state(self):
        return self.calls

    def set_state(self, state):
        self.calls = state


class Total(gym_wrappers.TransformReward):
    """Gymnasium's kind of wrapper, whose `reset` forgets the total that it pays."""

    def __init__(self, env):
        super().__init__(env, self.add)

    def reset(self, **kwargs):
        self.total = 0
        return super().reset(**kwargs)

    def add(self, rewards):
        self.total = self.total + rewards
        return self.total

    def get_state(self):
        return self.total

    def set_state(self, state):
        self.total = state


@pytest.mark.parametrize(
    "make",
    [
        wrapped(resumable(Levels), Total, Counting),
        wrapped(partial(TEAMS, resumable=True), lambda envs: TeamsWrapper(envs, Counting)),
    ],
)
def test_a_users_wrapper_says_what_to_save(make):
    assert assert_resumes(make, [0, 5, 11], 16)


class Smoothed(gym_wrappers.TransformObservation):
    """It shows a moving average, which its `reset` starts again."""

    def __init__(self, env):
        super().__init__(env, self.smooth)

    def reset(self, **kwargs):
        self.average = 0
        return super().reset(**kwargs)

    def smooth(self, observations):
        self.average = (self.average + observations) / 2
        return self.average.copy()


class Scaled(RecordEpisodeStatistics):
    count = 0

    def _after_step(self, result, change):
        self.count += 1
        observations, rewards, *rest = super()._after_step(result, change)
        return observations, rewards * self.count, *rest


@pytest.mark.parametrize(
    "wrapper",
    [
        *(gym_wrappers.NormalizeObservation, gym_wrappers.NormalizeReward),
        *(gym_wrappers.RecordEpisodeStatistics, gym_wrappers.FlattenObservation),
        partial(gym_wrappers.ClipReward, min_reward=0, max_reward=2),
        partial(gym_wrappers.TransformObservation, func=lambda seen: np.tanh(seen)),
        partial(gym_wrappers.TransformReward, func=partial(np.clip, a_min=0, a_max=2)),
        *(Smoothed, Forgetful, Scaled),
    ],
)
def test_a_wrapper_with_plain_attributes_needs_no_get_state(wrapper, monkeypatch):
    monkeypatch.setattr("time.perf_counter", lambda: 0.0)
    assert assert_resumes(wrapped(resumable(Levels), wrapper, NormalizeReward), [0, 5, 11], 16)


def test_nor_does_it_for_teams():
    make = wrapped(partial(TEAMS, resumable=True), lambda envs: TeamsWrapper(envs, Forgetful))
    assert assert_resumes(make, [5], 12)


class Listing(gym_wrappers.TransformReward):
    def __init__(self, env):
        super().__init__(env, abs)
        self.history = []


def noisy(envs):
    generator = np.random.default_rng(0)
    return gym_wrappers.TransformReward(envs, lambda rewards: rewards + generator.random())


@pytest.mark.parametrize(("wrapper", "name"), [(Listing, "'history', a list"), (noisy, "'func'")])
def test_any_other_is_refused(wrapper, name):
    with NormalizeReward(wrapper(resumable(Levels)())) as envs:
        envs.reset(seed=0)
        with pytest.raises(TypeError, match=f"Cannot save the wrapper .*{name}.*get_state"):
            envs.state_dict()


def test_a_wrapper_may_gain_get_state_but_not_lose_it():
    plain = type("Counting", (Forgetful,), {})
    make, make_again = (wrapped(resumable(Levels), kind) for kind in (plain, Counting))
    assert assert_resumes(make, [5], 12, make_again)
    with pytest.raises(ValueError, match=r"get_state\(\) of the wrapper.*Give it both again"):
        assert_resumes(make_again, [5], 12, make)


@pytest.mark.parametrize("name", ["action_space", "single_action_space"])
@pytest.mark.parametrize(
    "make",
    [
        resumable(Levels),
        wrapped(partial(TEAMS, resumable=True), NormalizeReward),
        wrapped(
            resumable(partial(Levels, action_space=spaces.Box(0, 1, (2,)))),
            *(gym_wrappers.ClipAction, NormalizeReward),
        ),
    ],
)
def test_an_action_space_goes_on_to_the_same_samples(make, name):
    with make() as envs, make() as other:
        envs.reset(seed=0)
        for each in (envs, other):
            getattr(each, name).seed(0)
        getattr(envs, name).sample()
        other.load_state_dict(envs.state_dict())
        assert_bytes(*([getattr(x, name).sample() for _ in range(9)] for x in (envs, other)))


def test_a_wrapper_that_steps_in_its_reset_cannot_load():
    class Noop(Counting):
        def reset(self, **kwargs):
            super().reset(**kwargs)
            return self.step(np.zeros(self.num_envs, int))[::4]

    with Noop(resumable(Levels)()) as envs:
        envs.reset(seed=0)
        with pytest.raises(TypeError, match="steps the env inside its reset"):
            envs.load_state_dict(envs.state_dict())


@pytest.mark.parametrize(
    ("saved", "here", "message"),
    [
        ([STACK], [], r"the wrappers \['FrameStackObservation'\], but here there is None"),
        ([], [STACK], "the wrappers None"),
        ([STACK, NormalizeReward], [NormalizeReward, STACK], "the wrappers"),
        ([STACK], [partial(STACK, stack_size=2)], "stack_size in wrapper 1, FrameStack.* 3"),
        ([STACK], [partial(STACK, padding_type="zero")], "the padding"),
        ([NormalizeReward], [partial(NormalizeReward, gamma=0.5)], "gamma"),
        ([NormalizeObservation], [partial(NormalizeObservation, clip=5)], "clip"),
        ([RecordEpisodeStatistics], [partial(RecordEpisodeStatistics, game_key=None)], "game_key"),
    ],
)
@pytest.mark.parametrize("make", [resumable(Levels), partial(TEAMS, resumable=True)])
def test_another_stack_is_refused_and_nothing_changes(make, saved, here, message):
    source, envs, twin = (wrapped(make, *each)() for each in (saved, here, here))
    source.reset(seed=0), envs.reset(seed=1), twin.reset(seed=1)
    with pytest.raises(ValueError, match=message):
        envs.load_state_dict(source.state_dict())
    assert_bytes(advance(envs, 0), advance(twin, 0))


def test_a_wrapper_that_has_missed_a_step_does_not_save():
    with STACK(resumable(Levels)()) as envs:
        envs.reset(seed=0)
        advance(envs.unwrapped, 0)
        with pytest.raises(RuntimeError, match="Cannot save the state, because FrameStack"):
            envs.state_dict()
