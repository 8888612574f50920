"""Where SuperSuit is wrong. Each test shows its fault, then holds ours to a plain loop."""

import numpy as np
import pytest
import supersuit
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo.butterfly import knights_archers_zombies_v11 as kaz
from pettingzoo.classic import rps_v2
from pettingzoo.sisl import pursuit_v6
from pettingzoo.utils.conversions import aec_to_parallel

from supersuit_next import compat
from tests.preprocess.toys import (
    AGENTS,
    GREY,
    KINDS,
    VECTOR,
    assert_equal,
    assert_in_spaces,
    column,
    play,
    toy,
)

ZEROS = dict.fromkeys(AGENTS, np.zeros(4, np.float32))


def observations(env, agent=..., **options):
    return column(play(env, seeds=[1], **options), "observation", agent)


@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_black_death_ends_on_time_with_the_true_flags(ending):
    theirs = supersuit.black_death_v3(toy("parallel", length=5, ending=ending))
    theirs.reset()
    assert not any(any(theirs.step(ZEROS)[2].values()) for _ in range(5))
    assert theirs.agents

    plain = play(toy("parallel", length=5, ending=ending))
    for kind in ("parallel", "aec"):
        record = play(compat.black_death_v3(toy(kind, length=5, ending=ending)), seeds=[1])
        for key in ("observation", "reward", "flags"):
            assert_equal(column(record, key, "red_0"), column(plain, key, "red_0")[:6])
        assert column(record, "flags", "red_1") == [(False, False)] * 5 + [(True, False)]
        assert column(record, "reward", "red_1") == [*column(plain, "reward", "red_1")[:4], 0, 0]
        assert_equal(
            column(record, "observation", "red_1"),
            [*column(plain, "observation", "red_1")[:4], ZEROS["red_1"], ZEROS["red_1"]],
        )


def test_black_death_on_kaz():
    def make():
        return kaz.parallel_env(spawn_delay=2, max_zombies=20, line_death=True)

    plain, env = make(), compat.black_death_v3(make())
    plain.reset(seed=1)
    env.reset(seed=1)
    absences = 0
    while plain.agents:
        actions = {agent: 4 * (agent != "knight_0") for agent in env.possible_agents}
        expected = plain.step({agent: actions[agent] for agent in plain.agents})
        got = env.step(actions)
        for agent in env.possible_agents:
            absences += agent not in expected[0]
            assert_equal(got[0][agent], expected[0].get(agent, np.zeros_like(got[0][agent])))
            assert got[1][agent] == expected[1].get(agent, 0)
            assert (got[2][agent], got[3][agent]) == (not plain.agents, False)
    assert absences
    assert not env.agents


def test_black_death_covers_late_absent_and_unflagged_agents():
    lives = {"red_1": [(2, 4)], "blue_0": []}
    theirs = supersuit.black_death_v3(toy("parallel", lives=lives))
    assert list(theirs.reset()[0]) == ["red_0"]

    space = Dict(x=Box(1, 2, (1,)), action_mask=MultiBinary(3))
    env = compat.black_death_v3(toy("parallel", space, Discrete(3), lives=lives, flag_deaths=False))
    record = play(env, seeds=[1])
    assert_in_spaces(env, record)
    assert len(record) == 3 * 8
    assert len(column(record, "action", "red_1")) == 2
    assert [column(record, "flags", agent)[-1] for agent in AGENTS] == [(0, 1), (1, 0), (0, 1)]
    assert all(each["action_mask"].all() for each in column(record, "observation", "blue_0"))


def test_stacks_are_independent_arrays():
    theirs, ours = (
        observations(ss.frame_stack_v1(toy("gym")), keep=lambda each: each)
        for ss in (supersuit, compat)
    )
    assert theirs[0] is theirs[1]
    assert_equal(ours, observations(supersuit.frame_stack_v1(toy("gym"))))


@pytest.mark.parametrize("name", ["frame_stack_v1", "frame_stack_v2"])
def test_grey_frames_stack_on_the_first_axis(name):
    frames = observations(toy("gym", GREY))
    frames = [frames[0] * name.endswith("2")] * 2 + frames
    expected = [np.stack(frames[time : time + 3]) for time in range(8)]
    theirs, ours = (
        observations(getattr(ss, name)(toy("gym", GREY), 3, 0)) for ss in (supersuit, compat)
    )
    assert not np.array_equal(theirs, expected)
    assert_equal(ours, expected)


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (Box(1, 2, (2,)), lambda ss, env: ss.frame_stack_v1(env)),
        (Box(1, 2, (2,)), lambda ss, env: ss.delay_observations_v0(env, 1)),
        (Discrete(3, start=5), lambda ss, env: ss.agent_indicator_v0(env)),
        (Box(0, np.float32([1, 9])), lambda ss, env: ss.agent_indicator_v0(env)),
        (Box(0, np.float32([0, 9])), lambda ss, env: ss.normalize_obs_v0(env)),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_observations_stay_in_their_space(space, wrap):
    theirs, ours = (wrap(ss, toy("parallel", space)) for ss in (supersuit, compat))
    with pytest.raises(AssertionError, match="observation"):
        assert_in_spaces(theirs, play(theirs))
    assert_in_spaces(ours, play(ours))


