"""`send` and `recv`: copies come back as they finish, and play the games that lockstep gives."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.reference import Game, assert_rows
from tests.toys import Toy, step_info
from tests.variants import Gated, Slow


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_each_copy_plays_the_plain_loops_game(backend, mode):
    space = spaces.Box(0, 255, (40, 40, 3), np.uint8)
    kwargs = {"length": (2, 6), "lives": "random", "observation_space": space, "info": step_info}
    factories = [partial(Slow, seconds, **kwargs) for seconds in (0.004, 0, 0, 0, 0.001)]
    games, rng, expected = (
        [Game(Toy(**kwargs), mode, copy=copy) for copy in range(5)],
        np.random.default_rng(0),
        {},
    )

    def send(rows):
        actions = rng.integers(4, size=len(rows))
        for copy, own in zip(rows[::3] // 3, actions.reshape(-1, 3), strict=True):
            expected[copy] = games[copy].step(dict(zip(envs.possible_agents, own, strict=True)))
        envs.send(actions, rows)

    # A function makes each autoreset a second trip to the worker.
    options = {"autoreset_options": lambda copy, episode: None} if mode == "SameStep" else {}
    with sn.make_vec(factories, autoreset_mode=mode, **options, **backend) as envs:
        envs.reset(seed=0)
        for game, seed in zip(games, envs.seeds, strict=True):
            game.reset(seed)
        send(np.arange(15))
        while min(game.games for game in games) < 4:
            *result, rows = envs.recv(count := [2, 1, None][rng.integers(3)])
            assert count is None or len(rows) == 3 * count
            plain = [row for copy in rows[::3] // 3 for row in expected.pop(copy).values()]
            assert_rows(result, plain, space)
            send(rows)
    assert all(game.early_deaths for game in games)


def test_a_slow_copy_holds_up_no_other(workers, tmp_path):
    gate = tmp_path / "open"
    with sn.make_vec([partial(Gated, gate), Toy], **workers) as envs:
        envs.reset(seed=0)
        envs.send([0] * 6)
        for _ in range(8):
            batch = envs.recv()
            assert batch.rows.tolist() == [3, 4, 5]
            envs.send([0] * 3, batch.rows)
        gate.touch()
        assert envs.recv(2).rows.tolist() == [0, 1, 2, 3, 4, 5]
        assert envs.step([0] * 6)[0].shape == (6, 2)


def test_no_copy_starves():
    envs = sn.make_vec(partial(Toy, 1, 99), 5)
    envs.reset(seed=0)
    envs.send([0] * 5)
    for _ in range(10):
        envs.send([0, 0], envs.recv(2).rows)
    assert min(envs.get_attr("steps")) >= 4  # an even share is 5


def test_mistakes_are_refused_and_reset_ends_all_steps(backend):
    with sn.make_vec(partial(Toy, 2, 9), 3, **backend) as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.VecEnvError, match="send"):
            envs.recv()
        envs.send([1, 2, 3, 0], [5, 4, 0, 1])
        for mistake, message in [
            (lambda: envs.send([0], [2]), "each of a copy's 2 rows"),
            (lambda: envs.send([0, 0], [2, 2]), "each of a copy's 2 rows"),
            (lambda: envs.send([0, 0], [6, 7]), "from 0 to 5"),
            (lambda: envs.send([0] * 4, [0, 1, 2, 3]), "not yet returned copy 0"),
            (lambda: envs.send([0, 9], [2, 3]), "copy 1, agent 'agent_1'"),
            (lambda: envs.recv(3), "2 are stepping"),
            (lambda: envs.recv(0), "1 or more"),
            (lambda: envs.step([0] * 6), "recv"),
        ]:
            with pytest.raises(sn.VecEnvError, match=message):
                mistake()
        assert envs.get_attr("last_actions", 2) == ({"agent_0": 2, "agent_1": 1},)
        envs.reset(seed=0)
        assert envs.get_attr("steps") == (1, 0, 1)
        assert envs.step([0] * 6)[1].all()


class Fragile(Toy):
    def step(self, actions):
        if actions["agent_0"] == 3:
            raise RuntimeError("broken")
        return super().step(actions)


@pytest.mark.parametrize("others", [1, 2, 3])
def test_a_call_never_resets_a_restarted_copy_whose_game_is_beginning(others):
    options = {"autoreset_mode": "SameStep", "autoreset_options": {"level": 2}}
    with sn.make_vec(partial(Fragile, 1), 4, on_failure="restart", **options) as envs:
        envs.reset(seed=0)
        envs.send([3, 0, 0, 0])
        for _ in range(others):
            envs.recv(1)
        envs.get_attr("steps")
        assert envs.recv(4 - others).infos["restarted"][0]
        assert envs.get_attr("resets", 0)[0][-1][1] == {"level": 2}


@pytest.mark.parametrize("reseed", [False, True])
def test_a_call_comes_after_the_whole_of_a_sent_step(backend, reseed):
    """With a seed per episode, the autoreset is a second command from the caller's process."""
    options = {"autoreset_mode": "SameStep", "reseed_episodes": reseed, **backend}
    with sn.make_vec(partial(Toy, 1, 1), 2, autoreset_options={"level": 1}, **options) as envs:
        envs.reset(seed=0)
        envs.send([0, 0])
        assert [len(resets) for resets in envs.get_attr("resets")] == [2, 2]
        envs.recv(2)
        envs.send([0, 0])
        envs.set_autoreset_options({"level": 2})
        envs.recv(2)
        assert [resets[2][1] for resets in envs.get_attr("resets")] == [{"level": 1}] * 2


class Picky(Fragile):
    _speed = 0

    @property
    def speed(self):
        return self._speed

    @speed.setter
    def speed(self, value):
        if value < 0:
            raise ValueError("too slow")
        self._speed = value

    def tune(self):
        self.speed -= 1


def test_a_restart_knows_of_calls_that_failed_only_in_another_copy(backend):
    with sn.make_vec(partial(Picky, 1), 2, on_failure="restart", **backend) as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.EnvError, match="too slow"):
            envs.set_attr("speed", [5, -1], per_copy=True)
        with pytest.raises(sn.EnvError, match="too slow"):
            envs.call("tune")
        assert envs.step([3, 0])[4]["restarted"].tolist() == [True, False]
        assert envs.get_attr("speed") == (4, 0)
