"""What earlier releases pickled still loads, and works as the same objects made now do."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pettingzoo import AECEnv

import supersuit_next as sn
from supersuit_next import compat, wrappers
from tests.package.pickles_script import objects, spread
from tests.package.results_script import results
from tests.package.wrappers_script import adapter, played, stack
from tests.reference import assert_same

FILE = Path(__file__).with_name("released_results.pkl")
PICKLES = pickle.loads(FILE.with_name("released_objects.pkl").read_bytes())


def test_they_equal_what_the_same_calls_give_now():
    assert b"supersuit_next._vector_env" in FILE.read_bytes()  # a module of that release
    old, new = pickle.loads(FILE.read_bytes()), results()
    assert [type(each) for each in old.values()] == [getattr(sn, name) for name in new]
    for name in ("InfoBatch", "ReadyBatch", "ReadyTeams", "Estimate"):
        assert_same(old[name], new[name])
    for name in ("Evaluation", "EnvError"):
        assert_same(vars(old[name]), {key: vars(new[name])[key] for key in vars(old[name])})
    assert str(old["Evaluation"]) == str(new["Evaluation"])
    assert old["Evaluation"].final_infos is old["Evaluation"].opponent_returns is None
    assert str(old["DirectDriveReport"]) == str(new["DirectDriveReport"])


def test_they_load_before_the_package_is_imported():
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'))"
    subprocess.run([sys.executable, "-c", script, FILE], check=True)


@pytest.fixture(scope="module")
def new():
    return objects()


def old(name):
    """The stored object, after a second round of pickling."""
    return pickle.loads(pickle.dumps(pickle.loads(PICKLES[name])))


def test_errors_and_small_results(new):
    assert [(type(x), x.args) for x in old("errors")] == [(type(x), x.args) for x in new["errors"]]
    for name in ("Stepping", "BatchedResult", "Change"):
        assert type(old(name)) is type(new[name])
        assert_same(old(name)[:11], new[name][:11])
    assert not old("Change").lost.any()


@pytest.mark.parametrize("name", ["RandomPolicy", "OpponentPool", "FrozenPolicy"])
def test_policies(new, name):
    envs, policies = sn.make_vec(spread, 2), (old(name), new[name])
    assert_same(*(sn.evaluate(envs, policy, 4, seed=0).returns for policy in policies))
    assert_same(*(getattr(policy, "wins", 0) for policy in policies))


@pytest.mark.parametrize("name", [name for name in PICKLES if name.startswith("preprocessed")])
def test_envs_in_preprocessing_wrappers(new, name):
    def play(env):
        make = sn.make_turn_based if isinstance(env, AECEnv) else sn.make_vec
        return sn.evaluate(make(env), sn.RandomPolicy(), 2, seed=0).returns, env.reset(seed=0)

    assert type(pickle.loads(PICKLES[name])) is type(new[name])
    assert_same(play(old(name)), play(new[name]))


@pytest.mark.parametrize("name", [name for name in PICKLES if name.startswith("one copy")])
def test_vector_envs_of_one_copy(new, name):
    def play(envs):
        return [envs.reset(seed=0)[0], *(envs.step(np.arange(3))[:4] for _ in range(6))]

    assert_same(play(old(name)), play(new[name]))


def test_vector_wrappers_keep_their_settings_and_statistics():
    loaded = pickle.loads(FILE.with_name("released_wrappers.pkl").read_bytes())
    envs, adapted = pickle.loads(pickle.dumps(loaded))
    assert_same(played(envs), played(stack()))
    assert envs.env.bonus == 3

    def play(envs):
        envs.seed(0)
        return [envs.reset(), *(envs.step(np.arange(3))[:3] for _ in range(6))]

    assert_same(play(adapted), play(adapter()))


def test_a_model_file_goes_on_learning():
    from stable_baselines3 import PPO

    model = PPO.load(io.BytesIO(old("model file")), env=sn.sb3.make_vec(spread))
    assert model.learn(12, reset_num_timesteps=False).num_timesteps == 24


def test_public_classes_pickle_under_their_public_names():
    for module in (sn, wrappers, compat, sn.sb3):
        for name in module.__all__:
            if isinstance(kind := getattr(module, name), type):
                assert f"c{module.__name__}\n{name}\n".encode() in pickle.dumps(kind, protocol=0)