def test_discrete_stacks_count_from_the_start():
    space = Discrete(3, start=5)
    digits = [0] + [value - 5 for value in observations(toy("gym", space))]
    expected = [3 * digits[time] + digits[time + 1] for time in range(8)]
    assert observations(supersuit.frame_stack_v1(toy("gym", space), 2)) != expected
    assert observations(compat.frame_stack_v1(toy("gym", space), 2)) == expected


@pytest.mark.parametrize("flag_deaths", [True, False])
def test_an_agent_that_returns_starts_afresh(flag_deaths):
    def make():
        return toy("parallel", lives={"red_1": [(0, 2), (4, 9)]}, flag_deaths=flag_deaths)

    frames = observations(make(), "red_1")
    assert observations(supersuit.frame_stack_v1(make(), 2), "red_1")[3][:4].any()
    stacks = observations(compat.frame_stack_v1(make(), 2), "red_1")
    assert_equal(stacks[2], np.concatenate(frames[1:3]))
    assert_equal(stacks[3], np.concatenate([ZEROS["red_1"], frames[3]]))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ss, env: ss.frame_stack_v1(env),
        lambda ss, env: ss.max_observation_v0(env, 2),
        lambda ss, env: ss.delay_observations_v0(env, 1),
    ],
)
def test_aec_observations_out_of_turn_are_current(wrap):
    expected = play(wrap(supersuit, toy("parallel")))
    with pytest.raises((AssertionError, AttributeError)):
        assert_equal(play(aec_to_parallel(wrap(supersuit, toy("aec")))), expected)
    assert_equal(play(aec_to_parallel(wrap(compat, toy("aec")))), expected)


def test_delay_works_when_the_env_reuses_its_array():
    frames = observations(toy("gym"))
    theirs, ours = (
        observations(ss.delay_observations_v0(toy("gym", reuse=True), 2))
        for ss in (supersuit, compat)
    )
    assert_equal(theirs[2:], frames[2:])
    assert_equal(ours[2:], frames[:-2])


def test_padding_discrete_observations_keeps_the_value():
    spaces = [Discrete(5), Discrete(2), Discrete(3)]
    theirs, ours = (
        observations(ss.pad_observations_v0(toy("parallel", spaces))) for ss in (supersuit, compat)
    )
    assert theirs[0] == Discrete(5)
    assert ours == observations(toy("parallel", spaces))


def test_padding_does_not_hide_a_choice_outside_the_common_space():
    for ss, expected in ((supersuit, 0), (compat, 9)):
        env = ss.pad_action_space_v0(toy("parallel", VECTOR, [Discrete(n) for n in (5, 2, 3)]))
        env.reset()
        assert env.step(dict.fromkeys(AGENTS, 9))[4]["red_1"]["action"] == expected


def test_a_parallel_reward_is_changed_once():
    rewards = column(play(toy("parallel"), seeds=[1]), "reward")[3:]
    theirs, ours = (
        column(play(ss.reward_lambda_v0(toy("parallel"), lambda r: r + 1), seeds=[1]), "reward")[3:]
        for ss in (supersuit, compat)
    )
    assert theirs[0] == rewards[0] + len(AGENTS)
    assert ours == [reward + 1 for reward in rewards]


def test_a_parallel_reward_is_clipped_whole():
    def rewards(wrap):
        env = wrap(pursuit_v6.parallel_env(max_cycles=3))
        return column(play(env, seeds=[1]), "reward")

    expected = np.clip(rewards(lambda env: env), -0.01, 0.01)
    assert not np.allclose(
        rewards(lambda env: supersuit.clip_reward_v0(env, -0.01, 0.01)), expected
    )
    assert rewards(lambda env: compat.clip_reward_v0(env, -0.01, 0.01)) == list(expected)


def test_grey_from_a_float_image_is_not_wiped_out():
    space = Box(0, 1, (4, 4, 3), np.float32)
    image, theirs, ours = (
        observations(wrap(toy("gym", space)))[0]
        for wrap in (lambda env: env, supersuit.color_reduction_v0, compat.color_reduction_v0)
    )
    assert not theirs.any()
    assert_equal(ours, image @ np.float32([0.299, 0.587, 0.114]))


@pytest.mark.parametrize("channels", [2, 6])
def test_resize_takes_any_number_of_channels(channels):
    space = Box(0, 255, (12, 12, channels), np.uint8)
    with pytest.raises(Exception, match="channel"):
        supersuit.resize_v1(toy("gym", space), 5, 7)
    got = observations(compat.resize_v1(toy("gym", space), 5, 7))[0]
    for channel in range(channels):
        env = compat.observation_lambda_v0(toy("gym", space), lambda o, s, c=channel: o[..., c])
        assert_equal(got[..., channel], observations(supersuit.resize_v1(env, 5, 7))[0], within=1)


