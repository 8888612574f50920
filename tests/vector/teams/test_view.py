"""One team's view: its rows, and what its opponents see, equal the plain loop's."""

import copy
from functools import partial

import numpy as np
import pytest
from gymnasium.vector.utils import batch_space

import supersuit_next as sn
from tests.reference import MODES, assert_padding, assert_rows, assert_same, split
from tests.vector.teams.envs import three_teams, two_teams
from tests.vector.teams.loop import Loop, team_batches

RED_DIES_FIRST = partial(two_teams, length=(4, 7), lives={"red_0": (0, 1), "red_1": (0, 2)})


class Spy:
    """A random policy that keeps what it is given."""

    def __init__(self, teams, team):
        self.space, self.seen = teams.single_action_space[team], []

    def __call__(self, observations):
        self.seen.append(observations)
        size = len(observations["kind"] if isinstance(observations, dict) else observations)
        space = batch_space(self.space, size)
        space.seed(len(self.seen))
        self.actions = space.sample()
        return self.actions


class Counter:
    """A recurrent model, whose state counts the observations that each agent has had."""

    def __init__(self):
        self.counts = []

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        before = np.zeros((1, len(observation), 1)) if state is None else state[0]
        after = before * ~episode_start[None, :, None] + 1
        self.counts.append(after.ravel())
        self.deterministic = deterministic
        return np.zeros(len(observation), int), (after,)


def zeros(observations):
    return np.zeros(len(observations), int)


def play(teams, view, spies, factory, steps, first_ready=False):
    """Hold the view's rows and all that the spies were given to the loop. Return the games."""
    view.action_space.seed(0)
    result, rows = view.reset(seed=0), np.arange(view.num_envs)
    loop, shown = Loop(view, factory), {team: [] for team in spies}
    own = partial(loop.rows, view.possible_agents)
    assert_rows(result, own(), view.single_observation_space)
    for _ in range(steps):
        over, copies = loop.over(), np.unique(view.row_copies[rows])
        if view.autoreset_mode.value == "Disabled" and over.any():
            result = view.reset(options={"reset_mask": over[view.row_copies]})
            loop.reset(over)
            assert_rows(result, own(), view.single_observation_space)
        for team in spies:
            shown[team].append(loop.rows(teams.teams[team], copies))
        actions = view.action_space.sample()[rows]
        if first_ready:
            view.send(actions, rows)
            *result, rows = view.recv(1)
        else:
            result = view.step(actions)
        others = {team: spy.actions for team, spy in spies.items()}
        loop.step(team_batches(teams, {view.team: actions, **others}), copies)
        assert_rows(result, own(np.unique(view.row_copies[rows])), view.single_observation_space)
    for team, spy in spies.items():  # only now, as the observations were theirs to keep
        space = teams.single_observation_space[team]
        for batch, expected in zip(spy.seen, shown[team], strict=True):
            for value, row in zip(split(space, batch, len(expected)), expected, strict=True):
                if row.observation is None:
                    assert_padding(value, space)
                else:
                    assert_same(value, row.observation)
    return loop.games


def spied_view(teams, team):
    spies = {other: Spy(teams, other) for other in teams.teams if other != team}
    return teams.view(team, opponents=spies), spies


@pytest.mark.parametrize("mode", MODES)
def test_view_and_opponents_equal_the_loop(backend, mode):
    with sn.make_teams(three_teams, 3, autoreset_mode=mode, **backend) as teams:
        for team in ("judge", "blue"):
            games = play(teams, *spied_view(teams, team), three_teams, 25)
            assert all(game.games > 2 and game.early_deaths for game in games)
        if mode != "Disabled":
            games = play(teams, *spied_view(teams, "blue"), three_teams, 40, first_ready=True)
            assert sum(game.games for game in games) > 3


def test_opponents_keep_their_observations_without_copy():
    with sn.make_teams(three_teams, 2, copy=False) as teams:
        assert all(g.games for g in play(teams, *spied_view(teams, "red"), three_teams, 12))


