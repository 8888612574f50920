"""A truncated agent's last observation has its own mask, and a `BatchedEnv` loses no masks."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec
from supersuit_next.vector import MarkovVectorEnv

import supersuit_next as sn
from tests.reference import MODES
from tests.shard.masked import PLACES, SEEN, Strict

ANY = [1, 1, 1]


def only(action):
    return np.eye(3, dtype=int)[action % 3].tolist()


def step(envs):
    return envs.step(envs.action_masks().argmax(axis=1))


def check_two_truncations(envs, mode):
    """Agent a is truncated on step 2, and b on step 4."""
    same_step, copies = mode == "SameStep", envs.num_copies
    envs.reset(seed=0)
    expected = {2: [only(2), only(3)], 3: [ANY, only(4)], 4: [ANY, only(5)]}
    in_rows = expected | ({2: [ANY, only(3)], 4: [only(0), only(1)]} if same_step else {})
    expected[4][0] = in_rows[4][0]
    for number in range(1, 5):
        step(envs)
        if number > 1:
            assert envs.action_masks(final=True).tolist() == expected[number] * copies
            assert envs.action_masks().tolist() == in_rows[number] * copies
    envs.reset(seed=0)
    assert envs.action_masks(final=True).tolist() == [only(0), only(1)] * copies


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", PLACES)
def test_a_truncated_row_has_its_mask(place, mode):
    envs = sn.make_vec(partial(Strict, place, steps=(2, 4)), 2, autoreset_mode=mode)
    check_two_truncations(envs, mode)


def test_on_workers_and_under_wrappers(workers):
    def make():
        return sn.delay_observations_v0(Strict("observation", steps=(2, 4)), 1)

    with sn.make_vec(make, 2, autoreset_mode="SameStep", **workers) as envs:
        check_two_truncations(sn.wrappers.RecordEpisodeStatistics(envs), "SameStep")


def test_a_terminated_row_and_a_padding_row_allow_everything():
    make = partial(Strict, "info", steps=(1, 1), dies="a")
    envs = sn.make_vec(make, autoreset_mode="Disabled")
    envs.reset()
    envs.step([0, 1])
    envs.call("legal", "a")
    assert envs.action_masks().tolist() == [ANY, only(2)]  # even if first asked for only now


def after_a_last_step(make, mode):
    envs = sn.make_vec(make, autoreset_mode=mode)
    envs.reset()
    step(envs)
    return envs


def ending_with(last):
    env = Strict("method", steps=(1, 1))
    env.action_masks = lambda: env.all_masks() if env.agents else last()
    return env


class NoLastInfo(Strict):
    def step(self, actions):
        *result, infos = super().step(actions)
        return *result, infos | {"a": {}}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("last", [lambda: 1 / 0, dict, list, None])
def test_a_missing_last_mask_is_an_error_only_for_whoever_asks_for_it(last, mode):
    make = partial(ending_with, last) if last else partial(NoLastInfo, "info", steps=(1, 1))
    envs = after_a_last_step(make, mode)
    in_rows = [only(0), only(1)] if mode == "SameStep" else [ANY, ANY if last else only(2)]
    assert envs.action_masks().tolist() == in_rows
    with pytest.raises(sn.VecEnvError, match="agent 'a': the env gave no action mask"):
        envs.action_masks(final=True)


@pytest.mark.parametrize("mode", MODES)
def test_by_agent_makes_up_no_last_mask(mode):
    env = sn.ByAgent(sn.make_vec(partial(ending_with, dict), autoreset_mode=mode))
    env.reset()
    env.step({agent: masks.argmax(axis=1) for agent, masks in env.action_masks().items()})
    with pytest.raises(sn.VecEnvError, match="gave no action mask"):
        env.next_action_masks()


@pytest.mark.parametrize("mode", MODES)
def test_a_last_mask_is_just_what_the_env_gave(mode):
    envs = after_a_last_step(partial(ending_with, lambda: np.zeros((2, 3))), mode)
    assert envs.action_masks().any(axis=1).all()
    assert not envs.action_masks(final=True).any()
    envs = after_a_last_step(partial(Strict, None, steps=(1, 1), strict=False), mode)
    assert envs.action_masks(final=True).all()
    envs = sn.make_vec(partial(Batch, None), 2, autoreset_mode=mode)
    envs.reset()
    assert [step(envs)[3].any() for _ in range(2)][-1]
    assert envs.action_masks(final=True).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_load_restores_the_last_masks(mode):
    game = partial(Strict, "info", steps=(2, 4))
    envs, new = (sn.make_vec(game, autoreset_mode=mode, resumable=True) for _ in range(2))
    envs.reset(seed=0)
    assert [step(envs)[3].any() for _ in range(4)][-1]
    state = envs.state_dict()
    envs.reset(), step(envs), step(envs)
    for each in (envs, new):
        each.load_state_dict(state)
        assert each.action_masks(final=True)[1].tolist() == only(5)


def test_a_last_mask_that_another_librarys_wrapper_drops_is_an_error():
    class Bare(BaseParallelWrapper):
        def observation_space(self, agent):
            return SEEN

        def reset(self, seed=None, options=None):
            return dict.fromkeys("ab", SEEN.low), self.env.reset()[1]

        def step(self, actions):
            return dict.fromkeys("ab", SEEN.low), *self.env.step(actions)[1:]

    envs = sn.make_vec(lambda: Bare(Strict("observation", steps=(1, 1))))
    envs.reset()
    envs.step([0, 1])
    with pytest.raises(sn.VecEnvError, match="a wrapper drops it"):
        envs.action_masks(final=True)


def test_final_masks_that_were_not_kept_are_an_error():
    envs = sn.make_vec(partial(Strict, "info", steps=(1, 1)), autoreset_mode="SameStep")
    envs.reset()
    envs.step([0, 1])
    with pytest.raises(sn.VecEnvError, match=r"Call action_masks\(\) once before"):
        envs.action_masks(final=True)
    envs.step([0, 1])
    assert envs.action_masks(final=True).tolist() == [only(1), only(2)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_teams_and_their_views(mode):
    make = partial(Strict, "method", steps=(2, 2))
    teams = sn.make_teams(make, teams=str, autoreset_mode=mode, finish="together")
    wrapped = sn.wrappers.NormalizeReward(teams)
    wrapped.reset()
    for _ in range(2):
        wrapped.step({team: x.argmax(axis=1) for team, x in wrapped.action_masks().items()})
    assert wrapped.action_masks(final=True)["b"].tolist() == [only(3)]
    view = teams.view("a", sn.RandomPolicy())
    view.reset()
    step(view), step(view)
    assert view.action_masks(final=True).tolist() == [only(2)]


class Crashing(Strict):
    def step(self, actions):
        if self.t == 1:
            raise RuntimeError("crashed")
        return super().step(actions)


@pytest.mark.filterwarnings("ignore:.*crashed")
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_game_that_a_crash_cuts_short_keeps_its_masks(mode):
    envs = sn.make_vec(partial(Crashing, "method"), autoreset_mode=mode, on_failure="restart")
    envs.reset(seed=0)
    step(envs)
    assert step(envs)[3].all()
    assert envs.action_masks(final=True).tolist() == [only(1), only(2)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("place", ["observation", "info", "method of an agent"])
def test_turn_based_games(place, mode):
    def make():
        return parallel_to_aec(Strict(place, steps=(2, 2)))

    games = sn.make_turn_based(make, 2, autoreset_mode=mode)
    games.reset(seed=0)
    assert [step(games)[3].all() for _ in range(4)][-1]
    assert games.action_masks(final=True).tolist() == [only(3)] * 2  # b moved last
    view = games.view("a", sn.RandomPolicy())
    view.reset(seed=0)
    assert [step(view)[3].all() for _ in range(2)][-1]
    assert view.action_masks(final=True).tolist() == [only(2)] * 2
    assert view.action_masks().tolist() == [only(0 if mode == "SameStep" else 2)] * 2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["observation", "info"])
@pytest.mark.parametrize(("seat", "steps", "last"), [(None, 4, 3), ("a", 2, 2)])
def test_a_load_restores_the_last_masks_of_turn_based_games(place, mode, seat, steps, last):
    def game():
        return parallel_to_aec(Strict(place, steps=(2, 2)))

    def make():
        games = sn.make_turn_based(game, 2, autoreset_mode=mode, resumable=True)
        return games.view(seat, sn.RandomPolicy()) if seat else games

    envs, loaded = make(), make()
    envs.reset(seed=0)
    assert [step(envs)[3].all() for _ in range(steps)][-1]
    loaded.load_state_dict(envs.state_dict())
    assert loaded.action_masks(final=True).tolist() == [only(last)] * 2


def test_the_mask_in_a_turns_row_is_not_used_past_an_action_lambda():
    def make():
        inner = parallel_to_aec(Strict("observation"))
        return sn.action_lambda_v1(inner, lambda action, _: 2 - action, lambda same: same)

    games = sn.make_turn_based(make)
    games.reset()
    with pytest.raises(sn.VecEnvError, match="cannot carry"):
        games.action_masks()


class Batch(sn.BatchedEnv):
    """`Strict` in arrays."""

    def __init__(self, place, num_copies):
        self.place, self.num_copies, self.possible_agents = place, num_copies, ["a", "b"]
        self.t = np.zeros(num_copies, int)
        if place == "method":
            self.action_masks = self.masks

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return Discrete(3)

    def masks(self, copies):
        return np.eye(3)[(self.t[copies, None] + [0, 1]) % 3]

    def result(self, copies, **more):
        masks = self.masks(copies) if self.place == "result" else None
        return sn.BatchedResult(
            np.zeros((len(copies), 2, 2), np.float32), action_masks=masks, **more
        )

    def reset(self, copies, seeds, options):
        self.t[copies] = 0
        return self.result(copies)

    def step(self, copies, actions):
        self.t[copies] += 1
        truncated = self.t[copies, None] == [2, 4]
        return self.result(copies, rewards=np.zeros(truncated.shape), truncated=truncated)


class Turns(Batch):
    """The players alternate, and the one to move is truncated after two moves."""

    def masks(self, copies):
        return np.eye(3)[self.t[copies] % 3]

    def result(self, copies, **more):
        masks = self.masks(copies) if self.place == "result" else None
        seen, t = np.zeros((len(copies), 2), np.float32), self.t[copies]
        return sn.BatchedResult(seen, action_masks=masks, to_move=t % 2, **more)

    def step(self, copies, actions):
        self.t[copies] += 1
        over = self.t[copies] == 2
        return self.result(copies, rewards=np.zeros((len(copies), 2)), truncated=over)

    def last_observations(self, copies):
        return np.zeros((len(copies), 2, 2), np.float32)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["result", "method"])
def test_a_batched_env(place, mode):
    envs = sn.make_vec(partial(Batch, place), 3, autoreset_mode=mode)
    check_two_truncations(envs, mode)


@pytest.mark.parametrize("place", ["result", "method"])
def test_a_batched_env_of_turns(place):
    games = sn.make_turn_based(partial(Turns, place), 2)
    view = games.view("a", sn.RandomPolicy())
    view.reset(seed=0)
    assert view.action_masks().tolist() == [only(0)] * 2
    assert step(view)[3].all()
    assert view.action_masks().tolist() == [only(2)] * 2
    assert view.action_masks(final=True).tolist() == [only(2)] * 2  # though b's is missing


def test_a_seats_missing_last_mask_stays_an_error_after_a_load():
    def make():
        games = sn.make_turn_based(
            partial(Turns, "result"), autoreset_mode="SameStep", resumable=True
        )
        return games.view("b", sn.RandomPolicy())

    view, loaded = make(), make()
    view.reset(seed=0)
    assert step(view)[3].all()  # and a has already moved in the next game
    loaded.load_state_dict(view.state_dict())
    for each in (view, loaded):
        with pytest.raises(sn.VecEnvError, match="last observation"):
            each.action_masks(final=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("place", ["result", "method"])
def test_a_batch_of_turns_makes_up_no_mask_for_a_player_whom_it_did_not_show(place, mode):
    games = sn.make_turn_based(partial(Turns, place), 2, autoreset_mode=mode)
    games.reset(seed=0)
    assert [step(games)[3].all() for _ in range(2)][-1]
    with pytest.raises(sn.VecEnvError, match=r"no action mask.*'b'.*in the observations"):
        games.action_masks(final=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_batch_of_turns_has_every_last_mask_that_is_observed(mode):
    class Observed(Turns):
        def observation_space(self, agent):
            return Dict(action_mask=Box(0, 1, (3,), float))

        def result(self, copies, **more):
            seen = {"action_mask": self.masks(copies)}
            return super().result(copies, **more)._replace(observations=seen)

        def last_observations(self, copies):
            return {"action_mask": Batch.masks(self, copies)}

    games = sn.make_turn_based(partial(Observed, None), 2, autoreset_mode=mode)
    games.reset(seed=0)
    assert [step(games)[3].all() for _ in range(2)][-1]
    assert games.action_masks(final=True).tolist() == [only(3)] * 2


@pytest.mark.parametrize("masks", [lambda: None, np.ones((1, 2, 3))])
def test_a_batched_envs_method_must_take_the_copies(masks):
    envs = sn.make_vec(batch := Batch(None, 1))
    batch.action_masks = masks
    envs.reset()
    with pytest.raises(sn.VecEnvError, match="must be a method that takes copies"):
        envs.action_masks()


@pytest.mark.parametrize("place", ["flat", "parts", "observed", "method"])
def test_a_batched_env_with_nested_actions(place):
    parts = {"say": np.int8([0, 1, 1, 0, 0]), "move": np.int8([0, 1])}
    parts = {key: np.tile(mask, (2, 2, 1)) for key, mask in parts.items()}

    class Nested(Batch):
        def observation_space(self, agent):
            masks = Dict([(key, Box(0, 1, x.shape[2:], np.int8)) for key, x in parts.items()])
            return Dict(action_mask=masks) if place == "observed" else SEEN

        def action_space(self, agent):
            return Dict(move=Discrete(2), power=Tuple([Box(0, 1)]), say=MultiDiscrete([2, 3]))

        def masks(self, copies):
            return parts

        def result(self, copies):
            if place == "observed":
                return sn.BatchedResult({"action_mask": parts})
            flat = np.concatenate([parts["move"], parts["say"]], axis=2)
            return (
                super()
                .result(copies)
                ._replace(action_masks={"flat": flat, "parts": parts}.get(place))
            )

    envs = sn.make_vec(Nested(place, 2))
    envs.reset()
    assert envs.action_masks().tolist() == [[0, 1, 0, 1, 1, 0, 0]] * 4


def test_sb3_gets_the_masks_of_a_subclass_and_evaluate_refuses_them():
    from supersuit_next.vector.sb3_vector_wrapper import SB3VecEnvWrapper

    class Own(MarkovVectorEnv):
        def action_masks(self):
            return np.array([only(1), only(2)], bool)

    envs = SB3VecEnvWrapper(own := Own(Strict(None)))
    envs.reset()
    assert np.array(envs.env_method("action_masks")).tolist() == [only(1), only(2)]
    with pytest.raises(sn.VecEnvError, match="action_masks"):
        sn.evaluate(own, sn.RandomPolicy(), 1)
