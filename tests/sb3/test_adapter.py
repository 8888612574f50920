"""The `VecEnv` interface, held to a plain loop and to SB3's own `DummyVecEnv`."""

import pickle
import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import VectorWrapper
from gymnasium.wrappers import vector as stock
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecMonitor

import supersuit_next as sn
from supersuit_next import sb3
from tests.reference import Game, assert_padding, assert_same, game_seed, split
from tests.sb3.toys import Counter, Masked, changing, counted
from tests.toys import Toy

NESTED = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Discrete(3))


def same_step(factory, copies=1, **options):
    return sn.make_vec(factory, copies, autoreset_mode="SameStep", **options)


def hold_to_a_loop(envs, factory, *, sticky=False, episodes=True):
    """Results are compared only at the end, so that one which changes later is caught."""
    base, space = envs.vector_env.unwrapped, envs.observation_space
    games = [Game(factory(), "SameStep", sticky, copy) for copy in range(base.num_copies)]
    seeds = envs.seed(3)[:: len(base.possible_agents)]
    first = envs.reset()
    rows = [r for game, seed in zip(games, seeds, strict=True) for r in game.reset(seed).values()]
    observed = [(first, rows)]
    reset_infos = [
        {**row.info, "agent_mask": row.live, "episode_seed": seeds[copy]}
        for row, copy in zip(rows, base.row_copies, strict=True)
    ]
    totals, found, expected = np.zeros((envs.num_envs, 2)), [], []
    for actions in np.random.default_rng(0).integers(4, size=(40, envs.num_envs)):
        played, before, each = [game.games for game in games], rows, iter(actions)
        seeds = [game.seed for game in games]
        rows = [r for g in games for r in g.step({a: next(each) for a in g.rows}).values()]
        observations, rewards, dones, infos = envs.step(actions)
        assert (rewards.dtype, dones.dtype) == (np.float32, np.bool_)
        assert len(set(map(id, infos))) == envs.num_envs
        wanted = []
        for index, (row, copy) in enumerate(zip(rows, base.row_copies, strict=True)):
            info = {**row.info, "agent_mask": row.live, "episode_seed": games[copy].seed}
            last, last_info = info.pop("final_obs", None), info.pop("final_info", None)
            if games[copy].games > played[copy]:
                reset_infos[index] = info
                info = {"agent_mask": row.live, "episode_seed": seeds[copy]}
            totals[index] += row.reward, before[index].live
            if last_info is not None:
                info |= {**last_info, "terminal_observation": last}
                if episodes:
                    episode = infos[index].pop("episode")
                    assert [episode["r"], episode["l"]] == pytest.approx(totals[index])
                totals[index] = 0
            elif row.terminated:
                assert_padding(infos[index].pop("terminal_observation"), space)
            wanted.append({**info, "TimeLimit.truncated": row.truncated and not row.terminated})
        observed.append((observations, rows))
        found.append((rewards, dones, infos, list(envs.reset_infos)))
        flags = [row.terminated or row.truncated for row in rows]
        expected.append(([row.reward for row in rows], flags, wanted, list(reset_infos)))
    assert_same(found, expected)
    for observations, rows in observed:
        for value, row in zip(split(space, observations, len(rows)), rows, strict=True):
            if row.observation is None:
                assert_padding(value, space)
            else:
                assert_same(value, row.observation)
    assert all(game.games > 3 and game.early_deaths and game.births for game in games)


def test_every_row_equals_a_plain_loop(backend):
    with closing(sb3.make_vec(changing, 3, **backend)) as envs:
        assert isinstance(envs, VecEnv)
        hold_to_a_loop(envs, changing)


@pytest.mark.parametrize("space", [None, NESTED, spaces.Box(0, 255, (84, 84, 4), np.uint8)])
@pytest.mark.parametrize("options", [{"copy": False}, {"done_signal": "sticky"}])
def test_options_and_spaces(space, options):
    factory = partial(changing, observation_space=space)
    hold_to_a_loop(sb3.make_vec(factory, 2, **options), factory, sticky="done_signal" in options)


def test_a_bare_vector_env_has_no_episode_infos():
    envs = sb3.SB3VecEnv(same_step(changing, 2))
    hold_to_a_loop(envs, changing, episodes=False)
    assert envs.env_is_wrapped(Monitor) == [False] * 6


