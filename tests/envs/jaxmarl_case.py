"""The manual's classes for JaxMARL and Pgx give what a plain loop over their envs gives.

JaxMARL brings many packages that these tests never import, so it is not in the `dev` extra, and
pytest runs this file only by name. `.ci/run` installs what it needs, and does that.
"""

import re
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pgx
import pytest

import supersuit_next as sn

ROOT = Path(__file__).parents[2]
COPIES = 4


def code_of(heading):
    page = (ROOT / "docs/simulators.md").read_text(encoding="utf-8")
    section = page.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return "".join(re.findall(r"```py\w*\n(.*?)```", section, re.DOTALL))


@pytest.fixture(scope="module")
def examples():
    """Run the page's examples, and return their `BatchedEnv`s, which are now compiled."""
    jax.config.update("jax_disable_most_optimizations", True)  # compiling is most of the time
    made, make_vec = [], sn.make_vec

    def keeping_the_batch(*args, **kwargs):
        envs = make_vec(*args, **kwargs)
        made.append(envs.get_attr("unwrapped", 0)[0])
        return envs

    with mock.patch.object(sn, "make_vec", keeping_the_batch):
        exec(code_of("JaxMARL"), {})
    return made


class Game:
    """One game of a JaxMARL env, with no `vmap`."""

    def __init__(self, env, seed):
        self.env, self.key = env, np.random.SeedSequence(seed).generate_state(2)
        self.reset()

    def next_key(self):
        self.key, now = jax.random.split(self.key)
        return now

    def rows(self, by_agent):
        return np.array([by_agent[agent] for agent in self.env.agents])

    def reset(self):
        # NumPy arrays have no weak types, for which JAX would compile the step a second time.
        self.obs, self.state = jax.device_get(self.env.reset(self.next_key()))

    def step(self, actions):
        actions = dict(zip(self.env.agents, np.array(actions, np.int32), strict=True))
        result = jax.device_get(self.env.step_env(self.next_key(), self.state, actions))
        self.obs, self.state, rewards, dones, _ = result
        return self.rows(rewards), dones["__all__"]


def assert_close(found, expected):
    """JAX may round a batch differently from one game."""
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def start(batch, **options):
    envs = sn.make_vec(batch, autoreset_mode="SameStep", reseed_episodes=False, **options)
    obs = envs.reset(seed=0)[0]
    return envs, obs, [Game(batch.env, seed) for seed in envs.seeds]


def test_simple_spread(examples):
    batch = examples[0]
    envs, obs, games = start(batch)
    endings = 0
    for actions in np.random.default_rng(0).integers(5, size=(30, COPIES, 3)):
        assert_close(obs, np.concatenate([game.rows(game.obs) for game in games]))
        obs, rewards, terminated, truncated, infos = envs.step(actions.ravel())
        for copy, game in enumerate(games):
            rows, (paid, over) = slice(3 * copy, 3 * copy + 3), game.step(actions[copy])
            assert_close(rewards[rows], paid)
            assert not terminated.any() and (truncated[rows] == over).all()
            if over:
                assert_close(np.stack(infos["final_obs"][rows]), game.rows(game.obs))
                game.reset()
                endings += 1
    assert endings == COPIES


def choose(copy, step, legal, rng):
    """Copy 0 hides until time is up. The others advance, and all but copy 3 shoot when they can."""
    east, west, stop = 1, 3, 4
    if legal.sum() == 1:  # it is dead
        return stop
    if copy == 0:
        return west if step < 3 else stop
    if copy != 3 and legal[5:].any():
        return 5 + legal[5:].argmax()
    return rng.choice([east, east, east, stop])


def test_smax(examples):
    batch = examples[1]
    envs, obs, games = start(batch, finish="together", with_state=True)
    rng, seen, size = np.random.default_rng(0), Counter(), len(batch.possible_agents)
    for step in range(30):
        actions = []
        for copy, game in enumerate(games):
            rows, alive = slice(size * copy, size * (copy + 1)), game.state.state.unit_alive[:size]
            legal = game.rows(batch.env.get_avail_actions(game.state)).astype(bool)
            assert_close(obs[rows][alive], game.rows(game.obs)[alive])
            assert_close(envs.state()[copy], game.obs["world_state"])
            assert (envs.action_masks()[rows][alive] == legal[alive]).all()
            actions.append([choose(copy, step, each, rng) for each in legal])
        obs, rewards, terminated, truncated, infos = envs.step(np.ravel(actions))
        for copy, game in enumerate(games):
            rows, was_alive = slice(size * copy, size * (copy + 1)), game.state.state.unit_alive
            paid, over = game.step(actions[copy])
            alive, enemies = np.split(game.state.state.unit_alive, [size])
            assert_close(rewards[rows], paid)
            assert (terminated[rows] == over & (~alive | ~enemies.any())).all()
            assert (truncated[rows] == over & alive & enemies.any()).all()
            seen["the dead paid"] += bool(paid[~was_alive[:size]].any())
            if over:
                last = np.stack(infos["final_obs"][rows])
                assert_close(last[alive], game.rows(game.obs)[alive])
                assert_close(envs.final_state()[copy], game.obs["world_state"])
                seen[
                    "losses" if not alive.any() else "time limits" if enemies.any() else "wins"
                ] += 1
                game.reset()
    assert (+seen).keys() == {"the dead paid", "wins", "losses", "time limits"}, seen


def test_pgx():
    """Games end at different times, so some copies are reset while the others move."""
    exec(code_of("Pgx").partition("\nwith ")[0], names := {})
    env, endings = pgx.make("kuhn_poker"), 0
    begin, move = jax.jit(env.init), jax.jit(env.step)
    with sn.make_turn_based(names["Pgx"], COPIES, env_kwargs={"game": env.id}) as games:
        obs, infos = games.reset(seed=0)
        states = [None] * COPIES
        for noise in np.random.default_rng(0).random((12, COPIES, env.num_actions)):
            legal = games.action_masks()
            for copy in np.flatnonzero(infos["agent_mask"]):
                if states[copy] is None:
                    key = np.random.default_rng(infos["episode_seed"][copy]).integers(2**32)
                    states[copy] = begin(np.uint32([key, 0]))
                assert games.to_move[copy] == states[copy].current_player
                assert (obs[copy] == states[copy].observation).all()
                assert (legal[copy] == states[copy].legal_action_mask).all()
            actions = (legal * (1 + noise)).argmax(axis=1)
            obs, rewards, terminated, _, infos = games.step(actions)
            for copy, state in enumerate(states):
                if state is not None:
                    state = move(state, np.int32(actions[copy]))
                    assert (rewards[copy] == state.rewards).all()
                    assert terminated[copy] == state.terminated
                    states[copy] = None if terminated[copy] else state
            endings += terminated.sum()
    assert endings > 2 * COPIES
