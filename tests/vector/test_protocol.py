"""Every vector env, view and wrapper steps in the same ways, and survives the same interrupts."""

import gc
import inspect
import sys
import weakref
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import vector as stock
from pettingzoo.classic import tictactoe_v3

import supersuit_next as sn
from supersuit_next import wrappers
from tests.reference import MODES, assert_bytes
from tests.toys import Toy
from tests.vector.teams.envs import two_teams
from tests.vector.turn_based.games import Chaos


def first_legal(envs, copies=None):
    return envs.action_masks(copies).argmax(axis=1)


@pytest.mark.parametrize("mode", MODES[:2])
def test_a_seats_view_plays_the_same_games_through_send_and_recv(backend, mode):
    def make(**options):
        games = sn.make_turn_based(Chaos, 4, autoreset_mode=mode, **options)
        view = games.view(games.possible_agents, sn.RandomPolicy())
        return wrappers.FrameStackObservation(wrappers.RecordEpisodeStatistics(view), 2)

    def row(result, index):
        infos = result[4]
        episode = [infos["episode"][key][index] if "episode" in infos else 0 for key in "rl"]
        seen = {key: part[index] for key, part in result[0].items()}
        return seen, [each[index] for each in result[1:4]], episode, infos["agent_mask"][index]

    with make() as whole, make(**backend) as single:
        whole.reset(seed=0), single.reset(seed=0)
        steps = [whole.step(first_legal(whole)) for _ in range(60)]
        counts = [0] * 4
        single.send(first_legal(single))
        while max(counts) < 58:
            *result, rows = single.recv(2)
            for index, copy in enumerate(rows):
                assert_bytes(row(result, index), row(steps[counts[copy]], copy))
                counts[copy] += 1
            single.send(first_legal(single, rows), rows)
    assert sum(step[2].sum() for step in steps) > 8


@pytest.mark.parametrize(
    "kind",
    [wrappers.NormalizeReward, wrappers.NormalizeObservation, wrappers.RecordEpisodeStatistics],
)
def test_a_wrapper_on_teams_is_of_its_own_class(kind):
    with kind(sn.make_teams(two_teams)) as teams:
        assert type(teams) is kind
        assert list(teams.by_team) == list(teams.teams)


def test_a_users_hooks_run_for_each_team():
    class Handicap(wrappers.MultiAgentVecWrapper):
        def _after_step(self, result, change):
            observations, rewards, *rest = result
            return observations, rewards - (change.team == "red") * change.acted, *rest

    with Handicap(sn.make_teams(two_teams, 2)) as teams, sn.make_teams(two_teams, 2) as bare:
        teams.reset(seed=0)
        acting = bare.reset(seed=0)[1]["red"]["agent_mask"]
        actions = teams.action_space.sample()
        found, expected = teams.step(actions)[1], bare.step(actions)[1]
    assert acting.any()
    assert found["red"].tolist() == (expected["red"] - acting).tolist()
    assert found["blue"].tolist() == expected["blue"].tolist()


def test_step_async_goes_through_gymnasiums_wrappers():
    def make():
        return wrappers.RecordEpisodeStatistics(stock.ClipReward(sn.make_vec(Toy, 2), 0, 0.5))

    with make() as split, make() as whole:
        split.reset(seed=0), whole.reset(seed=0)
        split.step_async([1] * 6)
        assert_bytes(split.step_wait()[:4], whole.step([1] * 6)[:4])


class DoublesInStepWait:
    def step_wait(self):
        observations, rewards, *rest = super().step_wait()
        return observations, 2 * rewards, *rest


class DoublingEnv(DoublesInStepWait, sn.ConcatVecEnv):
    pass


class DoublingEnvWithStep(DoublingEnv):
    def step(self, actions):
        return super().step(actions)


class DoublingWrapper(DoublesInStepWait, wrappers.MultiAgentVecWrapper):
    pass


class DoublingWrapperWithStep(DoublingWrapper):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, 2 * rewards, *rest


@pytest.mark.parametrize(
    "kind", [DoublingEnv, DoublingEnvWithStep, DoublingWrapper, DoublingWrapperWithStep]
)
def test_a_step_does_the_work_of_a_subclasss_step_wait_once(kind):
    inner = kind([Toy] if issubclass(kind, DoublingEnv) else sn.make_vec(Toy))
    with wrappers.RecordEpisodeStatistics(inner) as envs, sn.make_vec(Toy) as bare:
        envs.reset(seed=0), bare.reset(seed=0)
        rewards = bare.step([1] * 3)[1]
        assert rewards.any() and envs.step([1] * 3)[1].tolist() == (2 * rewards).tolist()


