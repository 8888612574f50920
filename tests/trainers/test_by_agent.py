"""`ByAgent` gives a plain loop's values by agent, and all that AgileRL relies on."""

import pickle
import sys
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_tag_v4
from pettingzoo.classic import tictactoe_v3

import supersuit_next as sn
from tests.reference import assert_bytes, assert_padding, assert_same, info_of, split
from tests.shard.test_waiting import waits
from tests.toys import Toy
from tests.trainers.envs import AGENTS, MIXED, Fragile
from tests.vector.teams.loop import StatefulGame


def sample(env):
    return {agent: env.action_space(agent).sample() for agent in env.agents}


def start(env):
    for number, agent in enumerate(env.agents):
        env.action_space(agent).seed(number)
    return env.reset(seed=0)


def assert_observed(env, observations, games, expected):
    assert list(observations) == env.possible_agents
    for agent, batch in observations.items():
        space = env.single_observation_space(agent)
        for found, game in zip(split(space, batch, len(games)), games, strict=True):
            if (value := expected(game, game.rows[agent])) is None:
                assert_padding(found, space)
            else:
                assert_same(found, value)


def outcome(game, row):
    if "final_obs" in row.info:
        return row.info["final_obs"]
    return None if game.began else row.observation


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_every_step_is_a_transition_of_the_plain_loop(mode, backend):
    envs = sn.make_teams(MIXED, 3, autoreset_mode=mode, with_state=True, copy=False, **backend)
    with sn.ByAgent(envs) as env:
        assert env.possible_agents == AGENTS
        start(env)
        games = [StatefulGame(MIXED(), "SameStep", copy=copy) for copy in range(3)]
        for game, seed in zip(games, env.seeds, strict=True):
            game.reset(seed)
        for _ in range(30):
            actions = sample(env)
            observations, rewards, terminated, truncated, infos = env.step(actions)
            for copy, game in enumerate(games):
                played, count = set(game.live), game.games
                game.step({agent: each[copy] for agent, each in actions.items()})
                game.began = game.games > count
                for agent, row in game.rows.items():
                    absent = agent not in played and (game.began or not row.live)
                    assert rewards[agent][copy] == np.float32(row.reward)
                    assert terminated[agent][copy] == (row.terminated or absent)
                    assert truncated[agent][copy] == row.truncated
                    assert env.acted[agent][copy] == (agent in played)
                    info = info_of(infos[agent], copy)
                    assert info.pop("episode_seed") == game.seed
                    info.get("final_info", {}).pop("episode_seed", None)
                    expected = {**row.info, "agent_mask": row.live}
                    anything = np.ones(env.single_action_space(agent).n)
                    legal = expected.pop("action_mask", anything)
                    assert_same(env.action_masks()[agent][copy], legal)
                    assert_same(info.pop("action_mask", anything), legal)
                    if row.terminated or absent:
                        legal = anything
                    elif row.truncated:
                        legal = row.info["final_info"].get("action_mask", anything)
                    assert_same(env.next_action_masks()[agent][copy], legal)
                    expected.pop("final_obs", None)
                    assert_same(info, expected)
            assert_observed(env, observations, games, lambda _, row: row.observation)
            assert_observed(env, env.next_observations(), games, outcome)
            assert_same(env.state(), [game.state for game in games])
            assert_same(env.next_state(), [g.final_state if g.began else g.state for g in games])
            flagged = np.all([terminated[agent] | truncated[agent] for agent in AGENTS], axis=0)
            assert flagged.tolist() == env.game_ended.tolist() == [game.began for game in games]
    assert all(game.games > 3 and game.early_deaths and game.births for game in games)


def wrapped_teams(mode):
    envs = sn.make_teams(partial(Toy, AGENTS, (3, 7), "random"), 3, autoreset_mode=mode)
    return sn.wrappers.FrameStackObservation(sn.wrappers.RecordEpisodeStatistics(envs), 2)


def team_view(mode):
    return sn.make_teams(MIXED, 3, autoreset_mode=mode).view("blue", sn.RandomPolicy())


def together(mode):
    return sn.make_teams(MIXED, 3, autoreset_mode=mode, finish="together")


def seat_view(mode):
    games = sn.make_turn_based(tictactoe_v3, 3, autoreset_mode=mode)
    return games.view(["player_1", "player_2"], opponents=sn.RandomPolicy())


def batched(mode):
    return sn.make_teams(simple_tag_v4, 3, env_kwargs={"max_cycles": 4}, autoreset_mode=mode)


