"""Advice that works. Resuming."""

import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from pettingzoo.utils import BaseParallelWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback

import supersuit_next as sn
from supersuit_next import sb3, wrappers
from tests.advice.helpers import (
    Cases,
    old,
    step,
)
from tests.advice.test_batched import MASKS
from tests.advice.test_turn_based import GAMES
from tests.resume.test_vector_env import Levels, Saver
from tests.shard.batched_toys import Stacked

case = Cases()

RESUMABLE = partial(sn.make_vec, num_copies=2, resumable=True)


def resumed(make, make_again=None, edit=lambda envs: None, **arguments):
    """Save a run some games in, and step a second vector env on from there."""
    with closing(make()) as envs, closing((make_again or make)()) as other:
        envs.reset()
        edit(envs)
        for _ in range(12):  # more than any first game lasts, which even a Saver replays
            step(envs)
        other.load_state_dict(envs.state_dict(), **arguments)
        step(other)


class Unsaved(Saver):
    get_state = None


class SavesAllInside(BaseParallelWrapper):
    def get_state(self):
        return self.env.get_state()

    def set_state(self, state):
        self.env.set_state(state)


class Drifts(Stacked):
    """Its games depend on how many there have been, unless it `forgets`."""

    forgets = False

    def reset(self, copies, seeds, options):
        self.level = 0 if self.forgets else self.level + 1
        return super().reset(copies, [seed + self.level for seed in seeds], options)


def curriculum(copy, episode):
    return {"level": episode}


def with_curriculum():
    (envs := RESUMABLE(Levels)).set_autoreset_options(curriculum)
    return envs


def edited_before(make):
    (envs := make()).set_attr("steps", np.int64(1))
    return envs


for make in (sn.make_vec, sn.make_teams, sb3.make_vec):
    case(
        "Make it with resumable=True",
        partial(resumed, partial(make, Levels)),
        partial(resumed, partial(make, Levels, resumable=True)),
    )
case(
    "Make it with make_vec or sb3.make_vec, and resumable=True",
    partial(resumed, lambda: old(Levels(), base_class="stable_baselines3")),
    partial(resumed, lambda: sb3.make_vec(Levels(), 2, resumable=True)),
)
case(
    "Drop reseed_episodes=False",
    partial(RESUMABLE, Levels, reseed_episodes=False),
    partial(RESUMABLE, Levels),
)
for factory in (Unsaved, lambda: BaseParallelWrapper(Saver())):
    case(
        'load again with on_mismatch="truncate". To resume them, give the env, outside any '
        "wrappers, get_state() and set_state(state)",
        partial(resumed, partial(RESUMABLE, factory)),
        partial(resumed, partial(RESUMABLE, factory), on_mismatch="truncate"),
        partial(resumed, partial(RESUMABLE, Saver)),
        partial(resumed, partial(RESUMABLE, lambda: SavesAllInside(Saver()))),
    )
case(
    "make each reset of the BatchedEnv set all that its copies' games depend on",
    partial(resumed, partial(RESUMABLE, Drifts)),
    partial(resumed, partial(RESUMABLE, Drifts), on_mismatch="truncate"),
    partial(resumed, partial(RESUMABLE, type("Forgets", (Drifts,), {"forgets": True}))),
)
LEVELS = partial(RESUMABLE, Levels)
LEVEL = partial(LEVELS, num_copies=1)
INSTANCE = partial(sn.pettingzoo_env_to_vec_env, resumable=True)
case(
    "Load into a new vector env, or make this one from a factory",
    partial(resumed, LEVEL, partial(edited_before, lambda: INSTANCE(Levels()))),
    partial(resumed, LEVEL, lambda: INSTANCE(Levels())),
    partial(resumed, LEVEL, partial(edited_before, LEVEL)),
)
case(
    "Give this vector env that function first",
    partial(resumed, with_curriculum, LEVELS),
    partial(resumed, partial(LEVELS, autoreset_options=curriculum), with_curriculum),
)
case(
    "Load it into one that is made the same way",
    partial(resumed, lambda: wrappers.NormalizeReward(LEVELS()), LEVELS),
    partial(resumed, lambda: wrappers.NormalizeReward(LEVELS())),
)
case(
    "use numbers, strings, NumPy arrays, and lists, tuples, sets and dicts of those",
    partial(resumed, LEVELS, edit=lambda envs: envs.set_attr("reuse", range(0))),
    partial(resumed, LEVELS, edit=lambda envs: envs.set_attr("reuse", [(1, "a"), {2: {3}}, MASKS])),
)


def against(*policies, then_add=()):
    pool = sn.OpponentPool(policies, seed=0)
    view = GAMES(resumable=True).view("player_1", opponents=pool)
    for policy in then_add:
        pool.add(policy)
    return view


PLAYERS = sn.RandomPolicy(seed=0), sn.RandomPolicy(seed=1)
case(
    "with set_opponent or a pool's add",
    partial(resumed, partial(against, *PLAYERS), partial(against, PLAYERS[0])),
    partial(
        resumed, partial(against, *PLAYERS), partial(against, PLAYERS[0], then_add=PLAYERS[1:])
    ),
)


def checkpoint(envs, when):
    """Train for one update, and save from the callback's method of this name, or at the end."""
    model = PPO("MlpPolicy", envs, n_steps=2, batch_size=2, n_epochs=1, device="cpu")
    with tempfile.TemporaryDirectory() as folder:

        def save(*_):
            sb3.save_checkpoint(Path(folder, "run.pt"), model)
            return True

        model.learn(
            1, type("Callback", (BaseCallback,), {"_on_step": lambda _: True, when: save})()
        )
        save()


case(
    "after learn() has run to its end, or in a callback's _on_rollout_start",
    *(
        lambda when=when: checkpoint(sb3.make_vec(Levels, resumable=True), when)
        for when in ("_on_rollout_end", "never", "_on_rollout_start")
    ),
)
case(
    "come from sb3.make_vec(..., resumable=True)",
    partial(checkpoint, "CartPole-v1", "never"),
    lambda: checkpoint(sb3.make_vec("CartPole-v1", 1, resumable=True), "never"),
)


test_the_advice_works = case.as_test()