class Noisy(wrappers.MultiAgentVecWrapper):
    def _after_reset(self, observations, infos, change):
        return observations + self.np_random.random()


def test_a_reset_seeds_np_random_before_any_hook_draws_from_it():
    with wrappers.NormalizeReward(Noisy(sn.make_vec(Toy))) as envs, sn.make_vec(Toy) as bare:
        assert_bytes(envs.reset(seed=3)[0], bare.reset(seed=3)[0] + bare.np_random.random())


@pytest.mark.parametrize("wrap", [Noisy, lambda envs: wrappers.TeamsWrapper(envs, Noisy)])
def test_np_random_of_teams_is_seeded_and_saved(wrap):
    with wrap(sn.make_teams(two_teams, resumable=True)) as envs:
        assert_bytes(envs.reset(seed=3)[0], envs.reset(seed=3)[0])
        state, expected = envs.state_dict(), envs.np_random.random()
        envs.load_state_dict(state)
        assert envs.np_random.random() == expected
        for wrapper in getattr(envs, "by_team", {"": envs}).values():
            wrapper.np_random = generator = np.random.default_rng(1)
            assert envs.unwrapped.np_random is generator


@pytest.mark.parametrize("wrap", [lambda envs: envs, wrappers.NormalizeReward])
def test_evaluate_seeds_np_random_and_uses_a_subclasss_masks(wrap):
    class OnlyLast(sn.ConcatVecEnv):
        def action_masks(self, copies=None):
            return super().action_masks(copies) & [False, False, False, True]

    with wrap(OnlyLast([Toy])) as envs:
        found = sn.evaluate(envs, sn.RandomPolicy(), 2, seed=3)
        assert envs.np_random_seed == 3
        assert_bytes(found.returns, sn.evaluate(envs, lambda _: [3] * 3, 2, seed=3).returns)


def test_teams_are_resumed_through_one_of_gymnasiums_wrappers():
    teams = wrappers.NormalizeObservation(sn.make_teams(two_teams, 2, resumable=True))
    with wrappers.NormalizeReward(VectorWrapper(teams)) as envs:
        observations, _ = envs.reset(seed=0)
        state, actions = envs.state_dict(), envs.action_space.sample()
        expected = envs.step(actions)[:4]
        assert_bytes(envs.load_state_dict(state)[0], observations)
        assert_bytes(envs.step(actions)[:4], expected)


def test_a_dropped_stack_frees_its_engine_without_the_garbage_collector():
    games = sn.make_turn_based(tictactoe_v3.env)
    envs = wrappers.NormalizeReward(games.view("player_1", sn.RandomPolicy()))
    envs.reset(seed=0), envs.step([0])
    engine = weakref.ref(games._engine)
    gc.disable()
    try:
        del games, envs
        assert engine() is None
    finally:
        gc.enable()


def interrupted(number, call):
    """Press Ctrl-C as the library enters a function for that time. Say whether it came to that."""
    countdown = iter(range(number, -sys.maxsize, -1))

    def trace(frame, event, argument):
        code = frame.f_code
        is_ours = "supersuit_next" in code.co_filename
        if is_ours and not code.co_flags & inspect.CO_GENERATOR and next(countdown) == 0:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def seat():
    games = sn.make_turn_based(tictactoe_v3.env, resumable=True)
    return games.view("player_1", sn.OpponentPool([sn.RandomPolicy()]))


def team():
    return sn.make_teams(two_teams, resumable=True).view("red", sn.RandomPolicy())


def stacked():
    return wrappers.FrameStackObservation(team(), 3)


def next_steps(envs):
    return [envs.step(first_legal(envs))[:4] for _ in range(3)]


@pytest.mark.parametrize("make", [seat, team, stacked])
@pytest.mark.parametrize("call", ["step", "load"])
def test_after_ctrl_c_it_is_as_before_or_as_after_or_refuses(make, call):
    with make() as envs:
        envs.reset(seed=1)
        other = envs.state_dict()
        envs.reset(seed=0)
        start, actions = envs.state_dict(), first_legal(envs)
        act = (
            partial(envs.step, actions) if call == "step" else partial(envs.load_state_dict, other)
        )
        before = repr(next_steps(envs))
        envs.load_state_dict(start), act()
        after, refusals = repr(next_steps(envs)), 0
        for number in range(0, 10_000, 1 if call == "step" else 7):
            envs.load_state_dict(start)
            if not interrupted(number, act):
                break
            refusals += 1
            with suppress(sn.VecEnvError):
                assert repr(next_steps(envs)) in (before, after)
                refusals -= 1
    assert before != after and refusals
