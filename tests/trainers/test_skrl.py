"""What skrl's agents store, under their default settings, is what a plain loop gives."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from skrl.agents.torch.dqn import DQN
from skrl.agents.torch.ppo import PPO, PPO_RNN
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, Model
from skrl.multi_agents.torch.ippo import IPPO
from skrl.multi_agents.torch.mappo import MAPPO
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.spaces.torch import compute_space_size

import supersuit_next as sn
from tests.reference import first_seeds, game_seed
from tests.shard.test_waiting import waits
from tests.toys import Toy
from tests.trainers.envs import AGENTS, MIXED

STEPS, SEED, GAMMA, LAMBDA = 20, 3, 0.99, 0.95
QUIET = {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}
ON_POLICY = {"rollouts": STEPS, "learning_epochs": 1, "mini_batches": 1, **QUIET}
# skrl 2.1's multi-agent settings refuse their own default arguments for these.
UNUSED = [
    "learning_rate_scheduler",
    *(f"{x}_preprocessor" for x in ("observation", "state", "value")),
]
WHOLE = partial(Toy, 2, (3, 7))  # everyone plays until the time limit
DYING = partial(Toy, 3, (3, 7), "random")


class Actor(CategoricalMixin, Model):
    def __init__(self, **spaces):
        Model.__init__(self, **spaces, device="cpu")
        CategoricalMixin.__init__(self)
        size = compute_space_size(self.observation_space, occupied_size=True)
        self.layer = torch.nn.Linear(size, self.num_actions)

    def compute(self, inputs, role):
        return self.layer(inputs["observations"]), {}


class Critic(DeterministicMixin, Model):
    """Its value is `worth`, and never changes."""

    def __init__(self, **spaces):
        Model.__init__(self, **spaces, device="cpu")
        DeterministicMixin.__init__(self)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def compute(self, inputs, role):
        value = inputs["observations"].sum(1, keepdim=True) + 0 * self.unused
        return value if inputs["states"] is None else value + inputs["states"][:, :1], {}


def worth(observation, state):
    return observation.sum() + (0 if state is None else state[0])


def learner(env, kind=PPO, rows=None):
    own = {f"{k}_space": getattr(env, f"{k}_space") for k in ("observation", "state", "action")}
    models, cfg = {"policy": Actor(**own), "value": Critic(**own)}, ON_POLICY
    if kind is DQN:
        models = {"q_network": Actor(**own), "target_q_network": Actor(**own)}
        cfg = {"random_timesteps": STEPS, "learning_starts": STEPS, **QUIET}
    memory = RandomMemory(memory_size=STEPS, num_envs=rows or env.num_envs, device="cpu")
    return kind(models=models, memory=memory, device="cpu", cfg=dict(cfg), **own)


def team_learner(env, kind):
    kinds = ("observation", "state", "action")
    own = {a: {f"{k}_space": getattr(env, f"{k}_space")(a) for k in kinds} for a in env.agents}
    return kind(
        possible_agents=env.possible_agents,
        models={a: {"policy": Actor(**own[a]), "value": Critic(**own[a])} for a in own},
        memories={a: RandomMemory(memory_size=STEPS, num_envs=env.num_envs) for a in own},
        cfg=ON_POLICY | {f"{name}_kwargs": None for name in UNUSED},
        **{f"{k}_spaces": getattr(env, f"{k}_spaces") for k in kinds},
    )


def train(env, agents):
    settings = {"headless": True, "disable_progressbar": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=agents, cfg={"timesteps": STEPS, **settings}).train()


def stored(memory, row):
    return {name: tensor[:, row].numpy() for name, tensor in memory.tensors.items()}


def flat(space, value):
    if isinstance(space, spaces.Dict):
        return np.hstack([flat(space[key], value and value[key]) for key in sorted(space)])
    if value is None:
        value = np.clip(0, space.low, space.high) if isinstance(space, spaces.Box) else 0
    return np.float32(value).reshape(-1)


def plain_steps(env, copy, root, actions, with_state):
    """Each agent's steps in one env, in which every agent's episode is the whole game."""
    steps, games = {agent: [] for agent in env.possible_agents}, 0

    def look(observations):
        shown = {a: flat(env.observation_space(a), observations.get(a)) for a in steps}
        return shown, np.float32(env.state()) if with_state else None

    for step in range(STEPS):
        if not env.agents:
            observations, fell = env.reset(seed=game_seed(root, copy, games))[0], set()
            games += 1
        seen, state = look(observations)
        observations, rewards, terminated, truncated, _ = env.step(
            {agent: int(actions[agent][step, 0]) for agent in env.agents}
        )
        over = not env.agents
        after, next_state = look(observations)
        fell |= {agent for agent in terminated if terminated[agent]}
        for agent, own in steps.items():
            cut_off = over and agent not in fell and any(truncated.values())
            own.append(
                SimpleNamespace(
                    observations=seen[agent],
                    states=state,
                    rewards=rewards.get(agent, 0),
                    next_observations=after[agent],
                    next_states=next_state,
                    terminated=over and not cut_off,
                    truncated=cut_off,
                )
            )
    assert games > 2
    return steps


def assert_stored(factory, by_copy, with_state):
    """`by_copy` has, for each copy, what was stored for each agent."""
    time_limits = 0
    for copy, root in enumerate(first_seeds(SEED, len(by_copy))):
        actions = {agent: own["actions"] for agent, own in by_copy[copy].items()}
        for agent, steps in plain_steps(factory(), copy, root, actions, with_state).items():
            found = by_copy[copy][agent]
            time_limits += sum(step.truncated for step in steps)
            if "returns" in found:  # on-policy: skrl adds the bootstrap to the stored reward
                np.testing.assert_allclose(found["returns"][:, 0], returns(steps), rtol=1e-4)
                del found["rewards"]
            for name in found.keys() & vars(steps[0]):
                expected = np.float32([getattr(step, name) for step in steps])
                np.testing.assert_array_equal(found[name], expected.reshape(STEPS, -1), name)
            assert ("states" in found) == with_state
    assert time_limits


def returns(steps):
    """Lambda returns, which end with their game, and bootstrap from its end at a time limit."""
    backwards = []
    for step in reversed(steps):
        future = 0 if step.terminated else worth(step.next_observations, step.next_states)
        if backwards and not (step.terminated or step.truncated):
            future += LAMBDA * (backwards[-1] - future)
        backwards.append(step.rewards + GAMMA * future)
    return backwards[::-1]


def by_rows(envs, rows):
    rows = iter(rows)
    return [{agent: next(rows) for agent in envs.possible_agents} for _ in range(envs.num_copies)]


@pytest.fixture(autouse=True)
def seeded():
    set_seed(SEED)


@pytest.mark.parametrize("kind", [PPO, DQN])
@pytest.mark.parametrize(
    ("factory", "copies", "options"),
    [
        (WHOLE, 3, {}),
        (WHOLE, 3, {"autoreset_mode": "SameStep", "with_state": True, "copy": False}),
        (partial(Toy, 1, (3, 7)), 1, {}),  # skrl resets an env of one row itself
        (DYING, 3, {"finish": "together", "with_state": True}),
        (DYING, 3, {"finish": "together", "autoreset_mode": "SameStep"}),
    ],
)
def test_single_agent_learners(kind, factory, copies, options):
    with sn.make_vec(factory, copies, **options) as envs:
        env = sn.skrl.wrap(envs)
        train(env, agent := learner(env, kind))
        rows = [stored(agent.memory, row) for row in range(envs.num_envs)]
        assert_stored(factory, by_rows(envs, rows), "with_state" in options)


def test_learners_side_by_side_each_get_their_own_rows():
    with sn.make_vec(WHOLE, 3, with_state=True) as envs:
        env = sn.skrl.wrap(envs)
        train(env, agents := [learner(env, PPO, 3), learner(env, PPO, 3)])
        rows = [stored(agent.memory, row) for agent in agents for row in range(3)]
        assert_stored(WHOLE, by_rows(envs, rows), True)


def team_run(env, kind, factory, with_state):
    train(env, agent := team_learner(env, kind))
    env.close()
    copies = range(env.num_envs)
    by_copy = [{a: stored(own, copy) for a, own in agent.memories.items()} for copy in copies]
    assert_stored(factory, by_copy, with_state)


def test_mappo_with_unequal_teams_that_die_and_join():
    env = sn.skrl.make_env(MIXED, 3, with_state=True, num_workers=2)
    assert (env.possible_agents, env.num_agents, env.num_envs) == (AGENTS, 3, 3)
    team_run(env, MAPPO, MIXED, True)


def test_ippo_on_one_copy():
    team_run(sn.skrl.make_env(MIXED), IPPO, MIXED, False)


def test_ippo_under_a_wrapper():
    envs = sn.wrappers.RecordEpisodeStatistics(sn.make_teams(MIXED, 2, finish="together"))
    team_run(sn.skrl.wrap(envs), IPPO, MIXED, False)
    assert envs.game_count["red"] > 4


@pytest.mark.parametrize("finish", ["alone", "together"])
def test_a_step_in_which_an_agent_waits_is_refused(finish):
    env = sn.skrl.make_env(waits, 2, split_agents=True, finish=finish)
    actions = dict.fromkeys(env.reset()[0], torch.zeros(2, 1))
    env.step(actions)
    with pytest.raises(sn.VecEnvError, match=r"agent 'o.* waits.*No copy"):
        env.step(actions)


def test_a_recurrent_learners_returns_end_with_their_game():
    with sn.make_vec(partial(Toy, 2, 4), 2) as envs:
        env = sn.skrl.wrap(envs)
        train(env, agent := learner(env, PPO_RNN))
    found = stored(agent.memory, 0)
    np.testing.assert_allclose(found["returns"][3::4], found["rewards"][3::4], rtol=1e-5)
    assert agent.cfg.time_limit_bootstrap and found["truncated"][3::4].all()


def test_an_agent_on_any_other_env_is_left_alone():
    with sn.make_vec(WHOLE, 2) as envs:
        assert sn.skrl.wrap(envs)
        env = wrap_env(envs, wrapper="gymnasium")
        train(env, agent := learner(env))
    assert stored(agent.memory, 0)["truncated"].any() and not agent.cfg.time_limit_bootstrap


def test_observations_changed_outside_the_wrapper_are_refused():
    with sn.make_vec(WHOLE, 2) as envs:
        env = sn.skrl.wrap(envs)
        step = env.step
        env.step = lambda actions: ((result := step(actions))[0] * 2, *result[1:])
        with pytest.raises(sn.VecEnvError, match="observation_preprocessor"):
            train(env, learner(env))


def test_padding_is_refused_before_it_is_stored():
    with sn.make_vec(partial(Toy, lives={"agent_1": (0, 2)}), 2) as envs:
        env = sn.skrl.wrap(envs)
        with pytest.raises(sn.VecEnvError, match=r"agent 'agent_1'.*finish=\"together\""):
            train(env, agent := learner(env))
        assert envs.get_attr("steps") == (2, 2) and agent.memory.memory_index == 2


def test_bad_actions_are_named_and_step_no_copy():
    env = sn.skrl.make_env(WHOLE, 2)
    env.reset()
    good = torch.zeros(2, 1)
    for own, words in [
        ({}, r"add \['agent_1'\]"),
        ({"agent_1": torch.zeros(3, 1)}, r"'agent_1' to be a tensor of shape \(2, 1\)"),
        ({"agent_1": good + 9}, "copy 0, agent 'agent_1'"),
    ]:
        with pytest.raises(sn.VecEnvError, match=words):
            env.step({"agent_0": good} | own)
    env.step({"agent_0": good, "agent_1": good})
    assert env.get_attr("steps") == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"observation_space": spaces.Dict(x=spaces.MultiBinary(2))}, r"observation\['x'\] of"),
        ({"observation_space": spaces.Text(3)}, "observation of 'agent_0' is Text"),
        ({"action_space": spaces.Discrete(3, start=-1)}, "action of 'agent_0'"),
        ({"action_space": spaces.MultiDiscrete([[2, 2], [2, 2]])}, "action of 'agent_0'"),
    ],
)
def test_a_space_that_skrl_cannot_hold_is_named(arguments, words):
    with pytest.raises(sn.VecEnvError, match=words):
        sn.skrl.make_env(Toy, env_kwargs=arguments)


def test_disabled_autoreset_is_refused():
    with pytest.raises(sn.VecEnvError, match="Disabled"):
        sn.skrl.make_env(Toy, autoreset_mode="Disabled")
