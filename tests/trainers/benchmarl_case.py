"""The manual's task class trains BenchMARL's MAPPO and QMIX. `.ci/run` runs this file by name.

BenchMARL needs an older TorchRL than the other tests use, so it cannot be in the dev extra:

    pip install --no-deps --target old benchmarl==1.5.2 torchrl==0.11.1 tensordict==0.11.0
    PYTHONPATH=old pytest tests/trainers/benchmarl_case.py
"""

import re
import sys
from functools import partial
from types import ModuleType

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.test_docs import ROOT
from tests.toys import Toy

# BenchMARL and the older TorchRL use much that has been deprecated.
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:size_average and reduce"
)

PAGE = (ROOT / "docs/torchrl.md").read_text(encoding="utf-8")
TASK_CLASS, TRAINING = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The task class, in a module where pickle finds it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := ModuleType("page"))
    exec(TASK_CLASS, vars(module))
    return module


def shortened(config):
    config.on_policy_collected_frames_per_batch = config.off_policy_collected_frames_per_batch = 100
    config.on_policy_n_envs_per_worker = config.off_policy_n_envs_per_worker = 4
    config.on_policy_n_minibatch_iters = config.off_policy_n_optimizer_steps = 2
    config.max_n_frames = config.evaluation_interval = 200
    config.evaluation_episodes = 2
    return config


def test_the_manuals_training_script(page, tmp_path):
    assert TRAINING.count("config=config") == 1
    page.shortened = shortened
    exec(TRAINING.replace("config=config", "config=shortened(config)"), vars(page))
    logs = sorted(tmp_path.glob("**/collection_reward_episode_reward_mean.csv"))
    assert [log.relative_to(tmp_path).parts[0].split("_")[0] for log in logs] == ["mappo", "qmix"]
    for log in logs:
        returns = np.loadtxt(log, delimiter=",")[:, 1]
        assert len(returns) == 2
        assert ((returns > -60) & (returns < -10)).all()


class Strict(Toy):
    """Has masks, and raises on an illegal action."""

    def action_masks(self):
        return np.arange(4) != self.t % 4

    def step(self, actions):
        assert self.t % 4 not in actions.values()
        return super().step(actions)


def two_teams(continuous, num_copies, **options):
    seen = spaces.Dict(near=spaces.Box(-1, 1, (2,)), far=spaces.Box(-1, 1, (3,)))
    kind, acts = (Toy, spaces.Box(-1, 1, (2,))) if continuous else (Strict, None)
    agents, lives = ["red_0", "red_1", "blue_0"], {"red_1": (0, 2)}
    game = partial(kind, agents, (4, 7), lives, seen, acts)
    return sn.torchrl.make_env(game, num_copies, with_state=True, **options)


@pytest.mark.parametrize(("name", "continuous"), [("Mappo", 0), ("Qmix", 0), ("Mappo", 1)])
def test_unequal_teams_with_deaths_masks_and_dict_observations(page, name, continuous):
    from benchmarl import algorithms
    from benchmarl.experiment import Experiment, ExperimentConfig
    from benchmarl.models import MlpConfig

    make_env = partial(two_teams, continuous)
    task = page.Task("toy", {"make_env": make_env, "max_steps": 7, "continuous": continuous})
    config = shortened(ExperimentConfig.get_from_yaml())
    config.loggers, config.off_policy_init_random_frames = ["csv"], 100
    algorithm = getattr(algorithms, f"{name}Config").get_from_yaml()
    experiment = Experiment(task, algorithm, MlpConfig.get_from_yaml(), seed=0, config=config)
    before = [weights.clone() for weights in experiment.policy.parameters()]
    experiment.run()

    for old, new in zip(before, experiment.policy.parameters(), strict=True):
        assert new.isfinite().all() and (old != new).any()
    stored = experiment.replay_buffers["red"][:]
    over = stored["next", "done"][:, 0]
    assert over.any() and stored["red", "mask"].all()
    assert (stored["next", "red", "done"][..., 0] == over[:, None]).all()
    assert stored["next", "red", "terminated"][over, :, 0].unique(dim=0).tolist() == [[False, True]]
    assert stored["next", "red", "observation", "near"][over, 0].all()  # and not padding