@pytest.mark.parametrize("make", [wrapped_teams, team_view, seat_view, together, batched])
def test_both_modes_give_the_same_bytes(make):
    def play(env):
        results, ends = [start(env)], 0
        for _ in range(20):
            actions = {agent: masks.argmax(1) for agent, masks in env.action_masks().items()}
            results.append((*env.step(actions), env.next_observations(), env.next_action_masks()))
            ends += env.game_ended.sum()
        assert ends > 5
        return results

    def comparable(result):
        infos = result[min(len(result) - 1, 4)]
        rows = [row for batch in infos.values() for row in sn.unbatch_infos(batch, 3)]
        for row in rows:
            for key in ("episode", "game"):
                row.get(key, {}).pop("t", None)
        return [part for part in result if part is not infos], rows

    with sn.ByAgent(make("NextStep")) as one, sn.ByAgent(make("SameStep")) as other:
        for found, expected in zip(play(one), play(other), strict=True):
            (found, found_infos), (expected, infos) = comparable(found), comparable(expected)
            assert_bytes(found, expected)
            assert_same(found_infos, infos)


def test_a_new_game_gets_the_autoreset_options():
    envs = sn.make_vec(partial(Toy, 2, (1, 3)), 3)
    with sn.ByAgent(envs) as env:
        start(env)
        envs.set_autoreset_options(lambda copy, episode: {"game": (copy, episode)})
        for _ in range(9):
            env.step(sample(env))
        for copy, resets in enumerate(env.get_attr("resets")):
            assert len(resets) > 3
            assert [each for _, each in resets[1:]] == [
                {"game": (copy, number)} for number in range(1, len(resets))
            ]


def test_with_autoreset_disabled_a_game_stays_over():
    factories = [partial(Toy, 2, 2), partial(Toy, 2, 9)]
    with sn.ByAgent(sn.make_vec(factories, autoreset_mode="Disabled")) as env:
        start(env)
        results = [env.step(sample(env)) for _ in range(4)]
        assert [each[3]["agent_0"][0] for each in results] == [False, True, False, False]
        assert [each[2]["agent_0"][0] for each in results] == [False, False, True, True]
        assert env.get_attr("steps") == (2, 4)


def test_some_copies_are_reset():
    with sn.ByAgent(sn.make_teams(MIXED, 2, autoreset_mode="Disabled")) as env:
        start(env)
        before = env.step(sample(env))[0]["blue_0"]
        for bad in ([True] * 6, [0, 1]):
            with pytest.raises(sn.VecEnvError, match="each of the 2 copies"):
                env.reset(options={"reset_mask": bad})
        after = env.reset(options={"reset_mask": [False, True], "level": 2})[0]["blue_0"]
        assert env.get_attr("t") == (1, 0) and env.get_attr("resets")[1][-1][1] == {"level": 2}
        assert_same(after[0], before[0])
        assert not np.any([*env.acted.values()])


def test_a_step_in_which_an_agent_waits_is_refused():
    with sn.ByAgent(sn.make_teams(waits, split_agents=True)) as env:
        start(env)
        env.step(sample(env))
        with pytest.raises(sn.VecEnvError, match=r"agent 'o.* waits.*No copy"):
            env.step(sample(env))


@pytest.mark.filterwarnings("ignore:.*[Cc]opy 1")
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_game_that_is_lost_is_truncated_and_replaced(mode):
    envs = sn.make_vec(partial(Fragile, 1), 2, on_failure="restart", autoreset_mode=mode)
    with sn.ByAgent(envs) as env:
        before = start(env)[0]["agent_0"]
        _, _, terminated, truncated, infos = (x["agent_0"] for x in env.step({"agent_0": [0, 3]}))
        assert truncated.tolist() == infos["restarted"].tolist() == [False, True]
        assert env.acted["agent_0"].tolist() == [True, False]
        assert infos["agent_mask"].all() and not terminated.any()
        assert_same(env.next_observations()["agent_0"][1], before[1])
        assert env.step({"agent_0": [0, 0]})[1]["agent_0"].all()


NESTED = spaces.Dict(move=spaces.Box(-1, 1, (2,)), say=spaces.Tuple([spaces.Discrete(3)] * 2))


def test_nested_actions_reach_their_agents():
    with sn.ByAgent(sn.make_vec(partial(Toy, 2, action_space=NESTED), 3)) as env:
        start(env)
        env.step(actions := sample(env))
        for copy, got in enumerate(env.get_attr("last_actions")):
            assert_same(got, {a: split(NESTED, batch, 3)[copy] for a, batch in actions.items()})