def test_concat_vec_envs_gives_the_same_adapter():
    one = sn.pettingzoo_env_to_vec_env(changing(), done_signal="sticky")
    envs = sn.concat_vec_envs(one, 2, base_class="stable_baselines3")
    hold_to_a_loop(envs, changing, sticky=True)


def test_gymnasium_envs_equal_dummy_vec_env():
    def factory():
        return Monitor(gymnasium.make("CartPole-v1", max_episode_steps=15))

    ours, theirs = sb3.make_vec(factory, 3, reseed_episodes=False), DummyVecEnv([factory] * 3)
    theirs._seeds = ours.seed(0)
    assert_same(ours.reset(), theirs.reset())
    endings = set()
    for actions in np.random.default_rng(0).integers(2, size=(60, 3)):
        found, expected = ours.step(actions), theirs.step(actions)
        for info in found[3] + expected[3]:
            info.pop("agent_mask", None)
            if info.get("episode", {}).pop("t", None) is not None:
                endings.add(info["TimeLimit.truncated"])
        assert_same(found, expected)
    assert endings == {True, False}
    assert not isinstance(ours.vector_env, VectorWrapper)  # the Monitors do the counting


class Reusing(VectorWrapper):
    """Hands back one array, and adds an info at every step."""

    def reset(self, **kwargs):
        self.array, infos = self.env.reset(**kwargs)
        return self.array, infos

    def step(self, actions):
        self.array[:], *outcome, infos = self.env.step(actions)
        return self.array, *outcome, {**infos, "added": np.arange(self.num_envs)}


def test_it_steps_through_other_wrappers():
    plain = sb3.make_vec(Toy, 2)
    inner = sn.wrappers.RecordEpisodeStatistics(same_step(Toy, 2))
    envs = sb3.SB3VecEnv(Reusing(stock.TransformReward(inner, lambda r: r.astype(float) * 2)))
    plain.seed(0), envs.seed(0)
    kept, expected = [envs.reset()], [plain.reset()]
    for _ in range(5):
        actions = np.ones(6, int)
        wanted = plain.step(actions)
        envs.step_async(actions)
        actions[:] = 0
        with pytest.raises(RuntimeError, match="step_wait"):
            envs.step_async(actions)
        observations, rewards, _, infos = envs.step_wait()
        kept.append(observations), expected.append(wanted[0])
        assert_same(rewards, wanted[1] * 2)
        assert rewards.dtype == np.float32
        assert [info["added"] for info in infos] == list(range(6))
    assert_same(kept, expected)
    assert [info["episode"]["r"] for info in infos] == [i["episode"]["r"] for i in wanted[3]]
    assert ["game" in info for info in infos] == [True, False, False] * 2
    assert envs.get_attr("t") == [0] * 6
    with pytest.raises(RuntimeError, match="step_async"):
        envs.step_wait()
    with pytest.raises(TypeError, match="DictInfoToList"):
        sb3.SB3VecEnv(stock.DictInfoToList(same_step(Toy))).reset()


def test_a_view_of_one_team():
    factory = partial(Toy, agents=["red_0", "blue_0", "red_1"], lives={"red_1": (0, 2)})
    teams = sn.make_teams(factory, 2, autoreset_mode="SameStep")
    with pytest.raises(TypeError, match=r"view\(team, opponents\)"):
        sb3.SB3VecEnv(teams)
    view = teams.view("red", {"blue": lambda rows: np.full(len(rows), 1)})
    envs = sb3.SB3VecEnv(sn.wrappers.RecordEpisodeStatistics(view))
    envs.reset()
    envs.vector_env.set_opponent("blue", lambda rows: np.full(len(rows), 3))
    steps = [envs.step(np.array([0, 1, 2, 0])) for _ in range(5)]
    assert envs.get_attr("last_actions", 2) == [{"red_0": 2, "blue_0": 3}]
    lengths = [i["episode"]["l"] for step in steps for i in step[3] if "episode" in i]
    assert lengths == [2, 2, 5, 5]
    assert np.shape(envs.env_method("action_masks")) == (4, 4)


