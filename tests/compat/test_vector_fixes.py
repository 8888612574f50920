"""Where the vector names differ from SuperSuit on purpose, and how they mix with ours."""

from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from stable_baselines3.common.vec_env import SubprocVecEnv

import supersuit_next as ss
from supersuit_next import compat
from tests.compat.script_envs import Short
from tests.reference import assert_same, compare
from tests.toys import Toy, step_info


def concat(env, *args, **kwargs):
    return ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(env), *args, **kwargs)


@pytest.mark.parametrize("num_cpus", [0, 2])
def test_seeds_infos_and_closing_do_not_depend_on_workers(num_cpus, tmp_path):
    class Logged(Toy):
        def close(self):
            with Path(self.log).open("a") as log:
                log.write("closed\n")

    env = Logged(info=step_info)
    env.log = str(tmp_path / "log")
    env.reset(seed=1)
    with closing(concat(env, 4, num_cpus)) as envs:
        observations, infos = envs.reset()
        assert len(np.unique(observations, axis=0)) == len(infos) == 12
        assert [info["name"] for info in infos] == env.possible_agents * 4
        envs.reset(seed=np.int64(10))
        assert [resets[-1][0] for resets in envs.vector_env.get_attr("resets")] == [10, 11, 12, 13]
        with pytest.raises(ValueError, match="12"):
            envs.step(np.zeros(13, int))
        assert [each.dtype for each in envs.step([0] * 12)[1:4]] == [np.float32, bool, bool]
    envs.close()
    assert envs.closed and Path(env.log).read_text() == "closed\n" * 4


def test_the_last_info_survives_the_reset():
    envs = ss.pettingzoo_env_to_vec_env_v1(Toy(length=1, info=step_info))
    envs.reset()
    for info in envs.step([0, 0, 0])[4]:
        assert (info["t"], info["final_info"]["t"]) == (0, 1)
    adapter = concat(Toy(length=1, info=step_info), 1, base_class="stable_baselines3")
    adapter.reset(options={"level": 2})
    assert (adapter.step([0, 0, 0])[3][0]["t"], adapter.reset_infos[0]["t"]) == (1, 0)
    assert adapter.get_attr("resets")[0][0][1] == {"level": 2}


@pytest.mark.parametrize("black_death", [True, False])
def test_a_dead_agents_row_is_padding(black_death):
    factory = partial(Toy, agents=2, length=4, lives={"agent_1": (0, 2)})
    envs, env = compat.MarkovVectorEnv(factory(), black_death=black_death), factory()
    envs.reset(seed=0), env.reset(seed=0)
    steps = [envs.step([1, 1]) for _ in range(4)]
    last = [env.step(dict.fromkeys(env.agents, 1)) for _ in range(2)][1][0]["agent_1"]
    observations, rewards, terminated, truncated, infos = (
        [step[part][1] for step in steps] for part in range(5)
    )
    assert [each.any() for each in observations] == [True, False, False, True]
    assert [each > 0 for each in rewards] == [True, True, False, False]
    assert terminated == [False, True, False, False] and not any(truncated)
    padding = {"agent_mask": False}
    assert_same(infos, [{}, {"terminal_observation": last, **padding}, padding, {}])


def test_black_death_ends_on_the_true_step_with_the_true_flags():
    envs = concat(ss.black_death_v3(Toy(agents=2, length=5, lives={"agent_1": (0, 2)})), 2)
    envs.reset(seed=0)
    flags = np.array([envs.step([0] * 4)[2:4] for _ in range(5)])
    assert not flags[:4].any()
    assert flags[4].tolist() == [[False, True] * 2, [True, False] * 2]


def test_gymnasium_envs_as_rows():
    factory = partial(gymnasium.make, "CartPole-v1", max_episode_steps=2)
    single = compat.SingleVecEnv([factory])
    assert isinstance(single.gym_env, gymnasium.wrappers.TimeLimit)
    for envs in (single, ss.concat_vec_envs_v1(single, 2), ss.concat_vec_envs_v1(factory(), 2)):
        env = factory()
        assert_same(envs.reset(seed=4)[0][-1], env.reset(seed=3 + envs.num_envs)[0])
        found, expected = [(envs.step([1] * envs.num_envs), env.step(1)) for _ in range(2)][1]
        assert_same(found[4][-1], {"terminal_observation": expected[0]})
        assert_same(found[0][-1], env.reset()[0])
        assert all(envs.env_is_wrapped(gymnasium.wrappers.TimeLimit))


