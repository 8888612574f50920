"""`sb3.learn` brings back the opponents that a job gained as it trained."""

from contextlib import suppress
from functools import partial

import pytest
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

import supersuit_next as sn
from tests.resume.stored.games import Nim, Race
from tests.resume.test_checkpoints import weights
from tests.resume.test_learn import EVERY, TOTAL, Killed, killed_often, killer

SMALL = {"seed": 0, "learning_rate": 0.05, "policy_kwargs": {"net_arch": [4]}, "device": "cpu"}


def on_seats(opponent):
    games = sn.make_turn_based(Nim, 6, resumable=True, autoreset_mode="SameStep")
    view = games.view(["first", "second"], opponent, deterministic=False)
    envs = VecNormalize(sn.sb3.SB3VecEnv(view))
    return PPO("MlpPolicy", envs, n_steps=4, batch_size=24, n_epochs=1, **SMALL)


def against_a_pool():
    return on_seats(sn.OpponentPool([sn.RandomPolicy(seed=0)]))


def on_a_team():
    teams = sn.make_teams(Race, 3, resumable=True, autoreset_mode="SameStep")
    view = teams.view(
        "red", {"blue": sn.OpponentPool([sn.RandomPolicy(seed=0)])}, deterministic=False
    )
    settings = {"buffer_size": 66, "learning_starts": 6, "train_freq": 2, "exploration_fraction": 1}
    return DQN("MlpPolicy", sn.sb3.SB3VecEnv(view), **settings, **SMALL)


def view_of(model):
    return model.env.unwrapped.vector_env


def pool_of(model):
    return next(iter(view_of(model)._view.opponents.values())).policy


class Every(BaseCallback):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def _on_step(self):
        if self.n_calls % 3 == 0:
            self.change(self.model)
        return True


def replace_opponents(model):
    latest = sn.FrozenPolicy(model, model.env)
    for seat in ("first", "second"):
        view_of(model).set_opponent(seat, latest)


JOBS = {
    "a model under VecNormalize": (
        against_a_pool,
        lambda model: pool_of(model).add(model, weight=9),
    ),
    "a DQN that explores": (on_a_team, lambda model: pool_of(model).add(model, weight=9)),
    "a network": (on_a_team, lambda model: pool_of(model).add(model.policy, weight=9)),
    "set_opponent": (partial(on_seats, sn.RandomPolicy(seed=0)), replace_opponents),
}


@pytest.mark.parametrize("name", JOBS)
def test_copies_of_the_learner_come_back(name, tmp_path):
    make, change = JOBS[name]
    resumed, _ = killed_often(make, tmp_path / "run.pt", lambda model: [Every(change)])
    unbroken = make().learn(TOTAL, Every(change))
    assert weights(resumed) == weights(unbroken) != weights(make().learn(TOTAL))
    if name != "set_opponent":
        assert len(pool_of(resumed)) == 7
        assert pool_of(resumed).wins.tolist() == pool_of(unbroken).wins.tolist()


def test_a_job_in_stages_keeps_what_the_script_does_between_them(tmp_path):
    def script(learn):
        model = against_a_pool()
        for stage in (1, 2, 3):
            learn(model, 48 * stage)
            pool_of(model).add(model, weight=9)
            model.ent_coef = stage / 10
        return model

    unbroken = script(lambda model, _: model.learn(48, reset_num_timesteps=False))
    for _ in range(9):
        job = {"checkpoint": tmp_path / "run.pt", "save_every": EVERY, "callback": killer(9)}
        with suppress(Killed):
            resumed = script(partial(sn.sb3.learn, **job))
            break
    assert weights(resumed) == weights(unbroken)
    assert len(pool_of(resumed)) == 4


def test_stages_with_new_envs_need_a_file_each(tmp_path):
    def script(learn):
        model = on_seats(sn.RandomPolicy(seed=0))
        for stage in (1, 2):
            learn(model, stage)
            rival = sn.FrozenPolicy(model, model.env)
            model.set_env(on_seats(rival).env)
            model.env.seed(stage)
        return model

    def in_files(model, stage):
        file = tmp_path / f"{stage}.pt"
        sn.sb3.learn(model, 48, checkpoint=file, save_every=EVERY, callback=callback)

    with pytest.raises(Killed):
        callback = killer(14)
        script(in_files)
    callback = killer(5)  # only the second half of the second stage is left
    assert weights(script(in_files)) == weights(script(lambda model, _: model.learn(48)))
    with pytest.raises(ValueError, match=r"new env.*a file of its own"):
        script(lambda model, stage: sn.sb3.learn(model, 24 * stage, checkpoint=tmp_path / "one.pt"))


def test_another_new_opponent_needs_a_callback_that_brings_it_back(tmp_path):
    def add(model):
        pool_of(model).add(sn.RandomPolicy(seed=len(pool_of(model))), weight=9)

    class Restoring(Every):
        def get_state(self):
            return len(pool_of(self.model))

        def set_state(self, size):
            while len(pool_of(self.model)) < size:
                add(self.model)

    with pytest.raises(TypeError, match=r"RandomPolicy.*joined during training.*set_state"):
        sn.sb3.learn(against_a_pool(), TOTAL, checkpoint=tmp_path / "a.pt", callback=Every(add))
    model = on_seats(pool := sn.OpponentPool([sn.RandomPolicy(seed=0)] * 2, weights=[1, 0]))
    reweight = Every(lambda model: setattr(pool, "weights", [1, 1]))
    sn.sb3.learn(model, EVERY, checkpoint=tmp_path / "c.pt", callback=reweight)
    resumed, _ = killed_often(against_a_pool, tmp_path / "b.pt", lambda model: [Restoring(add)])
    assert weights(resumed) == weights(against_a_pool().learn(TOTAL, Every(add)))
