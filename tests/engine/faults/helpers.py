"""Waiting for outcomes, and a plain loop that can be told of a lost copy."""

import contextlib
import copy as copying
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import psutil

import supersuit_next as sn
from tests.engine.faults.envs import Plain
from tests.reference import Game, Row, assert_rows, assert_same

PATIENCE = 30.0  # seconds: far more than anything needs, and far less than a planted hang
ROOT = str(Path(__file__).parents[3])

PRELUDE = f"""
import os, signal, sys, threading, time
sys.path.insert(0, {ROOT!r})  # first, since mobile-env installs a package named "tests"
import numpy as np
import supersuit_next as sn
from tests.engine.faults.envs import *
from tests.engine.faults.helpers import *
signal.signal(signal.SIGINT, signal.default_int_handler)
"""


def launch(folder, code, *flags, inline=False):
    """Start a script with no `__main__` guard, in a process group of its own. It has a `rig`."""
    code = f"{PRELUDE}rig = Rig({str(folder)!r})\n{textwrap.dedent(code)}"
    (folder / "script.py").write_text(code)
    return subprocess.Popen(
        [sys.executable, "-u", *flags, *(["-c", code] if inline else ["script.py"])],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if "THREADS" not in name},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(script):
    """Its stdout and stderr. Its workers share those pipes, so they too have ended."""
    try:
        return script.communicate(timeout=4 * PATIENCE)
    finally:
        script.kill()


def run(folder, code, *flags, inline=False):
    """The output of a script that must succeed, with nothing on stderr."""
    script = launch(folder, code, *flags, inline=inline)
    out, err = finish(script)
    assert (script.returncode, err) == (0, ""), err
    return out


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_gone(pids):
    wait_until(lambda: not any(map(running, pids)))


@contextlib.contextmanager
def promptly():
    began = time.monotonic()
    yield
    assert time.monotonic() - began < PATIENCE


def step(envs):
    return envs.step(np.zeros(envs.num_envs, int))


def assert_recovers(envs, **toy):
    """After a reset, every row is that of a plain loop."""
    shadow = Shadow(envs, **toy)
    shadow.reset(seed=11)
    shadow.play(10)


class StandIn:
    """What the docs say a lost env becomes: one truncating step, then a new env with a new seed."""

    def __init__(self, lost, shadow, copy):
        self.possible_agents = lost.env.possible_agents
        self.agents = list(lost.live)
        self.last = {agent: lost.rows[agent].observation for agent in self.agents}
        self.shadow, self.copy = shadow, copy

    def step(self, actions):
        self.agents = []
        self.shadow.cut_short += 1
        return self.last, {}, {}, dict.fromkeys(self.last, True), {}

    def reset(self, seed=None, options=None):
        if seed is None:
            seed = self.shadow.envs.seeds[self.copy]
            assert seed not in self.shadow.used_seeds
        self.shadow.used_seeds.add(seed)
        return self.shadow.rebuild(self.copy).reset(seed=seed, options=options)


class Shadow:
    """Drives a vector env, and holds every row of every call to a plain loop."""

    def __init__(self, envs, sticky=False, **toy):
        self.envs, self.toy = envs, toy
        self.width = len(envs.possible_agents)
        self.copies = range(envs.num_copies)
        self.games = [Game(None, envs.autoreset_mode.value, sticky) for _ in self.copies]
        self.rng = np.random.default_rng(0)
        self.used_seeds = set()
        self.cut_short = 0
        self.sent = {}
        for copy in self.copies:
            self.rebuild(copy)

    def rebuild(self, copy):
        """Give the copy a new env, which follows `reseed_episodes` if that is on."""
        env = self.games[copy].env = Plain(**self.toy)
        plain_reset = env.reset

        def reset(seed=None, options=None):
            latest = self.envs.seeds[copy]
            if seed is None and latest not in self.used_seeds:
                seed = latest
            self.used_seeds.add(latest)
            return plain_reset(seed, options)

        env.reset = reset
        return env

    def reset(self, seed=None, restarted=(), copies=None):
        mask = None if copies is None else {"reset_mask": np.isin(self.envs.row_copies, copies)}
        result = self.envs.reset(seed=seed, options=mask)
        rows = []
        for copy, game in enumerate(self.games):
            if copies is None or copy in copies:
                if copy in restarted:
                    game.env = StandIn(game, self, copy) if game.live else self.rebuild(copy)
                rows += game.reset(None if seed is None else self.envs.seeds[copy]).values()
            else:
                rows += [Row(row.observation, live=row.live) for row in game.rows.values()]
        assert self._check(result, rows, self.copies) == set(restarted)
        return result

    def step(self, restarted=(), *, intact=()):
        """`intact` are those of the `restarted` copies whose step was good, and not the reset."""
        actions = self.rng.integers(4, size=(len(self.games), self.width))
        result = self.envs.step(actions.reshape(-1))
        self.sent = dict(enumerate(actions))
        assert self._follow(result, self.copies, intact) == set(restarted)
        return result

    def play(self, steps):
        for _ in range(steps):
            over = [copy for copy in self.copies if not self.games[copy].live]
            if over and self.envs.autoreset_mode.value == "Disabled":
                self.reset(copies=over)
            self.step()

    def play_until(self, condition):
        for _ in range(100):
            if condition():
                return
            self.play(1)
        raise AssertionError("it never happened")

    def send(self, copies):
        actions = self.rng.integers(4, size=(len(copies), self.width))
        self.sent.update(zip(copies, actions, strict=True))
        self.envs.send(actions.reshape(-1), np.flatnonzero(np.isin(self.envs.row_copies, copies)))

    def recv(self, count=None):
        """The copies that came, and those of them that were restarted."""
        *result, rows = self.envs.recv(count)
        copies = self.envs.row_copies[rows][:: self.width].tolist()
        return copies, self._follow(result, copies, ())

    def _follow(self, result, copies, intact):
        rows = []
        for copy in copies:
            game = self.games[copy]
            if copy in self._restarted(result, copies) and copy not in intact:
                game.env = StandIn(game, self, copy)
            actions = dict(zip(self.envs.possible_agents, self.sent.pop(copy), strict=True))
            rows += game.step(actions).values()
        return self._check(result, rows, copies)

    def _restarted(self, result, copies):
        marks = result[-1].get("restarted", np.zeros(len(copies) * self.width, bool))
        by_copy = marks.reshape(len(copies), self.width)
        assert_same(by_copy.all(axis=1), by_copy.any(axis=1))
        return {copy for copy, marked in zip(copies, by_copy[:, 0], strict=True) if marked}

    def _check(self, result, rows, copies):
        *outcome, infos = result
        infos = copying.deepcopy(infos)
        for key in ("episode_seed", "_episode_seed"):
            infos.get("final_info", {}).pop(key, None)
        space = self.envs.single_observation_space
        assert_rows((*outcome, infos), rows, space, ignore=("restarted", "episode_seed"))
        return self._restarted(result, copies)


def run_trial(rig):
    """What a tuning trial does in its own process. It never closes its envs."""
    run_trial.envs = sn.make_vec(rig.factories(2), num_workers=1)
    assert_recovers(run_trial.envs)
    os._exit(0)
