"""The vector names give the spaces and values of the installed SuperSuit."""

import copy
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import supersuit
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from mpe2 import simple_spread_v4
from stable_baselines3.common.vec_env import VecEnv
from supersuit.vector import vector_constructors
from supersuit.vector.sb3_vector_wrapper import SB3VecEnvWrapper

import supersuit_next as ss
from supersuit_next import compat
from tests.compat.vector_toys import InOrder, one_copy
from tests.reference import assert_same

NESTED = spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.MultiBinary(3))
FACTORIES = {
    "toy": InOrder,
    "nested": partial(InOrder, observation_space=NESTED, action_space=NESTED),
    "spread": partial(simple_spread_v4.parallel_env, max_cycles=4),
    "continuous": partial(simple_spread_v4.parallel_env, max_cycles=4, continuous_actions=True),
}


def assert_same_spaces(ours, theirs):
    for name in ("observation_space", "action_space", "num_envs"):
        assert getattr(ours, name) == getattr(theirs, name)


def assert_same_run(ours, theirs):
    assert isinstance(ours, gymnasium.vector.VectorEnv)
    assert_same_spaces(ours, theirs)
    assert ours.render_mode == theirs.render_mode
    assert ours.metadata.items() >= theirs.metadata.items()
    assert_same(ours.reset(5, {"level": 1}), theirs.reset(5, {"level": 1}))
    actions, endings = batch_space(ours.action_space, ours.num_envs), 0
    actions.seed(0)
    for step in range(12):
        action = actions.sample()
        if step % 2:
            ours.step_async(action)
        found = ours.step_wait() if step % 2 else ours.step(action)
        assert isinstance(found[4], list)
        assert_same(found, theirs.step(copy.deepcopy(action)))
        endings += "terminal_observation" in found[4][-1]
    assert endings > 1
    if ours.render_mode:
        assert_same(ours.render(), theirs.render())
    assert ours.env_is_wrapped(gymnasium.Wrapper) == theirs.env_is_wrapped(gymnasium.Wrapper)


def concat(library, factory, *args, **kwargs):
    one = library.pettingzoo_env_to_vec_env_v1(parallel_env=factory())
    return library.concat_vec_envs_v1(one, *args, **kwargs)


def always(env):
    return lambda: env


def test_every_public_name_is_here():
    for module in (supersuit, supersuit.vector):
        for name, value in vars(module).items():
            if callable(value) and not name.startswith("_"):
                assert callable(getattr(ss if module is supersuit else compat, name))


@pytest.mark.parametrize("factory", FACTORIES.values(), ids=FACTORIES)
def test_the_two_usual_calls(factory):
    assert_same_run(*(each.pettingzoo_env_to_vec_env_v1(factory()) for each in (ss, supersuit)))
    assert_same_run(*(concat(each, factory, num_vec_envs=3) for each in (ss, supersuit)))


def test_workers_give_what_supersuit_gives_without():
    with closing(concat(ss, InOrder, 4, num_cpus=2)) as ours:
        assert isinstance(ours, compat.ProcConcatVec) and ours.vector_env.num_workers == 2
        assert_same_run(ours, concat(supersuit, InOrder, 4))


def test_the_classes():
    def made(vector, args):
        one = vector.MarkovVectorEnv(par_env=InOrder(), black_death=False)
        assert isinstance(one.par_env, InOrder)
        both = (
            vector.ConcatVecEnv(*args(one, 2)),
            vector.MakeCPUAsyncConstructor(1)(*args(one, 3)),
        )
        assert [type(each.par_env) for each in both[0].vec_envs] == [InOrder] * 2
        return one, *both

    ours = made(compat, compat.vec_env_args)
    theirs = made(supersuit.vector, vector_constructors.vec_env_args)
    for pair in zip(ours, theirs, strict=True):
        assert_same_run(*pair)


@pytest.mark.parametrize(
    ("make", "copies"),
    [
        (lambda *spaces: compat.MakeCPUAsyncConstructor(2)([one_copy] * 3, *spaces), 3),
        (lambda *spaces: compat.ProcConcatVec([always(one_copy())] * 2, *spaces, 6, {}), 2),
        (
            lambda *spaces: compat.ProcConcatVec(
                [partial(compat.ConcatVecEnv, [one_copy] * 2), one_copy], *spaces, 9, {}
            ),
            3,
        ),
    ],
)
def test_the_classes_with_workers(make, copies):
    theirs = concat(supersuit, InOrder, copies)
    with closing(make(theirs.observation_space, theirs.action_space)) as ours:
        assert ours.vector_env.num_workers == 2
        assert_same_run(ours, theirs)


def test_a_concatenation_can_be_concatenated():
    assert_same_run(ss.concat_vec_envs_v1(concat(ss, InOrder, 2), 3), concat(supersuit, InOrder, 6))


@pytest.mark.parametrize("directly", [False, True])
def test_stable_baselines3(directly):
    if directly:
        ours = compat.SB3VecEnvWrapper(concat(ss, InOrder, 2))
        theirs = SB3VecEnvWrapper(concat(supersuit, InOrder, 2))
    else:
        ours, theirs = (
            concat(each, InOrder, 2, 1, "stable_baselines3") for each in (ss, supersuit)
        )
    assert isinstance(ours, VecEnv)
    assert_same_spaces(ours, theirs)
    assert ours.unwrapped.metadata["name"] == theirs.unwrapped.metadata["name"]
    assert isinstance(ours.venv.vec_envs[1].par_env, InOrder)
    assert_same(ours.reset(seed=5), theirs.venv.reset(seed=5)[0])  # its own seed() fails
    endings = 0
    for actions in np.random.default_rng(0).integers(4, size=(12, 6)):
        *found, infos = ours.step(actions)
        *expected, wanted = theirs.step(actions)
        assert_same(found, expected)
        for info, first, done, other in zip(infos, ours.reset_infos, found[2], wanted, strict=True):
            merged = {**info, **first} if done else info
            assert merged.pop("agent_mask") and merged.pop("TimeLimit.truncated") == done
            assert_same(merged, other)
            endings += done
    assert endings > 6
    assert_same(ours.render(), theirs.venv.render())


@pytest.mark.parametrize(
    ("name", "multiprocessing"),
    [("gym_vec_env_v0", False), ("gym_vec_env_v0", True), ("stable_baselines3_vec_env_v0", False)],
)
def test_clones_of_a_gymnasium_env(name, multiprocessing):
    def run(library):
        env = gymnasium.make("CartPole-v1", max_episode_steps=5)
        with closing(getattr(library, name)(env, 2, multiprocessing=multiprocessing)) as envs:
            first = (envs.seed(1), envs.reset()) if isinstance(envs, VecEnv) else envs.reset(seed=1)
            return envs, [first, *(envs.step(np.array([0, 1])) for _ in range(12))]

    (ours, found), (theirs, expected) = run(ss), run(supersuit)
    assert type(ours) is type(theirs)
    assert_same_spaces(ours, theirs)
    assert_same(found, expected)
    assert np.any(found[5][-2])  # the time limit