def test_clones_of_a_used_gymnasium_env_differ():
    env = gymnasium.make("CartPole-v1")
    env.reset(seed=0)
    assert len(np.unique(ss.gym_vec_env_v0(env, 4).reset()[0], axis=0)) == 4
    with closing(ss.stable_baselines3_vec_env_v0(env, 2, True)) as envs:
        assert isinstance(envs, SubprocVecEnv) and len(np.unique(envs.reset(), axis=0)) == 2


def test_the_outer_name_decides_the_contract():
    old = ss.pettingzoo_env_to_vec_env_v1(Toy())
    for envs in (ss.concat_vec_envs(old, 2), ss.make_vec(lambda: compat.MarkovVectorEnv(Toy()), 2)):
        assert envs.autoreset_mode is AutoresetMode.NEXT_STEP
        assert all(game.games for game in compare(envs, Toy, 12))
    assert ss.concat_vec_envs(old, 2, base_class="stable_baselines3").seed(0)[-1] > 1
    assert ss.sb3.SB3VecEnv(concat(Toy(), 2)).seed(0)[-1] > 1

    new = ss.pettingzoo_env_to_vec_env(simple_speaker_listener_v4.parallel_env(), pad=True)
    envs = ss.concat_vec_envs_v1(new, 2)
    observations, infos = envs.reset(seed=0)
    assert observations.shape == (4, *envs.observation_space.shape) and infos == [{}] * 4
    assert ss.concat_vec_envs_v1(new, 2, 0, "stable_baselines3").seed(0) == [0, 0, 1, 1]
    with pytest.raises(ValueError, match="SameStep"):
        ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env(Toy(), autoreset_mode="NextStep"), 2)


def test_direct_drive_works_through_the_old_names():
    env = ss.flatten_v0(simple_spread_v4.parallel_env())  # which is not batched
    for envs in (ss.pettingzoo_env_to_vec_env_v1(env), concat(env, 2)):
        assert envs.vector_env.stepping.path == "direct"


def test_a_subclass_with_its_own_step_is_never_bypassed():
    class Doubling(compat.MarkovVectorEnv):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, rewards * 2, *rest

    envs = Doubling(Short())
    envs.reset()
    assert envs.step([0, 0])[1].min() == 2
    envs.step_async([0, 0])
    assert envs.step_wait()[1].min() == 2
    for bypass in (
        lambda: ss.concat_vec_envs_v1(envs, 2),
        lambda: ss.concat_vec_envs(envs, 2),
        lambda: compat.SB3VecEnvWrapper(envs),
    ):
        with pytest.raises(TypeError, match=r"would skip that step\(\)"):
            bypass()


@pytest.mark.parametrize(
    ("use", "cure"),
    [
        (lambda: ss.vectorize_aec_env_v0(simple_spread_v4.env(), 2), "make_turn_based"),
        (lambda: ss.stable_baselines_vec_env_v0(None, 2), "stable_baselines3_vec_env_v0"),
        (lambda: concat(Toy(), 2, base_class="stable_baselines"), '"stable_baselines3"'),
        (lambda: ss.concat_vec_envs_v0, "concat_vec_envs_v1"),
        (lambda: ss.pettingzoo_env_to_vec_env_v0, "pettingzoo_env_to_vec_env_v1"),
        (lambda: compat.SBVecEnvWrapper, "SB3VecEnvWrapper"),
        (lambda: compat.call_wrap, "functools.partial"),
    ],
)
def test_dropped_names_say_what_to_use(use, cure):
    with pytest.raises(compat.DeprecatedWrapper, match=cure):
        use()


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda: ss.pettingzoo_env_to_vec_env_v1(simple_spread_v4.env()), "parallel_env"),
        (lambda: concat(simple_speaker_listener_v4.parallel_env(), 2), "pad"),
        (lambda: concat(Toy(), 0), "num_vec_envs"),
        (lambda: concat(Toy(), 2, num_cpus=-1), "num_cpus"),
        (lambda: concat(Toy(), 2, base_class="gym"), "base_class"),
        (lambda: concat(Toy(), 2).reset(seed=-1), "seed"),
        (lambda: concat(Toy(), 2).reset(seed=True), "seed"),
        (lambda: ss.gym_vec_env_v0(Toy(), 2), "pettingzoo_env_to_vec_env_v1"),
        (lambda: compat.ConcatVecEnv([Toy()]), "list of functions"),
        (lambda: compat.ConcatVecEnv(Toy), "list of functions"),
        (lambda: compat.SingleVecEnv([Toy, Toy]), "one factory"),
        (lambda: compat.ProcConcatVec([Toy], None, None, 4, {}), "3 rows"),
    ],
)
def test_bad_arguments(use, words):
    with pytest.raises(ss.VecEnvError, match=words):
        use()