@pytest.mark.parametrize("mode", MODES)
def test_a_game_plays_on_after_the_team_has_died(mode):
    with sn.make_teams(RED_DIES_FIRST, 3, autoreset_mode=mode) as teams:
        games = play(teams, *spied_view(teams, "red"), RED_DIES_FIRST, 30)
    assert all(game.games > 2 and game.early_deaths >= 2 * game.games for game in games)


def test_reset_mask():
    with sn.make_teams(RED_DIES_FIRST, 2, autoreset_mode="Disabled") as teams:
        view = teams.view("red", {"blue": zeros})

        def reset(*mask):
            view.reset(options={"reset_mask": np.array(mask, bool)})
            return view.game_began.tolist()

        view.reset(seed=0)
        with pytest.raises(ValueError, match="1 of the 2 live rows"):
            reset(1, 0, 0, 0)
        view.step([0] * 4)
        assert reset(1, 0, 1, 0) == [False, False]  # the dead rows
        assert reset(0, 1, 0, 0) == [True, False]  # every live row of copy 0
        view.step([0] * 4)
        assert reset(0, 0, 1, 1) == [False, False]  # only the opponents are left in copy 1
        assert reset(1, 1, 1, 1) == [True, True]


def test_set_opponent_and_close():
    teams = sn.make_teams(two_teams, 2)
    view, first, second = teams.view("red", {"blue": zeros}), Spy(teams, "blue"), Counter()
    view.reset(seed=0)
    view.set_opponent("blue", first)
    view.step([0] * 4)
    view.set_opponent("blue", second, deterministic=True)
    view.step([0] * 4)
    assert (len(first.seen), len(second.counts), second.deterministic) == (1, 1, True)
    made = [view.call("unwrapped")[index] for index in range(2)]
    view.close()
    assert teams.closed
    assert [env.closes for env in made] == [1, 1]