def test_reaching_the_copies(backend):
    with closing(sb3.make_vec(counted, 3, **backend)) as envs:
        envs.reset()
        assert envs.env_method("add", 2, times=5) == [10] * 6
        assert envs.env_method("add", 1, indices=[5, 0, 4]) == [11] * 3
        assert envs.get_attr("count") == [11, 11, 10, 10, 11, 11]
        envs.set_attr("count", 0, indices=np.int64(2))
        assert envs.get_attr("count", [3, -1]) == [0, 11]
        assert envs.get_attr("count", []) == []
        assert envs.has_attr("add") and envs.has_attr("np_random") and not envs.has_attr("nothing")
        with pytest.raises(AttributeError, match="nothing"):
            envs.get_attr("nothing")
        for bad in (6, [0, 9], 1.5, "a"):
            with pytest.raises(ValueError, match="from 0 to 5"):
                envs.env_method("add", 1, indices=bad)

        assert envs.env_is_wrapped(Counter) == envs.env_is_wrapped(Monitor) == [True] * 6
        assert envs.env_is_wrapped(BaseParallelWrapper, 1) == [True]
        assert envs.env_is_wrapped(gymnasium.Wrapper) == [False] * 6
        if backend["num_workers"]:
            assert not any(envs.env_method("has_torch"))

        envs.set_attr("count", 0)
        images, tiled = envs.get_images(), envs.render()
        assert envs.get_attr("count") == [2] * 6  # each call rendered each copy once
        assert np.shape(images) == (6, 16, 16, 3) and tiled.shape == (32, 32, 3)
        assert_same([tiled[:16, :16], tiled[:16, 16:], tiled[16:, :16]], images[::2])
        assert envs.metadata["render_fps"] == 10
    assert envs.get_attr("render_mode") == ["rgb_array"] * 6  # no copy was asked: all are closed
    envs.close()


def test_a_restart_looks_like_a_time_limit():
    envs = sb3.make_vec(Toy, 2, on_failure="restart")
    envs.reset()
    observations = envs.step(np.zeros(6, int))[0]
    envs.set_attr("limit", None, indices=0)  # its next step raises
    _, _, dones, infos = envs.step(np.zeros(6, int))
    assert dones.tolist() == [True] * 3 + [False] * 3
    assert infos[0]["restarted"] and infos[0]["TimeLimit.truncated"]
    assert_same(infos[0]["terminal_observation"], observations[0])


def test_no_images_without_a_render_mode():
    with pytest.warns(UserWarning, match="rgb_array"):
        assert sb3.make_vec(Toy).get_images() == [None] * 3


def test_seeds_and_options_hold_for_one_reset():
    envs, plain = sb3.make_vec(Toy, 2, env_kwargs={"agents": 2}), sn.make_vec(Toy, 2)
    plain.reset(seed=7)
    assert envs.seed(7) == np.repeat(plain.seeds, 2).tolist()
    for bad in (-1, 1.5):
        with pytest.raises(sn.VecEnvError, match="seed"):
            envs.seed(bad)
    options = [{"level": 1, "map": np.arange(2)} for _ in range(2)] + [{}, {}]
    envs.set_options(options)
    options[0]["level"] = 2
    with pytest.raises(ValueError, match="rows of copy 0"):
        envs.set_options(options)
    with pytest.raises(ValueError, match="options"):
        envs.set_options([{}] * 3)
    envs.reset()
    envs.reset()
    envs.set_options({"level": 3})
    envs.reset()
    envs.set_options([{"level": 4}, {"level": 5}])
    envs.reset()
    given = [
        [{"level": 1, "map": np.arange(2)}, None, {"level": 3}, {"level": 4}],
        [None, None, {"level": 3}, {"level": 5}],
    ]
    for copy, resets in enumerate(envs.get_attr("resets", [0, 2])):
        seeds = [game_seed(plain.seeds[copy], copy, number) for number in range(4)]
        assert_same(resets, list(zip(seeds, given[copy], strict=True)))
    drawn = envs.seed()
    envs.reset()
    assert envs.vector_env.seeds == drawn[::2]


