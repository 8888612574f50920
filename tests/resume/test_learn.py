"""However often `sb3.learn` is killed, it ends where `model.learn` does."""

import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common import callbacks
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import supersuit_next as sn
from tests.engine.faults.helpers import ROOT
from tests.resume.test_checkpoints import DRIFT, Steered, six_rows, weights
from tests.resume.test_vector_env import Levels
from tests.shard.test_waiting import waits

TOTAL, EVERY = 120, 24  # a step of the env is 6
Nested = partial(Levels, observation_space=spaces.Dict(a=spaces.Box(-1, 1, (2,))))


def falling(left):
    return 0.01 + 0.05 * left


def build(kind, game=Levels, wrap=lambda envs: envs, policy="MlpPolicy", network=(), **settings):
    envs = wrap(six_rows(game))
    settings = {"seed": 0, "learning_rate": falling, "device": "cpu"} | settings
    return kind(policy, envs, policy_kwargs={"net_arch": [4], **dict(network)}, **settings)


def stacked(envs):
    return VecFrameStack(VecNormalize(envs), 2)


proximal = partial(build, n_steps=4, batch_size=12, n_epochs=1, clip_range=falling)
# The buffer is full before the end, and the first checkpoint falls within the random actions.
replaying = partial(build, buffer_size=66, learning_starts=30, batch_size=4, train_freq=2)
q_learning = partial(replaying, target_update_interval=42, exploration_fraction=0.9)
ppo = partial(proximal, PPO)
MODELS = {  # agents die and join late in every game but `waits`
    "PPO with gSDE": partial(ppo, Steered, stacked, use_sde=True),
    "PPO with waits": partial(ppo, waits, stacked),
    "A2C": partial(build, A2C, n_steps=1),
    "MaskablePPO": partial(proximal, MaskablePPO),
    "RecurrentPPO": partial(
        proximal, RecurrentPPO, waits, policy="MlpLstmPolicy", network={"lstm_hidden_size": 2}
    ),
    "DQN": partial(q_learning, DQN, Nested, VecNormalize, "MultiInputPolicy"),
    "DQN with n steps": partial(q_learning, DQN, waits, n_steps=3),
    "QRDQN": partial(q_learning, QRDQN, network={"n_quantiles": 3}),
    "SAC with gSDE": partial(replaying, SAC, Steered, use_sde=True),
    "TD3": lambda: replaying(TD3, Steered, action_noise=DRIFT(), policy_delay=3),
}


class Killed(BaseException):
    pass


def killer(steps):
    """A callback that ends the run at this step of the env."""
    calls = count(1)

    def on_step(*_):
        if next(calls) == steps:
            raise Killed
        return True

    return callbacks.ConvertCallback(on_step)


def killed_often(make, path, own=lambda model: [], total=TOTAL):
    """Run the job until it ends. Return the last run's model and its own callbacks."""
    for run in range(20):
        model = make()
        with suppress(Killed):
            callback = [*(made := own(model)), killer(7)]
            sn.sb3.learn(model, total, checkpoint=path, save_every=EVERY, callback=callback)
            assert run >= 2
            return model, made
    raise AssertionError("The job makes no progress.")


@pytest.mark.parametrize("name", MODELS)
def test_a_job_ends_on_the_weights_of_an_unbroken_run(name, tmp_path):
    make = MODELS[name]
    resumed, _ = killed_often(make, tmp_path / "run.pt")
    unbroken = make().learn(TOTAL)
    assert weights(resumed) == weights(unbroken) != weights(make())
    returns = [[info["r"] for info in model.ep_info_buffer] for model in (resumed, unbroken)]
    assert returns[0] == returns[1] != []


