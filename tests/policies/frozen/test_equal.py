"""Wherever a FrozenPolicy plays, it gives the actions that it gave under the training stack."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import supersuit_next as sn
from supersuit_next._vector.teams import TeamPart
from supersuit_next.wrappers import FrameStackObservation, NormalizeObservation
from tests.policies.frozen.helpers import (
    STACKS,
    Hasher,
    MaskedHasher,
    play_parallel,
    play_turns,
    trained,
    unequal,
)
from tests.reference import MODES, assert_same
from tests.toys import Toy
from tests.vector.teams.envs import Masked
from tests.vector.turn_based.games import Chaos

close = partial(assert_allclose, rtol=1e-5)  # a vector env's rewards are float32
SEEDED = {"reseed_episodes": True}
BOTH = {"pad": True, "agent_id": True}


def reloaded(frozen, tmp_path):
    frozen.save(tmp_path / "preprocessing.json")
    return sn.FrozenPolicy.load(tmp_path / "preprocessing.json", frozen.policy)


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("agent_id", [False, True])
def test_evaluate_and_a_plain_env(stack, agent_id, tmp_path):
    with trained(sn.make_vec(unequal, 3, pad=True, agent_id=agent_id, **SEEDED), stack) as envs:
        policy = Hasher(envs)
        expected, frozen = sn.evaluate(envs, policy, 7, seed=0), sn.FrozenPolicy(policy, envs)
    for options in ({"pad": True}, BOTH):
        for make in (sn.make_vec, sn.make_teams):  # teams need no padding, and so have none
            with make(unequal, 3, **options, **SEEDED) as host:
                assert_array_equal(sn.evaluate(host, frozen, 7, seed=0).returns, expected.returns)
    for each in (frozen, reloaded(frozen, tmp_path), pickle.loads(pickle.dumps(frozen))):
        close(play_parallel(unequal(), each, expected.seeds), expected.returns)


def test_workers_know_the_envs_own_spaces(backend):
    with trained(sn.make_vec(unequal, 2, **BOTH, **SEEDED, **backend), "twice") as envs:
        expected = sn.evaluate(envs, policy := Hasher(envs), 3, seed=0)
    frozen = sn.FrozenPolicy(policy, envs)
    close(play_parallel(unequal(), frozen, expected.seeds), expected.returns)


def _nested(size):
    view = spaces.Tuple([spaces.Box(0, 255, (size, 3), np.uint8), spaces.Discrete(size)])
    return spaces.Dict(view=view, level=spaces.Box(4, 7, ()), bits=spaces.MultiBinary(size))


SPACES = {
    "nested": (_nested, lambda n: spaces.Dict(a=spaces.Box(-1, 1, (n,)), b=spaces.Discrete(n))),
    "tuple": (lambda n: spaces.Tuple([spaces.Box(0, 1, (n,))]), spaces.MultiBinary),
    "grey": (lambda n: spaces.Box(0, 255, (n, 4), np.uint8), lambda n: spaces.Box(0, 1, (n,))),
    "planes": (lambda n: spaces.Box(0, 255, (1, n, 4), np.uint8), spaces.Discrete),
    "discrete": (
        lambda n: spaces.Discrete(n, start=-2),
        lambda n: spaces.MultiDiscrete([n] * n, start=[1] * n),
    ),
    "counts": (lambda n: spaces.MultiDiscrete([n] * n), spaces.Discrete),
}


@pytest.mark.parametrize("kind", SPACES)
def test_every_kind_of_space(kind, tmp_path):
    by_agent = [{7: space(2), 9: space(3)} for space in SPACES[kind]]
    factory = partial(Toy, [7, 9], 4, None, *by_agent)
    stack = STACKS["twice"][:: 2 if kind in ("discrete", "counts") else 1]
    envs = trained(sn.make_vec(factory, 2, **BOTH, **SEEDED), tuple(stack))
    expected = sn.evaluate(envs, policy := Hasher(envs), 4, seed=0)
    frozen = reloaded(sn.FrozenPolicy(policy, envs), tmp_path)
    host = sn.make_teams(factory, 2, teams=str, agent_id=True, **SEEDED)
    assert_array_equal(sn.evaluate(host, frozen, 4, seed=0).returns, expected.returns)
    close(play_parallel(factory(), frozen, expected.seeds), expected.returns)


def test_padding_of_your_own_and_a_snapshot_that_stays(tmp_path):
    normal = NormalizeObservation(sn.make_vec(Toy, 2, **SEEDED))
    own = partial(FrameStackObservation, stack_size=3, padding_type=np.float32([0.5, -2]))
    envs = trained(normal, (own,))
    expected = sn.evaluate(envs, policy := Hasher(envs), 4, seed=0)
    frozen = sn.FrozenPolicy(policy, envs)
    normal.obs_rms.mean += 1
    assert (sn.evaluate(envs, policy, 4, seed=0).returns != expected.returns).any()
    for each in (frozen, reloaded(frozen, tmp_path)):
        close(play_parallel(Toy(), each, expected.seeds), expected.returns)


def zeros(observations):
    return np.zeros(len(observations), int)


def vandal(policy):
    def spoil(observations):
        actions = policy(observations)
        observations[...] = 9
        return actions

    return spoil


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("pooled", [False, True])
def test_an_opponent_in_a_view_of_teams(mode, pooled):
    """Blue learns under the stack, and then plays red, who sees the very same games."""
    make = partial(sn.make_teams, unequal, 3, agent_id=True, autoreset_mode=mode, **SEEDED)
    learner = trained(make(autoreset_mode="SameStep").view("blue", {"red": zeros}), "twice")
    frozen = sn.FrozenPolicy(vandal(policy := Hasher(learner)), learner)
    opponent = sn.OpponentPool([frozen, frozen, copy.deepcopy(frozen)]) if pooled else frozen
    expected = sn.evaluate(learner, policy, 9, seed=0)
    red = make(agent_id=not pooled).view("red", {"blue": opponent})
    _, infos = red.reset(seed=0)
    games, totals = {}, np.zeros((3, 2))
    while not games.keys() >= set(expected.seeds.tolist()):
        seeds = infos["episode_seed"][::2].tolist()
        _, rewards, _, _, infos = red.step([0] * 6)
        totals += rewards.reshape(3, 2)
        ended = red.game_ended
        games |= {seeds[index]: totals[index].sum() for index in np.flatnonzero(ended)}
        totals[ended] = 0
        if ended.any() and red.autoreset_mode.value == "Disabled":
            _, infos = red.reset(options={"reset_mask": ended.repeat(2)})
    close([games[seed] for seed in expected.seeds.tolist()], expected.opponent_returns["red"])


def test_an_env_of_teams_under_wrappers():
    teams = FrameStackObservation(NormalizeObservation(sn.make_teams(unequal, 2, agent_id=True)), 2)
    trained(teams, "bare")
    policies = {team: Hasher(TeamPart(teams, team)) for team in teams.teams}
    expected = sn.evaluate(teams, policies, 5, seed=0).returns
    frozen = {team: sn.FrozenPolicy(each, teams, team=team) for team, each in policies.items()}
    host = sn.wrappers.RecordEpisodeStatistics(sn.make_teams(unequal, 2))
    assert_array_equal(sn.evaluate(host, frozen, 5, seed=0).returns, expected)


def test_a_policy_of_one_side_plays_the_other():
    factory = partial(Toy, ["red_0", "blue_0"], (3, 6))
    red = trained(sn.make_teams(factory, 2).view("red", {"blue": zeros}), "normalize_stack")
    blue = trained(sn.make_teams(factory, 2).view("blue", {"red": zeros}), "normalize_stack")
    blue.env.obs_rms = red.env.obs_rms
    expected = sn.evaluate(blue, policy := Hasher(red), 4, seed=0).returns
    host = sn.make_teams(factory, 2)
    found = sn.evaluate(host, {"red": zeros, "blue": sn.FrozenPolicy(policy, red)}, 4, seed=0)
    assert_array_equal(found.returns[:, 1:], expected)


@pytest.mark.parametrize("where", ["observation", "info"])
def test_masks_are_padded_too(where):
    factory = partial(Masked, [spaces.Discrete(3), spaces.Discrete(6)], where, "flat")
    envs = trained(sn.make_vec(factory, 2, **BOTH, **SEEDED), "normalize_stack")
    expected = sn.evaluate(envs, policy := MaskedHasher(envs), 6, seed=0)
    frozen, host = sn.FrozenPolicy(policy, envs), sn.make_teams(factory, 2, teams=str, **SEEDED)
    assert_array_equal(sn.evaluate(host, frozen, 6, seed=0).returns, expected.returns)
    close(play_parallel(factory(), frozen, expected.seeds), expected.returns)


def first_legal(observations, action_masks):
    return action_masks.argmax(axis=1)


@pytest.mark.parametrize("masks", ["observation", "info", "method"])
def test_turn_based_games(masks, tmp_path):
    factory = partial(Chaos, players=2, limit=14, leave=0.03, end=0.03, masks=masks, unequal=True)
    make = partial(sn.make_turn_based, factory, 3, pad=True, **SEEDED)
    learner = trained(make(agent_id=True).view("p0", first_legal), "stack_normalize")
    expected = sn.evaluate(learner, policy := MaskedHasher(learner), 9, seed=0)
    assert expected.lengths.max() > 4
    both = np.column_stack([expected.returns[:, 0], expected.opponent_returns["p1"]])
    frozen = reloaded(sn.FrozenPolicy(policy, learner), tmp_path)

    found = sn.evaluate(make(), {"p0": frozen, "p1": first_legal}, 9, seed=0)
    assert_array_equal(found.returns, both)
    for opponent in (frozen, sn.OpponentPool([frozen, frozen])):
        found = sn.evaluate(make(agent_id=True).view("p1", opponent), first_legal, 9, seed=0)
        assert_array_equal(found.returns[:, 0], both[:, 1])
    assert_array_equal(
        sn.evaluate(make().view("p0", first_legal), frozen, 9, seed=0).returns, both[:, :1]
    )
    players = {"p0": frozen, "p1": sn.FrozenPolicy(first_legal, make())}
    close(play_turns(factory(), players, found.seeds), both)


def test_act_remembers_each_agent_apart_and_no_failed_call():
    seen = []

    def record(observations, episode_start, row_agents):
        stacks = observations[:, :, 0].tolist()
        seen.append(dict(zip(row_agents, zip(stacks, episode_start, strict=True), strict=True)))
        return [9 if stack[-1] == 9 else 0 for stack in stacks]

    frozen = sn.FrozenPolicy(record, FrameStackObservation(sn.make_vec(partial(Toy, [4, 5])), 2))
    assert frozen.act({}) == {}
    assert list(frozen.act({5: [1, 0], 4: [2, 0]})) == [5, 4]
    frozen.act({4: [3, 0]}, deterministic=False)
    with pytest.raises(ValueError, match=r"agent 4\) is 9, but expected a value of Discrete\(4\)"):
        frozen.act({4: [9, 0]})
    frozen.reset(5)
    frozen.act({4: [6, 0], 5: [7, 0]})
    assert seen[:2] == [{4: ([2, 2], True), 5: ([1, 1], True)}, {4: ([2, 3], False)}]
    assert seen[3] == {4: ([3, 6], False), 5: ([7, 7], True)}


def test_its_stacks_are_resumed_in_mid_game():
    def view(stack):
        learner = trained(sn.make_teams(unequal, 2).view("blue", {"red": zeros}), stack)
        frozen = sn.FrozenPolicy(Hasher(learner), learner)
        return sn.make_teams(unequal, 2, resumable=True).view("red", {"blue": frozen})

    first, second = view("twice"), view("twice")
    first.reset(seed=0)
    for _ in range(2):
        first.step([0] * 4)
    second.load_state_dict(state := first.state_dict())
    assert_same(*([each.step([0] * 4) for _ in range(9)] for each in (first, second)))
    with pytest.raises(ValueError, match=r"steps \['stack 2', 'normalize', 'stack 3'\]"):
        view("normalize_stack").load_state_dict(state)