@pytest.mark.parametrize("where", ["observation", "info"])
def test_action_masks_are_per_row_and_follow_autoresets(where):
    envs = sb3.make_vec(partial(Masked, where), 2)
    assert envs.has_attr("action_masks")
    envs.seed(0)
    envs.reset()
    for _ in range(20):
        masks = np.stack(envs.env_method("action_masks"))
        pairs = zip(envs.get_attr("masks"), envs.get_attr("agents"), strict=True)
        for row, (own, live) in enumerate(pairs):
            agent = envs.vector_env.row_agents[row]
            assert_same(masks[row], own[agent] if agent in live else np.ones(4))
        assert_same(envs.env_method("action_masks", indices=[4, 1]), list(masks[[4, 1]]))
        envs.step(masks.argmax(axis=1))
    assert envs.vector_env.game_count > 3
    assert not sb3.make_vec(partial(Toy, action_space=spaces.Box(0, 1))).has_attr("action_masks")


def test_vec_monitor_says_that_it_replaces_the_episode_infos():
    with pytest.warns(UserWarning, match="overwritten"):
        VecMonitor(sb3.make_vec(Toy))


@pytest.mark.parametrize("mode", ["NextStep", "Disabled"])
def test_another_autoreset_mode_is_refused_and_leaks_nothing(mode):
    built = []

    def factory():
        built.append(Toy())
        return sn.pettingzoo_env_to_vec_env(built[-1], autoreset_mode=mode)

    for refused in (
        lambda: sb3.make_vec(factory, 2),
        lambda: sb3.make_vec(factory, 2, autoreset_mode=mode),
        lambda: sb3.SB3VecEnv(sn.make_vec(Toy, autoreset_mode=mode)),
        lambda: sn.concat_vec_envs(Toy(), 2, 0, "stable_baselines3", autoreset_mode=mode),
        lambda: sn.concat_vec_envs(
            sn.pettingzoo_env_to_vec_env(Toy(), autoreset_mode=mode), 2, 0, "stable_baselines3"
        ),
    ):
        with pytest.raises(ValueError, match='autoreset_mode="SameStep"'):
            refused()
    assert [env.closes for env in built] == [1, 1]


def test_other_envs_are_refused():
    for other in (Toy(), gymnasium.make_vec("CartPole-v1"), sb3.make_vec(Toy), None):
        with pytest.raises(TypeError, match=r"sb3\.make_vec"):
            sb3.SB3VecEnv(other)


def test_without_the_extra_the_error_names_it():
    script = """
import sys
sys.modules["stable_baselines3"] = None
import supersuit_next as sn
from supersuit_next.compat import *
from tests.toys import Toy
one = pettingzoo_env_to_vec_env_v1(Toy())
concat_vec_envs_v1(one, 2).reset()
for use in (lambda: sn.sb3, lambda: concat_vec_envs_v1(one, 2, base_class="stable_baselines3")):
    try:
        use()
    except sn.VecEnvError as error:
        print(isinstance(error, ImportError), error)
assert "torch" not in sys.modules
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert [line.startswith("True") and ".[sb3]" in line for line in lines] == [True, True]


@pytest.mark.parametrize("kind", [VectorWrapper, sn.wrappers.MultiAgentVecWrapper])
@pytest.mark.parametrize("form", [np.asarray, list])
def test_masks_come_from_the_outermost_wrapper_that_has_them(kind, form):
    class NoOdd(kind):
        def action_masks(self):
            return form(self.env.action_masks() & [True, False, True, False])

    envs = sb3.SB3VecEnv(sn.wrappers.RecordEpisodeStatistics(NoOdd(same_step(Toy, 2))))
    envs.reset()
    assert envs.has_attr("action_masks")
    masks = envs.env_method("action_masks", indices=[0, 4])
    assert np.stack(masks).tolist() == [[True, False, True, False]] * 2


@pytest.mark.parametrize("wrap", [lambda envs: envs, sn.wrappers.NormalizeReward, VectorWrapper])
def test_an_adapter_of_one_copy_is_cloned_with_an_env_of_its_own(wrap):
    def play(envs):
        envs.seed(0)
        return [envs.reset(), *(envs.step(np.ones(3, int))[:3] for _ in range(7))]

    with closing(sb3.SB3VecEnv(wrap(same_step(Toy)))) as envs:
        stored, expected = pickle.dumps(envs), play(envs)
    with closing(pickle.loads(stored)) as clone:
        assert_same(play(clone), expected)
        assert clone.has_attr("score")