@pytest.mark.parametrize(
    ("space", "own", "words"),
    [
        (None, {}, r"add \['agent_1'\]"),
        (None, {"agent_1": [0, 0], "agent_2": [0, 0]}, r"drop \['agent_2'\]"),
        (None, {"agent_1": 0}, r"'agent_1' to be numbers of shape \(2,\)"),
        (None, {"agent_1": [0, 0, 0]}, r"'agent_1' to be numbers of shape \(2,\)"),
        (None, {"agent_1": [0, 9]}, "copy 1, agent 'agent_1'"),
        (None, {"agent_1": [0, np.nan]}, "copy 1, agent 'agent_1'"),
        (NESTED, {"agent_1": {"move": np.zeros((2, 2))}}, "'agent_1' to have the entries"),
        (NESTED, {"agent_1": {"move": np.zeros((2, 2)), "say": 0}}, "'agent_1' to have the"),
    ],
)
def test_bad_actions_are_named_and_step_no_copy(space, own, words):
    with sn.ByAgent(sn.make_vec(partial(Toy, 2, action_space=space), 2)) as env:
        start(env)
        with pytest.raises(sn.VecEnvError, match=words):
            env.step({"agent_0": env.action_space("agent_0").sample()} | own)
        env.step(sample(env))
        assert env.get_attr("steps") == (1, 1)


def test_what_it_cannot_hold_or_follow_is_refused():
    with pytest.raises(sn.VecEnvError, match="observation of 'agent_0' is Text"):
        sn.ByAgent(sn.make_vec(partial(Toy, observation_space=spaces.Text(3))))
    for other in (Toy(), sn.make_turn_based(tictactoe_v3)):
        with pytest.raises(sn.VecEnvError, match="make_vec or make_teams"):
            sn.ByAgent(other)
    clipped = partial(gymnasium.wrappers.vector.ClipReward, max_reward=0.5)
    with pytest.raises(sn.VecEnvError, match=r'ClipReward.*autoreset_mode="SameStep"'):
        sn.ByAgent(clipped(sn.make_vec(Toy, 2)))
    with sn.ByAgent(clipped(sn.make_vec(Toy, 2, autoreset_mode="SameStep"))) as env:
        start(env)
        assert all(env.step(sample(env))[1]["agent_0"].tolist() == [0.5] * 2 for _ in range(7))


def test_our_wrappers_are_stepped_through_their_hooks():
    envs = sn.make_vec(partial(Toy, 2, 2), 2, autoreset_options={"level": 1})
    with sn.ByAgent(sn.wrappers.NormalizeReward(sn.wrappers.RecordEpisodeStatistics(envs))) as env:
        start(env)
        infos = [env.step(sample(env))[4]["agent_1"] for _ in range(4)]
        assert [info["episode"]["l"].tolist() for info in infos[1::2]] == [[2, 2]] * 2
        assert [options for _, options in env.get_attr("resets")[0]] == [None] + [{"level": 1}] * 2


def test_teammates_sample_different_actions():
    with sn.ByAgent(sn.make_vec(Toy, 64)) as env:
        assert len({each.tobytes() for each in sample(env).values()}) == 3


def test_what_agilerl_relies_on(monkeypatch):
    """AgileRL 2.58 needs an older PettingZoo, so these stand in for its MADDPG, MATD3 and IPPO."""
    with sn.ByAgent(sn.make_teams(simple_speaker_listener_v4, 4)) as env:
        theirs = type("PettingZooVecEnv", (), {})
        module = SimpleNamespace(PettingZooVecEnv=theirs)
        monkeypatch.setitem(sys.modules, "agilerl.vector.pz_vec_env", module)
        assert eval("isinstance(*pair)", {"__name__": "agilerl.training", "pair": (env, theirs)})
        assert env.__class__ is sn.ByAgent and "next_state" in dir(env)  # to anyone else
        with pytest.raises(sn.VecEnvError):  # as for the vector env, and not a PicklingError
            pickle.dumps(env)
        assert (env.num_envs, env.num_agents, env.agents) == (4, 2, ["speaker_0", "listener_0"])
        assert [env.single_action_space(agent).n for agent in env.agents] == [3, 5]
        observations, infos = env.reset()
        for agent in env.agents:
            assert observations[agent] in env.observation_space(agent)
            assert observations[agent][0] in env.single_observation_space(agent)
            assert "action_mask" not in infos[agent]  # its IPPO would fail
        for _ in range(50):  # it makes columns of the rewards, in the order of the dict
            _, rewards, _, truncated, _ = env.step({a: np.zeros((4, 1), int) for a in env.agents})
            assert list(rewards) == env.agents and all(each.all() for each in rewards.values())
        assert all(each.all() for each in truncated.values())  # two games, and no reset step
    with sn.ByAgent(sn.make_vec(simple_speaker_listener_v4, 2, pad=True)) as env:
        assert (1 - env.reset()[1]["speaker_0"]["action_mask"]).tolist() == [[0, 0, 0, 1, 1]] * 2
    with sn.ByAgent(sn.make_vec(partial(Toy, 2, lives={"agent_1": (0, 1)}), 2)) as env:
        env.reset()
        env.step(sample(env))
        terminated = env.step({"agent_0": [0, 1], "agent_1": [np.nan] * 2})[2]
        assert terminated["agent_1"].all() and not terminated["agent_0"].any()