@pytest.mark.parametrize("first_ready", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_recurrent_opponent_restarts_with_each_agent(mode, first_ready):
    with sn.make_teams(two_teams, 3, autoreset_mode=mode) as teams:
        model = Counter()
        view = teams.view("red", {"blue": model})
        view.reset(seed=0)
        loop, rows = Loop(view, two_teams), np.arange(6)
        for _ in range(60):
            copies = np.unique(view.row_copies[rows])
            games = [loop.games[index] for index in copies]
            ages = [
                game.env.t - game.env.spans[agent][0] + 1 if agent in game.live else None
                for game in games
                for agent in teams.teams["blue"]
            ]
            actions = np.zeros(len(rows), int)
            with pytest.raises(ValueError, match="shape"):  # a refused step is not remembered
                view.send(actions[1:], rows)
            loop.step(team_batches(teams, {"red": actions, "blue": actions}), copies)
            view.send(actions, rows)
            rows = view.recv(1 if first_ready else 3).rows
            assert [
                n if age else None for n, age in zip(model.counts[-1], ages, strict=True)
            ] == ages
    assert all(game.games > 1 and game.births for game in loop.games)


def test_a_failing_opponent_steps_nothing():
    def vandal(observations):
        seen.append(copy.deepcopy(observations))
        observations[:] = 0
        raise ZeroDivisionError

    seen = []
    with sn.make_teams(three_teams, 2, env_kwargs={"lives": None}) as teams:
        view, spies = spied_view(teams, "red")
        view.reset(seed=0)
        for policy, kind, message in [
            (vandal, ZeroDivisionError, "opponent of team 'judge'"),
            (lambda _: [0], ValueError, r"team 'judge' to be of shape \(2,\)"),
            (lambda _: [0, 7], ValueError, "agent 'judge'"),
            (lambda _: None, TypeError, "team 'judge'"),
        ]:
            view.set_opponent("judge", policy)
            with pytest.raises(kind, match=message):
                view.step([0] * 4)
        assert view.get_attr("steps") == (0, 0)
        view.set_opponent("judge", spies["judge"])
        view.step([0] * 4)
    assert seen[0].any()
    assert_same(spies["judge"].seen, seen)


def test_a_view_that_missed_steps_must_be_reset():
    with sn.make_teams(two_teams, 2) as teams:
        spy = Spy(teams, "blue")
        red, blue = teams.view("red", {"blue": spy}), teams.view("blue", {"red": zeros})
        actions = teams.action_space.sample()
        for meddle in [
            teams.reset,
            blue.reset,
            partial(teams.step, actions),
            lambda: (teams.send(actions), teams.recv(2)),
            lambda: (red.step_async([0] * 4), teams.step_wait()),
        ]:
            red.reset(seed=0)
            meddle()
            calls = len(spy.seen)
            for call in (red.step, red.send):
                with pytest.raises(RuntimeError, match=r"team 'red' has missed.*reset\(\)"):
                    call([0] * 4)
            assert len(spy.seen) == calls
        observations = teams.step(actions)[0]
        red.reset(options={"reset_mask": np.zeros(4, bool)})  # catches up, and resets no copy
        with pytest.raises(ValueError, match="add"):
            teams.step({})
        red.step([0] * 4)
        assert_same(spy.seen[-1], observations["blue"])


def test_no_opponent_is_called_out_of_turn():
    with sn.make_teams(two_teams) as teams:
        view, spies = spied_view(teams, "red")
        with pytest.raises(RuntimeError, match="must be reset first"):
            view.step([0, 0])
        view.reset(seed=0)
        view.step_async([0, 0])
        with pytest.raises(RuntimeError, match="step_wait"):
            view.step([0, 0])
        assert len(spies["blue"].seen) == 1


def test_one_opponent_may_play_all_other_teams():
    policy = sn.RandomPolicy()
    with sn.make_teams(three_teams, 2) as teams:
        one, each = (
            sn.evaluate(teams.view("red", opponents), policy, 6, seed=0)
            for opponents in (policy, {"blue": policy, "judge": policy})
        )
    assert_same(vars(one), vars(each))
    assert list(one.opponent_returns) == ["blue", "judge"] and one.opponent_returns["blue"].any()


def test_bad_input_lists_the_choices():
    class Classifier:
        def predict(self, observations):
            return zeros(observations)

    with sn.make_teams(three_teams) as teams:
        view, spies = spied_view(teams, "red")
        view.reset(seed=0)
        view.set_opponent("judge", Classifier())
        refused = {
            r"\['red', 'blue', 'judge'\], got 'green'": partial(teams.view, "green"),
            r"teams \['blue', 'judge'\].*add \['judge'\]": partial(
                teams.view, "red", {"blue": zeros}
            ),
            r"drop \['red'\]": partial(teams.view, "red", {**spies, "red": zeros}),
            "opponents, unless it is a dict": partial(teams.view, "red", [zeros, zeros]),
            r"\['blue', 'judge'\], got 'red'": partial(view.set_opponent, "red", zeros),
            "team 'blue' to be a function": partial(view.set_opponent, "blue", "model.zip"),
            "model.predict": partial(view.step, [0, 0]),
            "make_teams again": partial(sn.concat_vec_envs, view, 2),
        }
        for message, call in refused.items():
            with pytest.raises(sn.VecEnvError, match=message):
                call()


@pytest.mark.parametrize("mode", MODES)
def test_evaluate_plays_whole_games(mode):
    with sn.make_teams(RED_DIES_FIRST, 3, autoreset_mode=mode) as teams:
        view = teams.view("red", {"blue": zeros})
        result = sn.evaluate(view, zeros, episodes=7, seed=0)
        assert [len(resets) for resets in view.get_attr("resets")] == [3, 2, 2]
    with sn.make_vec(RED_DIES_FIRST, 3) as envs:
        whole = sn.evaluate(envs, zeros, episodes=7, seed=0)
    assert_same(result.returns, whole.returns[:, :2])
    assert_same(result.lengths, whole.lengths)