def test_a_job_that_is_killed_while_it_saves_goes_on_from_the_last_checkpoint(tmp_path):
    path, make = tmp_path / "run.pt", MODELS["DQN"]
    script = f"""
import os, signal, torch, supersuit_next as sn
from tests.resume.test_learn import MODELS
torch.set_num_threads({torch.get_num_threads()})  # the weights' last bits depend on it
model, fsync = MODELS["DQN"](), os.fsync
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL) if model.num_timesteps > 80 else None
sn.sb3.learn(model, {TOTAL}, checkpoint={str(path)!r}, save_every={EVERY})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == -9
    assert len(list(tmp_path.iterdir())) == 2  # the checkpoint, and the draft of the next
    resumed = sn.sb3.learn(make(), TOTAL, checkpoint=path, callback=killer(9))
    assert weights(resumed) == weights(make().learn(TOTAL))
    assert list(tmp_path.iterdir()) == [path]


def test_a_finished_job_is_only_loaded_and_a_larger_total_trains_on(tmp_path):
    path, make = tmp_path / "run.pt", partial(ppo, Steered, use_sde=True, clip_range=0.2)
    finished = sn.sb3.learn(make(learning_rate=0.01), 40.0, checkpoint=path)
    content = path.read_bytes()
    again = sn.sb3.learn(make(), 40, checkpoint=path, callback=killer(1))
    assert (weights(again), again.num_timesteps) == (weights(finished), 48)
    assert path.read_bytes() == content
    longer = sn.sb3.learn(make(learning_rate=0.01), 96, checkpoint=path)
    assert weights(longer) == weights(make(learning_rate=0.01).learn(96))


def test_a_larger_total_stretches_the_schedules(tmp_path):
    make = partial(q_learning, DQN)
    sn.sb3.learn(make(), 48, checkpoint=tmp_path / "run.pt")
    with pytest.raises(Killed):
        sn.sb3.learn(model := make(), 600, checkpoint=tmp_path / "run.pt", callback=killer(3))
    assert model.exploration_rate == pytest.approx(1 - 0.95 * 60 / (0.9 * 600))


class Plan:
    level = 0


class Curriculum(callbacks.BaseCallback):
    """It steers the training by all the kinds of things that a callback may remember."""

    def __init__(self, log, gain=1.0):
        super().__init__()
        self.log, self.gain, self.plan, self.counts = log, gain, Plan(), defaultdict(list)
        self.generator, self.network = np.random.default_rng(0), torch.nn.Linear(1, 1)
        self.output = sys.stdout

    def _on_training_start(self):
        self.next_level = self.num_timesteps + 30
        self.training_env.set_attr("bonus", 0.5)

    def _on_rollout_start(self):
        self.model.ent_coef += self.gain * torch.rand(()).item()

    def _on_step(self):
        self.network.bias.data += 1
        if self.num_timesteps >= self.next_level:
            self.next_level, self.plan.level = self.next_level + 30, self.plan.level + 1
            self.counts[self.plan.level].append(self.n_calls)
            self.log.append(self.plan.level + self.generator.random() + self.network.bias.item())
            self.training_env.set_attr("bonus", self.log[-1])
        return True


class Opaque(callbacks.BaseCallback):
    def __init__(self):
        super().__init__()
        self.numbers = count()

    def _on_step(self):
        self.model.vf_coef = 1 / (1 + next(self.numbers))
        return True

    def get_state(self):
        return self.n_calls

    def set_state(self, state):
        self.numbers = count(state)


def test_callbacks_go_on_where_they_were(tmp_path):
    def own(folder, model):
        (games := sn.sb3.make_vec(Levels)).seed(1)
        scoring = {"n_eval_episodes": 3, "eval_freq": 5, "deterministic": False, "verbose": 0}
        return [
            Curriculum([]),
            callbacks.EvalCallback(games, log_path=folder, **scoring),
            callbacks.CheckpointCallback(9, folder),
            Opaque(),
        ]

    resumed, after = killed_often(ppo, tmp_path / "run.pt", partial(own, tmp_path / "resumed"))
    unbroken = ppo()
    unbroken.learn(TOTAL, expected := own(tmp_path / "unbroken", unbroken))
    assert weights(resumed) == weights(unbroken)
    assert (after[0].log, after[0].counts) == (expected[0].log, expected[0].counts)
    assert after[1].evaluations_results == expected[1].evaluations_results
    assert after[1].evaluations_timesteps == [30, 60, 90, 120]
    assert after[1].best_mean_reward == expected[1].best_mean_reward
    names = {file.name for file in (tmp_path / "resumed").glob("*.zip")}
    assert names == {"rl_model_54_steps.zip", "rl_model_108_steps.zip"}


class Annealing(callbacks.BaseCallback):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def _on_step(self):
        if self.n_calls == 2:
            self.model.lr_schedule = self.rate
        return True


def test_a_constant_that_a_callback_sets_for_a_schedule_comes_back(tmp_path):
    make, path = partial(ppo, clip_range=0.2), tmp_path / "run.pt"
    resumed, _ = killed_often(make, path, lambda model: [Annealing(lambda _: 0.001)])
    assert weights(resumed) == weights(make().learn(TOTAL, Annealing(lambda _: 0.001)))
    sn.sb3.learn(resumed, TOTAL + EVERY, checkpoint=path)  # it lasts through a further stage
    assert sn.sb3.learn(make(), TOTAL, checkpoint=path).lr_schedule(0.5) == 0.001
    with pytest.raises(TypeError, match=r"PPO's 'lr_schedule'.*set_state"):
        sn.sb3.learn(make(), EVERY, checkpoint=tmp_path / "b.pt", callback=Annealing(falling))


def test_a_list_that_would_be_lost_needs_get_state(tmp_path):
    class League(callbacks.BaseCallback):
        def _on_training_start(self):
            self.past = []

        def _on_step(self):
            self.past.append(sn.RandomPolicy())
            return True

    learn = partial(sn.sb3.learn, total_timesteps=EVERY, checkpoint=tmp_path / "run.pt")
    with pytest.raises(TypeError, match=r"League's 'past'.*set_state"):
        learn(ppo(), callback=League())
    League.get_state, League.set_state = lambda self: None, lambda self, state: None
    assert learn(ppo(), callback=League()).num_timesteps == EVERY


def test_a_job_that_follows_another_of_its_length_is_not_taken_for_that_one(tmp_path):
    def script(total):
        model = sn.sb3.learn(ppo(), EVERY, checkpoint=tmp_path / "first.pt")
        return sn.sb3.learn(model, total, checkpoint=tmp_path / "second.pt")

    script(EVERY)
    assert script(2 * EVERY)._n_updates == 3


def test_the_file_of_another_seed_or_env_changes_nothing(tmp_path):
    learn = partial(sn.sb3.learn, total_timesteps=48, checkpoint=tmp_path / "run.pt")
    learn(ppo(), callback=Curriculum([]))
    wider = ppo(wrap=lambda _: sn.sb3.make_vec(Levels, 4, resumable=True))
    for model, message in ((ppo(seed=1), "seed=0.*seed=1"), (wider, "num_copies 2")):
        with pytest.raises(ValueError, match=message):
            learn(model, callback=Curriculum(log := []))
        assert (log, model.ent_coef) == ([], 0)


def test_a_later_run_may_change_a_callbacks_settings_and_add_another(tmp_path):
    learn = partial(sn.sb3.learn, checkpoint=tmp_path / "run.pt")
    learn(ppo(), 48, callback=Curriculum([]))
    learn(ppo(), 72, callback=[Opaque(), curriculum := Curriculum(log := [], gain=2.0)])
    assert (curriculum.gain, curriculum.n_calls, len(log)) == (2.0, 12, 2)


def test_what_a_callback_makes_on_first_use_must_exist_for_a_load(tmp_path):
    class Lazy(callbacks.BaseCallback):
        best = None

        def _on_step(self):
            self.best = self.best or torch.nn.Linear(1, 1)
            return True

    def again(**methods):
        callback = type("Lazy", (Lazy,), methods)()
        sn.sb3.learn(ppo(), 24, checkpoint=tmp_path / "run.pt", callback=callback)
        return callback.best

    first = again()
    with pytest.raises(ValueError, match=r"Lazy's 'best'.*_on_training_start.*set_state"):
        again()
    assert again(_on_training_start=Lazy._on_step).bias == first.bias
    assert again(get_state=lambda self: None, set_state=lambda self, state: None) is None


def test_the_same_objects_go_back_to_the_checkpoint(tmp_path):
    learn = partial(sn.sb3.learn, checkpoint=tmp_path / "run.pt", save_every=EVERY)
    model, curriculum = ppo(), Curriculum([])
    with pytest.raises(Killed):
        learn(model, TOTAL, callback=[curriculum, killer(7)])
    learn(model, TOTAL, callback=curriculum)
    assert weights(model) == weights(ppo().learn(TOTAL, Curriculum([])))


def test_a_job_that_a_callback_stops_ends_there_in_every_run(tmp_path):
    def stop(model=None):
        return [callbacks.StopTrainingOnMaxEpisodes(3)]

    unbroken = ppo().learn(10 * TOTAL, stop())
    first, _ = killed_often(ppo, tmp_path / "run.pt", stop, 10 * TOTAL)
    again = sn.sb3.learn(ppo(), 10 * TOTAL, checkpoint=tmp_path / "run.pt", callback=stop())
    assert weights(first) == weights(again) == weights(unbroken)
    assert first.num_timesteps == again.num_timesteps == unbroken.num_timesteps < 10 * TOTAL


def test_each_job_keeps_its_run_in_tensorboard(tmp_path):
    def run(job, total):
        model = ppo(tensorboard_log=str(tmp_path / "logs"))
        sn.sb3.learn(model, total, checkpoint=tmp_path / job, tb_log_name="tag")
        model.logger.close()
        assert not model._custom_logger
        return model.logger.dir

    folders = [run("a", 24), run("b", 24), run("a", 48), run("a", 48)]
    assert folders == [str(tmp_path / "logs" / f"tag_{number}") for number in (1, 2, 1, 1)]


def test_what_cannot_be_saved_or_loaded_is_refused_before_any_training(tmp_path):
    learn = partial(sn.sb3.learn, total_timesteps=24, checkpoint=tmp_path / "a", callback=killer(1))
    with pytest.raises(RuntimeError, match="resumable=True"):
        learn(PPO("MlpPolicy", sn.sb3.make_vec(Levels)))
    with pytest.raises(TypeError, match="Leave out reset_num_timesteps"):
        learn(ppo(), reset_num_timesteps=False)
    with pytest.raises(ValueError, match="save_every"):
        learn(ppo(), save_every=0)
    with pytest.raises(OSError, match="Cannot read"):
        learn(ppo(), checkpoint=tmp_path)
    (tmp_path / "a").write_text("notes")
    with pytest.raises(ValueError, match="not from save_checkpoint"):
        learn(ppo())
    assert (tmp_path / "a").read_text() == "notes"
