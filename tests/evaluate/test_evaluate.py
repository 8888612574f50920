"""`evaluate` equals a plain loop over whole games."""

from functools import partial

import numpy as np
import pytest
from gymnasium.wrappers import vector as stock
from mpe2 import simple_tag_v4
from PIL import Image

import supersuit_next as sn
from supersuit_next import wrappers
from tests.reference import MODES, assert_same, compare, first_seeds, game_seed
from tests.toys import Toy
from tests.wrappers.loops import RAGGED


def policy(observations):
    """Actions that depend on all of each row."""
    flat = np.asarray(observations).reshape(len(observations), -1)
    return (np.abs(flat).sum(axis=1) * 50).astype(int) % 4


def plain_games(factory, seeds, games, see=lambda history: history[-1], choose=policy, once=False):
    """The returns and lengths of the games, dealt out in turn to a fresh env for each seed.

    With `once`, only each copy's first game is seeded, as under SuperSuit's names.
    """
    envs, returns, lengths = [factory() for _ in seeds], [], []
    for game in range(games):
        number, copy = divmod(game, len(envs))
        env = envs[copy]
        observations, _ = env.reset(
            seed=None if number and once else game_seed(seeds[copy], copy, number)
        )
        totals, steps = dict.fromkeys(env.possible_agents, 0.0), 0
        histories = {agent: [] for agent in env.possible_agents}
        while env.agents:
            for agent in env.agents:
                histories[agent].append(observations[agent].copy())
            actions = {a: choose(np.array([see(histories[a])]))[0] for a in env.agents}
            observations, rewards, *_ = env.step(actions)
            steps += 1
            for agent, reward in rewards.items():
                totals[agent] += float(np.float32(reward))
        returns.append(list(totals.values()))
        lengths.append(steps)
    return np.array(returns), np.array(lengths)


def assert_games(result, expected):
    assert_same((result.returns, result.lengths), expected)


