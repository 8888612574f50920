"""skrl's PPO stores the plain loop's values, with and without a global state."""

from functools import partial

import numpy as np
import pytest
import torch
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import wrap_env
from skrl.envs.wrappers.torch.gymnasium_envs import GymnasiumWrapper
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, Model
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed

import supersuit_next as sn
from tests.reference import assert_same
from tests.toys import Toy
from tests.vector.teams.loop import Loop

STEPS = 24
FACTORY = partial(Toy, 3, (3, 7), "random")


class Linear(Model):
    def __init__(self, spaces, key, outputs):
        Model.__init__(self, **spaces, device="cpu")
        size = self.num_states if key == "states" else self.num_observations
        self.key, self.layer = key, torch.nn.Linear(size, outputs)

    def compute(self, inputs, role):
        return self.layer(inputs[self.key]), {}


class Actor(CategoricalMixin, Linear):
    def __init__(self, spaces):
        Linear.__init__(self, spaces, "observations", 4)
        CategoricalMixin.__init__(self)


class Critic(DeterministicMixin, Linear):
    def __init__(self, spaces):
        Linear.__init__(self, spaces, "states" if spaces["state_space"] else "observations", 1)
        DeterministicMixin.__init__(self)


class StatePerRow(GymnasiumWrapper):
    def state(self):
        return super().state()[self.row_copies]


def train(env):
    """Collect a rollout and learn from it. Return a function that gives what was stored."""
    spaces = {f"{k}_space": getattr(env, f"{k}_space") for k in ("observation", "state", "action")}
    memory = RandomMemory(memory_size=STEPS, num_envs=env.num_envs, device="cpu")
    quiet = {"write_interval": 0, "checkpoint_interval": 0}
    agent = PPO(
        models={"policy": Actor(spaces), "value": Critic(spaces)},
        memory=memory,
        device="cpu",
        cfg={"rollouts": STEPS, "learning_epochs": 1, "mini_batches": 1, "experiment": quiet},
        **spaces,
    )
    settings = {"headless": True, "disable_progressbar": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=agent, cfg={"timesteps": STEPS, **settings}).train()
    return lambda name: memory.get_tensor_by_name(name).numpy()


@pytest.mark.parametrize("with_state", [False, True])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_rollout(mode, with_state):
    set_seed(0)
    with sn.make_vec(FACTORY, 3, autoreset_mode=mode, with_state=with_state) as envs:
        env = StatePerRow(envs) if with_state else wrap_env(envs, wrapper="gymnasium")
        stored = train(env)
        assert with_state or (env.state_space is None and env.state() is None)
        seeds = [resets[0][0] for resets in envs.get_attr("resets")]
        loop, agents = Loop(envs, FACTORY, seeds=seeds), envs.possible_agents
    for step in range(STEPS):
        shown = [np.zeros(2) if r.observation is None else r.observation for r in loop.rows(agents)]
        assert_same(stored("observations")[step], shown)
        if with_state:
            states = [loop.games[copy].state for copy in envs.row_copies]
            assert_same(stored("states")[step], np.array(states, np.float32))
        loop.step([(agents, envs.single_action_space, stored("actions")[step, :, 0])])
        for name, field in [("rewards", "reward"), ("terminated",) * 2, ("truncated",) * 2]:
            assert stored(name)[step, :, 0].tolist() == [
                getattr(r, field) for r in loop.rows(agents)
            ]
    assert all(game.games > 2 and game.early_deaths for game in loop.games)


def test_a_state_per_copy_is_not_stored_for_the_wrong_rows():
    with sn.make_vec(FACTORY, 3, with_state=True) as envs:
        env = wrap_env(envs, wrapper="gymnasium")
        with pytest.raises(RuntimeError, match="size"):
            train(env)
        assert env.state().shape == (3, 2)
