"""With `resumable=True`, a restart replays the games that it lost."""

import os
import signal
from functools import partial

import numpy as np
import pytest

from tests.reference import MODES, assert_bytes
from tests.resume.runs import advance, shown
from tests.resume.test_vector_env import Blind, Levels, Saver, curriculum, resumable, set_bonus
from tests.shard.test_real_envs import factory_of


def failing(kind):
    class Failing(kind):
        """It raises in the method that a file in `folder` names, and `always` keeps that file."""

        def __init__(self, folder):
            super().__init__()
            self.folder = folder

        def pid(self):
            return os.getpid()

        def reset(self, seed=None, options=None):
            self._fail("reset")
            return super().reset(seed, options)

        def step(self, actions):
            result = super().step(actions)
            self._fail("step")
            self._fail(f"always {self.t}")
            return result

        def _fail(self, name):
            if (self.folder / name).exists():
                if "always" not in name:
                    (self.folder / name).unlink()
                raise RuntimeError("on purpose")

    return Failing


def pair(env, **options):
    backend = {k: options.pop(k) for k in ("num_workers", "backend") if k in options}
    harmed = resumable(env, on_failure="restart", max_restarts=99, **options, **backend)()
    return harmed, resumable(env, **options)()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [Levels, Saver])
def test_an_exception_that_does_not_come_again_changes_no_byte(kind, mode, tmp_path, caplog):
    env = partial(failing(kind), tmp_path)
    envs, unharmed = pair(env, autoreset_mode=mode, autoreset_options=curriculum)
    assert_bytes(envs.reset(seed=0), unharmed.reset(seed=0))
    for step in range(30):
        set_bonus(envs, step), set_bonus(unharmed, step)
        if kind is Saver:
            envs.state_dict()
        expected = advance(unharmed, step), shown(unharmed)
        began = unharmed.game_began.any() and (kind is Levels or step % 2)
        if not began or kind is Levels:
            (tmp_path / ("reset" if began else "step")).touch()
        assert_bytes((advance(envs, step), shown(envs)), expected)
        for left in tmp_path.iterdir():
            left.unlink()
    assert len(caplog.records) > 10


@pytest.mark.parametrize("mode", MODES)
def test_a_killed_worker_changes_no_byte(workers, mode, tmp_path):
    envs, unharmed = pair(partial(failing(Levels), tmp_path), autoreset_mode=mode, **workers)
    with envs:
        assert_bytes(envs.reset(seed=0), unharmed.reset(seed=0))
        for step in range(14):
            set_bonus(envs, step), set_bonus(unharmed, step)
            if step in (3, 8):
                os.kill(envs.call("pid")[step % 3], signal.SIGKILL)
            assert_bytes(advance(envs, step), advance(unharmed, step))


def test_a_worker_that_is_killed_with_results_still_to_be_received(tmp_path):
    envs, unharmed = pair(partial(failing(Levels), tmp_path), num_workers=1)
    with envs:
        for each in (envs, unharmed):
            each.reset(seed=0)
            each.step([1] * 9)
            each.send([2] * 6, range(6))
        os.kill(envs.call("pid")[0], signal.SIGKILL)  # the call waited for the two steps
        envs.get_attr("t")
        for each in (envs, unharmed):
            each.send([3] * 3, range(6, 9))
        assert_bytes(envs.recv(3), unharmed.recv(3))
        assert_bytes(advance(envs, 0), advance(unharmed, 0))


def test_batched_mpe2_on_a_killed_worker():
    import psutil

    before = set(psutil.Process().children())
    envs, unharmed = pair(factory_of("simple_spread"), num_workers=1)
    with envs:
        envs.reset(seed=0), unharmed.reset(seed=0)
        for step in range(12):
            if step == 9:
                (worker,) = set(psutil.Process().children()) - before
                worker.kill()
            assert_bytes(advance(envs, step), advance(unharmed, step))
        assert envs.stepping.path == "batched"


@pytest.mark.parametrize(("kind", "file"), [(Levels, "always 2"), (Blind, "step")])
def test_a_game_that_fails_again_or_does_not_replay_is_truncated(kind, file, tmp_path):
    with resumable(partial(failing(kind), tmp_path), 1, on_failure="restart")() as envs:
        envs.reset(seed=0)
        before, *_, infos = envs.step([0] * 3)
        (tmp_path / file).touch()
        after, _, _, truncated, now = envs.step([0] * 3)
        assert now["restarted"].all() and truncated.any()
        assert np.array_equal(truncated, infos["agent_mask"])
        assert_bytes(after[truncated], before[truncated])
        envs.step([0] * 3)
        assert envs.game_began.all()