@pytest.mark.parametrize("mode", MODES)
def test_equals_a_plain_loop_and_leaves_the_env_as_it_was(backend, mode):
    options = {"autoreset_mode": mode, "autoreset_options": {"auto": 1}, **backend}
    with sn.make_vec(RAGGED, 3, **options) as envs:
        result = sn.evaluate(envs, policy, episodes=11, seed=5, options={"split": "test"})
        seeds = first_seeds(5, 3)
        assert_games(result, plain_games(RAGGED, seeds, 11))
        assert len(set(result.lengths)) > 3
        assert result.copies.tolist() == [0, 1, 2] * 3 + [0, 1]
        played = [game_seed(seeds[game % 3], game % 3, game // 3) for game in range(11)]
        assert result.seeds.tolist() == played
        for copy, resets in enumerate(envs.get_attr("resets")):
            assert resets == [(each, {"split": "test"}) for each in played[copy::3]]
        assert sum(envs.get_attr("steps")) == result.lengths.sum()

        assert envs.autoreset_mode.value == envs.metadata["autoreset_mode"].value == mode
        with pytest.raises(sn.VecEnvError, match=r"Call reset\(\)"):
            envs.step([0] * 9)
        assert all(game.games > 1 for game in compare(envs, RAGGED, 25))

        # In mid-game, and with fewer games than copies.
        before = [len(resets) for resets in envs.get_attr("resets")]
        assert_games(sn.evaluate(envs, policy, 2, seed=5), plain_games(RAGGED, seeds, 2))
        assert [len(resets) for resets in envs.get_attr("resets")] == list(
            np.add(before, [1, 1, 0])
        )


def test_a_real_env_with_unequal_agents():
    factory = partial(simple_tag_v4.parallel_env, max_cycles=8)
    envs = sn.make_vec(factory, 2, pad=True)
    result = sn.evaluate(envs, lambda batch: np.ones(len(batch), int), 3, seed=0)
    assert_games(result, plain_games(factory, first_seeds(0, 2), 3, choose=lambda _: [1]))
    assert list(result.by_team) == ["adversary", "agent"]


@pytest.mark.parametrize("mode", MODES)
def test_under_our_wrappers_returns_are_the_envs_own_and_statistics_stand_still(mode):
    base = sn.make_vec(RAGGED, 3, autoreset_mode=mode, done_signal="sticky", copy=False)
    recorded = wrappers.RecordEpisodeStatistics(base)
    normal = wrappers.NormalizeObservation(recorded)
    envs = wrappers.NormalizeReward(wrappers.FrameStackObservation(normal, 2))
    envs.reset(seed=0)
    for _ in range(3):
        envs.step([0] * 9)
    rms = normal.obs_rms
    before = rms.count, envs.return_rms.count, recorded.episode_count, list(recorded.return_queue)

    def see(history):
        frames = np.array([history[0], *history][-2:])
        return ((frames - rms.mean) / np.sqrt(rms.var + 1e-8)).astype(np.float32)

    expected = plain_games(RAGGED, first_seeds(1, 3), 10, see)
    assert_games(sn.evaluate(envs, policy, 10, seed=1), expected)
    after = rms.count, envs.return_rms.count, recorded.episode_count, list(recorded.return_queue)
    assert after == before
    envs.reset()
    for _ in range(3):
        envs.step([0] * 9)
    assert rms.count > before[0] and envs.return_rms.count > before[1]
    assert recorded.episode_count > before[2]


def test_under_gymnasiums_wrappers():
    base = sn.make_vec(RAGGED, 3)
    recorded = stock.RecordEpisodeStatistics(base)
    normal = stock.NormalizeObservation(recorded)  # it refuses partial resets
    envs = stock.DictInfoToList(stock.ClipReward(stock.NormalizeReward(normal), 0, 1))
    envs.reset(seed=0)
    rms, count = normal.obs_rms, normal.obs_rms.count

    def see(history):
        return ((history[-1] - rms.mean) / np.sqrt(rms.var + 1e-8)).astype(np.float32)

    result = sn.evaluate(envs, policy, 8, seed=1)
    assert_games(result, plain_games(RAGGED, first_seeds(1, 3), 8, see))
    assert [len(resets) for resets in base.get_attr("resets")] == [4, 4, 3]
    assert (rms.count, recorded.episode_count, normal.update_running_mean) == (count, 0, True)


def test_a_view_plays_each_game_to_its_end():
    teams = sn.make_teams(RAGGED, 3, autoreset_mode="SameStep")
    result = sn.evaluate(teams.view("blue", opponents={"red": policy}), policy, 20, seed=2)
    returns, lengths = plain_games(RAGGED, first_seeds(2, 3), 20)
    assert_games(result, (returns[:, 2:], lengths))


def test_a_model_is_told_of_each_agents_first_observation():
    class Model:
        def __init__(self):
            self.starts = []

        def predict(self, observations, state, episode_start, deterministic, action_masks):
            assert not deterministic and action_masks.shape == (4, 4)
            self.starts.append(episode_start.tolist())
            return np.zeros(4, int), state

    model = Model()
    factories = [partial(Toy, 2, length, {"agent_1": (1, None)}) for length in (2, 3)]
    sn.evaluate(sn.make_vec(factories), model, 3, deterministic=False)
    assert model.starts == [[1, 0, 1, 0], [0, 1, 0, 1], [1, 0, 0, 0], [0, 1, 0, 0]]


def test_videos_show_the_evaluations_games_in_full(tmp_path):
    base = sn.make_vec(partial(RAGGED, render_mode="rgb_array"), 2, autoreset_mode="SameStep")
    options = {"episode_trigger": lambda _: True, "video_format": "gif"}
    with wrappers.RecordVideo(base, tmp_path, **options) as envs:
        lengths = sn.evaluate(envs, policy, 3, seed=0).lengths
        for path, width, steps in zip(
            envs.paths, (34, 16), (lengths[:2], lengths[2:]), strict=True
        ):
            with Image.open(path) as image:
                assert (image.width, image.n_frames) == (width, steps.max() + 1)


def test_everything_is_restored_after_a_failure():
    base = sn.make_vec(RAGGED, 2, autoreset_mode="SameStep")
    recorded = wrappers.RecordEpisodeStatistics(base)
    envs = wrappers.NormalizeObservation(recorded)
    with pytest.raises(sn.VecEnvError, match="6"):
        sn.evaluate(envs, lambda _: [0, 0])
    with pytest.raises(ZeroDivisionError):
        sn.evaluate(envs, lambda _: 1 / 0)
    assert (envs.env, recorded.env, envs.update_running_mean) == (recorded, base, True)
    assert all(game.games for game in compare(base, RAGGED, 20))


@pytest.mark.parametrize(
    "bad",
    [
        {"episodes": 0},
        {"policy": None},
        {"seed": [1]},
        {"options": [{}, {}]},
        {"options": {"reset_mask": None}},
        {"confidence": 95},
        {"teams": {"nobody": "red"}},
        {"teams": 3},
        {"progress": "yes"},
    ],
)
def test_a_refused_call_leaves_the_games_running(bad):
    envs = sn.make_vec(Toy, 2)
    envs.reset()
    with pytest.raises(sn.VecEnvError, match=f"{next(iter(bad))}|reset_mask"):
        sn.evaluate(envs, **{"policy": policy, **bad})
    envs.step([0] * 6)
    assert envs.get_attr("t") == (1, 1)


def test_progress(capsys):
    sn.evaluate(sn.make_vec(Toy), policy, 2)
    assert capsys.readouterr() == ("", "")
    sn.evaluate(sn.make_vec(Toy), policy, 2, progress=True)
    bars = capsys.readouterr().err.split("\r")[1:]
    assert [bar.split()[1] for bar in bars] == ["0/2", "1/2", "2/2"]
    assert [bar.count("#") for bar in bars] == [0, 15, 30]
