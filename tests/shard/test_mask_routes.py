"""Masks stay right through our wrappers and for nested actions, or asking for them is an error."""

import itertools
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from pettingzoo.classic import tictactoe_v3
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec
from supersuit_next.vector import MarkovVectorEnv

import supersuit_next as sn
from tests.shard.masked import PLACES, SEEN, Strict, flat, in_parts

UNEQUAL = [Discrete(2), Discrete(4)]
UNEQUAL_PARTS = [MultiDiscrete([2, 2]), MultiDiscrete([3, 2])]


def bare(value, space):
    if isinstance(space, Tuple):
        return bare(value[0], space[0])
    return value["x"] if isinstance(space, Dict) else value


def drop(env):
    return sn.observation_lambda_v0(env, bare, lambda space: SEEN)


def delay(env):
    return sn.delay_observations_v0(env, 1)


def pad_both(env):
    return sn.pad_action_space_v0(sn.pad_observations_v0(env))


def on_actions(change, space):
    return partial(sn.action_lambda_v1, change_action_fn=change, change_space_fn=lambda _: space)


def play(envs):
    """`Strict` raises at an illegal action, and has only one that is legal."""
    with envs:
        sn.evaluate(envs, sn.RandomPolicy(), 2, seed=0)


# Each is a wrapper, and the action spaces of the env in it.
WRAPPERS = {
    "delay": (lambda env: sn.delay_observations_v0(env, 2), None),
    "two delays": (lambda env: delay(delay(env)), None),
    "delay, then black death": (lambda env: sn.black_death_v3(delay(env)), None),
    "delay, then pad": (lambda env: pad_both(delay(env)), UNEQUAL_PARTS),
    "drop": (drop, None),
    "drop, then stack": (lambda env: sn.frame_stack_v1(sn.flatten_v0(drop(env))), None),
    "drop, then max": (lambda env: sn.max_observation_v0(sn.normalize_obs_v0(drop(env)), 2), None),
    "delay, then drop": (lambda env: drop(sn.delay_observations_v0(env, 1)), None),
    "indicator": (sn.agent_indicator_v0, None),
    "rewards": (lambda env: sn.clip_reward_v0(sn.reward_lambda_v0(env, abs)), None),
    "nan": (lambda env: sn.nan_random_v0(sn.nan_zeros_v0(env)), None),
    "black death": (sn.black_death_v3, None),
    "drop, then black death": (lambda env: sn.black_death_v3(drop(env)), None),
    "pad both": (pad_both, UNEQUAL),
    "pad parts": (pad_both, UNEQUAL_PARTS),
    "pad actions first": (
        lambda e: sn.pad_observations_v0(sn.pad_action_space_v0(e)),
        UNEQUAL_PARTS,
    ),
    "pad, then drop": (
        lambda e: sn.pad_action_space_v0(drop(sn.pad_observations_v0(e))),
        UNEQUAL_PARTS,
    ),
    "cast actions": (on_actions(lambda action, _: int(action), Discrete(3)), None),
    "more actions": (on_actions(lambda action, _: (action + 1) % 3, Discrete(6, start=-2)), None),
    "join parts": (
        on_actions(lambda a, _: np.int64(divmod(a, 3)), Discrete(6)),
        [MultiDiscrete([2, 3])] * 2,
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("place", PLACES)
def test_a_random_policy_plays_legally_through_a_wrapper(name, place):
    wrap, moves = WRAPPERS[name]
    play(sn.make_vec(lambda: wrap(Strict(place, moves, (2, 5), dies="a")), 2))


@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.parametrize("place", ["observation", "method of an agent"])
def test_a_random_policy_plays_legally_through_a_wrapper_of_turns(name, place):
    wrap, moves = WRAPPERS[name]
    play(sn.make_turn_based(lambda: wrap(as_turns(Strict(place, moves))), 2))


def as_turns(env):
    turns = parallel_to_aec(env)
    turns.metadata["is_parallelizable"] = True
    return turns


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("moves", [UNEQUAL, UNEQUAL_PARTS])
def test_the_options_follow_wrappers(place, moves):
    def make(wrap):
        return wrap(Strict(place, moves))

    for wrap in (drop, sn.pad_observations_v0, sn.pad_action_space_v0):
        play(sn.make_vec(partial(make, wrap), pad=True, agent_id=True))
    with sn.make_teams(partial(make, sn.pad_observations_v0), teams=str) as teams:
        teams.reset()
        assert teams.action_masks()["a"].tolist() == [
            Strict("info", moves).reset()[1]["a"]["action_mask"].tolist()
        ]


@pytest.mark.parametrize("place", PLACES)
def test_a_skip_gives_the_mask_of_its_last_frame(place):
    envs = sn.make_vec(
        lambda: sn.sticky_actions_v0(sn.frame_skip_v0(Strict(place, strict=False), 2), 0.5)
    )
    envs.reset(seed=0)
    envs.step([0, 0])
    assert envs.action_masks().tolist() == [[0, 0, 1], [1, 0, 0]]


def test_a_delayed_real_game_has_no_illegal_moves():
    def make():
        seen = lambda each, _: each["observation"]  # noqa: E731
        return sn.observation_lambda_v0(
            sn.delay_observations_v0(tictactoe_v3.env(), 1), seen, partial(seen, _=None)
        )

    plain, wrapped = sn.make_turn_based(tictactoe_v3, 2), sn.make_turn_based(make, 2)
    plain.reset(seed=0), wrapped.reset(seed=0)
    for _ in range(12):
        masks = plain.action_masks()
        assert masks.tolist() == wrapped.action_masks().tolist()
        plain.step(masks.argmax(axis=1)), wrapped.step(masks.argmax(axis=1))


def test_a_delayed_observation_gives_nothing_away():
    games = sn.make_turn_based(lambda: delay(tictactoe_v3.env()))
    games.reset(seed=0)
    assert games.step([4])[0]["action_mask"].all()  # as in SuperSuit
    assert np.flatnonzero(~games.action_masks()).tolist() == [4]


class Lone(gymnasium.Env):
    observation_space = Dict(x=SEEN, action_mask=Box(0, 1, (3,), np.int8))
    action_space = Discrete(3)

    def reset(self, seed=None, options=None):
        return {"x": np.float32([0, 0]), "action_mask": np.int8([0, 1, 0])}, {}


def first_masks(make, **options):
    with sn.make_vec(make, **options) as envs:
        envs.reset(seed=0)
        return envs.action_masks().tolist()


def test_a_gymnasium_envs_masks_are_carried():
    def make():
        popped = sn.observation_lambda_v0(
            Lone(), lambda o, _: o.pop("action_mask") * 2, lambda s: Box(0, 2, (3,), np.int8)
        )
        return on_actions(lambda action, _: action - 1, Discrete(4))(popped)

    assert first_masks(make) == [[0, 0, 1, 0]]


def test_a_mask_that_another_librarys_wrapper_drops_is_an_error():
    def make():
        return gymnasium.wrappers.FlattenObservation(Lone())

    with pytest.raises(sn.VecEnvError, match="a wrapper drops it"):
        first_masks(make)
    assert first_masks(lambda: with_method(make(), lambda agent: [0, 1, 0])) == [[0, 1, 0]]


@pytest.mark.parametrize("nest", [Tuple, lambda parts: Dict(dict(zip("ab", parts, strict=True)))])
@pytest.mark.parametrize("wrapper", [None, "delay", "drop"])
def test_only_some_agents_of_a_split_env_may_have_masks(nest, wrapper):
    class Pair(gymnasium.Env):
        observation_space = nest([Lone.observation_space, SEEN])
        action_space = nest([Discrete(3)] * 2)

        def reset(self, seed=None, options=None):
            seen = Lone().reset()[0], np.float32([0, 0])
            return seen if nest is Tuple else dict(zip("ab", seen, strict=True)), {}

    def without_masks(seen, _):
        return (seen[0]["x"], seen[1]) if nest is Tuple else {**seen, "a": seen["a"]["x"]}

    make = {
        "delay": lambda: delay(Pair()),
        "drop": lambda: sn.observation_lambda_v0(Pair(), without_masks, lambda _: nest([SEEN] * 2)),
    }.get(wrapper, Pair)
    with sn.make_teams(make, teams=str, split_agents=True) as teams:
        teams.reset()
        assert [x.tolist() for x in teams.action_masks().values()] == [[[0, 1, 0]], [[1, 1, 1]]]


def with_method(env, method):
    env.action_masks = method
    return env


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("space", "change", "reason"),
    [
        (Discrete(3), lambda action, _: (action + 1) % 3, "either order"),
        (MultiDiscrete([2, 2]), lambda action, _: action.sum(), "only a Discrete"),
    ],
)
def test_masks_that_an_action_lambda_cannot_carry_are_refused(place, space, change, reason):
    def make():
        return on_actions(change, space)(Strict(place))

    with pytest.raises(sn.VecEnvError, match=f"{reason}.*action_masks = lambda agent"):
        first_masks(make)
    own = flat(space, space.sample()).tolist()
    assert first_masks(lambda: with_method(make(), lambda agent: own)) == [own] * 2


def test_an_action_lambda_with_state_is_found_out():
    calls = itertools.count()
    wrap = on_actions(lambda action, _: (action + next(calls) // 8) % 3, Discrete(4))
    envs = sn.make_vec(lambda: wrap(Strict("info", strict=False)))
    envs.reset()
    envs.action_masks()
    envs.step([0, 0])
    with pytest.raises(sn.VecEnvError, match="does not always"):
        envs.action_masks()


def test_an_action_lambda_is_not_tried_out_on_an_env_with_no_masks():
    assert np.all(first_masks(lambda: on_actions(lambda *_: 1 / 0, Discrete(3))(Strict(None))))


def test_masks_made_outside_an_action_lambda_are_left_alone():
    class Masking(BaseParallelWrapper):
        def reset(self, seed=None, options=None):
            return self.env.reset()[0], {agent: {"action_mask": [0, 1]} for agent in "ab"}

    wrap = on_actions(lambda action, _: 2 * action, Discrete(2))
    assert first_masks(lambda: Masking(wrap(Strict(None)))) == [[0, 1]] * 2


def test_masks_under_the_wrong_names_are_an_error():
    with pytest.raises(sn.VecEnvError, match="expected an action mask"):
        first_masks(lambda: with_method(Strict(None), lambda: {0: [0, 1, 0], 1: [0, 1, 0]}))


NESTED = {
    "tuple": [Tuple([Discrete(3), Discrete(3)])] * 2,
    "dict": [Dict(move=Discrete(2), aim=Box(0, 1), say=Tuple([MultiDiscrete([3, 2])]))] * 2,
    "unequal": [Tuple([Discrete(n), MultiDiscrete([n, 2])]) for n in (2, 3)],
}


@pytest.mark.parametrize("name", NESTED)
@pytest.mark.parametrize("place", PLACES)
def test_a_random_policy_obeys_the_masks_of_nested_actions(name, place):
    for form in (flat,) if place in ("observation", "deep") else (flat, in_parts):
        make = partial(Strict, place, NESTED[name], form=form)
        play(sn.make_vec(make, 2, pad=True))
    if name == "unequal":
        play(sn.make_vec(lambda: pad_both(make()), 2))


@pytest.mark.parametrize("name", ["tuple", "dict"])
def test_the_movers_mask_may_have_as_many_parts_as_there_are_players(name):
    def make():
        turns = as_turns(env := Strict(None, NESTED[name], form=in_parts))
        return with_method(turns, lambda: env.mask(turns.agent_selection))

    play(sn.make_turn_based(make, 2))


@pytest.mark.parametrize(
    "mask", [([1, 0], [0, 1, 0, 0]), ([1, 0, 0],), {"move": [1, 0, 0]}, [1] * 5]
)
def test_a_mask_that_does_not_fit_a_tuple_is_an_error(mask):
    with pytest.raises(sn.VecEnvError, match="expected an action mask for Tuple"):
        first_masks(lambda: with_method(Strict(None, NESTED["tuple"]), lambda agent: mask))


def test_a_random_policy_picks_evenly_and_takes_the_first_action_if_none_is_legal():
    played = []

    class Noting(Strict):
        def step(self, actions):
            played.append((actions["a"], actions["b"]))
            return super().step(actions)

    masks = {"a": [0, 1, 0, 1, 1], "b": [0] * 5}
    env = partial(Noting, None, [Discrete(5, start=2)] * 2, (300, 300), strict=False)
    sn.evaluate(
        sn.make_vec(lambda: with_method(env(), lambda: masks), 2), sn.RandomPolicy(), 2, seed=0
    )
    values, counts = np.unique(played, axis=0, return_counts=True)
    assert values.tolist() == [[3, 2], [5, 2], [6, 2]]
    assert counts.min() > 160


def test_clones_do_not_lose_a_subclasss_masks():
    class Own(MarkovVectorEnv):
        def action_masks(self):
            return np.eye(3, dtype=bool)[:2]

    with pytest.raises(sn.VecEnvError, match=r"its own action_masks\(\)"):
        sn.concat_vec_envs_v1(Own(Strict(None)), 2)
