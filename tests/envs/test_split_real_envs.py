"""`split_agents=True` on other people's envs, row by row."""

import gymnasium
import numpy as np
import pytest

import supersuit_next as sn
from tests.envs.own_envs import ByHand
from tests.reference import MODES, compare

pytestmark = pytest.mark.filterwarnings("ignore:.*WARN")  # Gymnasium's checker expects one agent

FORAGING = "lbforaging:Foraging-5x5-2p-1f-v3"
THEIR_IDS = {}


@pytest.fixture(autouse=True)
def ids_stay_here():
    """These packages register 2,000 ids, which would slow the start of every later worker."""
    before = set(gymnasium.registry)
    gymnasium.registry.update(THEIR_IDS)
    yield
    for name in gymnasium.registry.keys() - before:
        THEIR_IDS[name] = gymnasium.registry.pop(name)


def hold_to_a_loop(name, kwargs, steps, wrap=lambda env: env, **options):
    def make():
        return wrap(gymnasium.make(name, **kwargs))

    with sn.make_vec(make, 2, split_agents=True, **options) as envs:
        games = compare(envs, lambda: ByHand(make()), steps)
    assert all(game.games for game in games)
    return games


@pytest.mark.parametrize("mode", MODES)
def test_lbforaging(backend, mode):
    with sn.make_vec(FORAGING, 3, split_agents=True, autoreset_mode=mode, **backend) as envs:
        assert envs.possible_agents == ["agent_0", "agent_1"]
        games = compare(envs, lambda: ByHand(gymnasium.make(FORAGING)), 145)
    assert sum(game.games for game in games) > 6  # more than time alone ends: food was eaten


def test_rware():
    hold_to_a_loop("rware:rware-tiny-4ag-v2", {"max_steps": 12}, 30, autoreset_mode="SameStep")


class SeededInfo(gymnasium.Wrapper):
    """highway-env puts an unseeded sample of its actions in the info of a reset."""

    def reset(self, **kwargs):
        observations, info = self.env.reset(**kwargs)
        return observations, {**info, "action": None}


@pytest.mark.parametrize("version", ["v0", "v1"])  # one reward and flag for all, or one for each
def test_highway_env(version):
    config = {"initial_vehicle_count": 1, "spawn_probability": 0, "simulation_frequency": 3}
    name = f"highway_env:intersection-multi-agent-{version}"
    options = {"autoreset_mode": "SameStep", "finish": "alone"}  # v1 pays cars that have arrived
    games = hold_to_a_loop(name, {"config": config}, 28, SeededInfo, **options)
    assert any(game.early_deaths for game in games) == (version == "v1")


def test_without_the_option_the_error_names_it():
    with sn.make_vec(FORAGING) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match=r"Copy 0.*split_agents=True"):
            envs.step(envs.action_space.sample())


def test_sb3_trains_on_it():
    from stable_baselines3 import PPO

    from supersuit_next import sb3

    envs = sb3.make_vec(FORAGING, 2, split_agents=True, agent_id=True)
    model = PPO("MlpPolicy", envs, n_steps=16, batch_size=64, n_epochs=1, seed=0).learn(64)
    assert envs.num_envs == 4 and np.all(model.rollout_buffer.observations[..., -2:].sum(-1) == 1)