@pytest.mark.filterwarnings("ignore:.*NaN action")
@pytest.mark.parametrize("kind", KINDS)
def test_nan_random_obeys_the_mask_and_the_seed(kind):
    mask = np.int8([0, 1, 0, 1, 0])
    space = Dict(action_mask=Box(mask, mask, dtype=np.int8))

    def actions(ss, seed):
        env = ss.nan_random_v0(toy(kind, space, Discrete(5), length=40))
        return column(play(env, seeds=[seed], spoil=lambda action, rng: np.nan), "action")

    assert set(actions(supersuit, 1)) - {1, 3}
    assert set(actions(compat, 1)) == {1, 3}
    assert actions(compat, 1) == actions(compat, 1) != actions(compat, 2)


def test_nan_zeros_gives_an_action_of_the_space():
    for ss, is_valid in ((supersuit, False), (compat, True)):
        env = ss.nan_zeros_v0(toy("gym", VECTOR, Discrete(3)))
        env.reset()
        with pytest.warns(UserWarning, match="NaN action"):
            assert env.action_space.contains(env.step(np.nan)[4]["action"]) == is_valid


def test_sticky_actions_follow_the_seed_into_later_episodes():
    def actions(ss):
        env = ss.sticky_actions_v0(toy("gym", length=60), 0.5)
        return column(play(env, seeds=[1, None]), "action")

    assert not np.array_equal(actions(supersuit), actions(supersuit))
    assert_equal(actions(compat), actions(compat))


def test_sticky_actions_survive_a_reused_action_array():
    def repeats(ss):
        env, action = ss.sticky_actions_v0(toy("gym", length=30), 0.5), np.zeros(4)
        env.reset(seed=0)
        got = [env.step(np.add(action, 1, out=action))[4]["action"][0] for _ in range(30)]
        return len(got) - len(set(got))

    assert repeats(supersuit) == 0
    assert repeats(compat) > 5


def test_a_captured_default_is_not_taken_for_the_agent():
    def third_argument(ss):
        seen = set()

        def change(observation, space, factor=2):
            seen.add(factor)
            return observation

        ss.observation_lambda_v0(toy("parallel"), change).reset()
        return seen

    assert third_argument(supersuit) == set(AGENTS)
    assert third_argument(compat) == {2}


def test_a_functions_own_type_error_is_not_masked():
    def broken(action, space, agent):
        raise TypeError("my mistake")

    for ss, message in ((supersuit, "missing 1 required"), (compat, "my mistake")):
        env = ss.action_lambda_v1(toy("parallel"), broken, lambda space: space)
        env.reset()
        with pytest.raises(TypeError, match=message):
            env.step(ZEROS)


@pytest.mark.parametrize("frames", [1, 2, 4])
def test_aec_frame_skip_equals_the_parallel_one(frames):
    def run(ss, kind):
        record = play(ss.frame_skip_v0(toy(kind, Discrete(99), Discrete(99)), frames))
        # Only `red_0` acts first in a cycle, so only its turns line up with parallel steps.
        rows = [row for row in record if row["agent"] == "red_0"]
        starts = [row["agent"] for row in record if "options" in row["info"]]
        last_infos = [row["info"] for row in record if any(row["flags"])]
        totals = [sum(column(record, "reward", agent)) for agent in AGENTS]
        return rows, sorted(starts), sorted(map(str, last_infos)), totals

    theirs, ours, expected = run(supersuit, "aec"), run(compat, "aec"), run(supersuit, "parallel")
    assert ours == expected
    assert theirs[1] != expected[1]
    assert theirs[2] != expected[2]
    for ss, first in ((supersuit, "blue_0"), (compat, "red_0")):
        env = ss.frame_skip_v0(toy("aec"), frames)
        play(env, seeds=[1])
        env.reset()
        assert env.agent_selection == first


def test_frame_skip_needs_no_generator_on_the_env():
    def make(ss):
        return ss.frame_skip_v0(rps_v2.parallel_env(max_cycles=40), (1, 3))

    with pytest.raises(AttributeError, match="np_random"):
        play(make(supersuit))
    record = play(make(compat), seeds=[1, None])
    assert 2 * 40 / 3 + 4 < len(column(record, "flags", "player_0")) < 2 * 40
    assert_equal(play(make(compat), seeds=[1, None]), record)


def test_infinite_bounds_become_the_integer_limits():
    env = compat.dtype_v0(toy("gym", Box(-np.inf, np.inf, (3,))), np.int16)
    assert env.observation_space == Box(-(2**15), 2**15 - 1, (3,), np.int16)
    assert_in_spaces(env, play(env))
