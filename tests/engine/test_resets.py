"""Reset options, autoreset options, partial resets, and disabled autoreset."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

import supersuit_next as sn
from tests.toys import Toy
from tests.variants import Counting, SharingMemory


class Popping(Toy):
    def reset(self, seed=None, options=None):
        result = super().reset(seed, options and {"level": list(options["level"])})
        if options:
            options.pop("level").clear()
        return result


def options_given(envs):
    return [[options for _, options in resets] for resets in envs.get_attr("resets")]


def test_options_hold_for_one_reset_and_are_not_mutated(backend):
    shared, each = {"level": [1]}, [{"level": [2]}, None]
    with sn.make_vec(partial(Popping, 1, 1), 2, autoreset_mode="SameStep", **backend) as envs:
        envs.reset(options=shared)
        envs.step([0, 0])
        envs.reset(options=each)
        assert options_given(envs) == [[shared, None, each[0]], [shared, None, None]]
    assert (shared, each) == ({"level": [1]}, [{"level": [2]}, None])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_autoreset_options(backend, mode):
    def level(number):
        return {"level": [number]}

    def play_a_game():
        for _ in range(2 if mode == "NextStep" else 1):
            envs.step([0, 0])

    first, make = level(7), partial(sn.make_vec, partial(Popping, 1, 1), 2, **backend)
    with make(autoreset_mode=mode, autoreset_options=first) as envs:
        first["level"].append("later edits do not count")
        envs.reset(seed=0)
        play_a_game()
        play_a_game()
        for options in ([level(8), None], lambda copy, episode: level(10 * episode + copy), None):
            envs.set_autoreset_options(options)
            play_a_game()
        assert options_given(envs) == [
            [None, level(7), level(7), level(8), level(40), None],
            [None, level(7), level(7), None, level(41), None],
        ]


@pytest.mark.parametrize("options", ["hard", [{}], [{}] * 6, [{}, 3]])
def test_bad_options_change_nothing(options):
    envs = sn.make_vec(Toy, 2)
    envs.reset(seed=0)
    for call in (lambda: envs.reset(options=options), lambda: envs.set_autoreset_options(options)):
        with pytest.raises(sn.VecEnvError, match="per copy"):
            call()
    envs.step([0] * 6)
    assert options_given(envs) == [[None], [None]]


def test_an_options_function_must_return_a_dict():
    envs = sn.make_vec(partial(Toy, 1, 1), autoreset_mode="SameStep", autoreset_options=max)
    envs.reset()
    with pytest.raises(TypeError, match="dict or None, but for copy 0 it returned 1"):
        envs.step([0])


def test_a_reset_mask_resets_whole_copies(backend):
    def reset(*mask, **options):
        observations, infos = envs.reset(options={"reset_mask": np.array(mask, bool), **options})
        return observations[:, 0].tolist(), infos["agent_mask"].tolist()

    with sn.make_vec(partial(Counting, length=9, lives={"b": (0, 1)}), 2, **backend) as envs:
        envs.reset(seed=0)
        with pytest.raises(ValueError, match="1 of the 2 live rows of copy 1"):
            reset(1, 1, 1, 0)
        envs.step([0] * 4)
        envs.step([0] * 4)
        assert reset(0, 0, 0, 0) == reset(0, 1, 0, 1) == ([1, 0, 1, 0], [1, 0, 1, 0])
        assert reset(0, 1, 1, 0, level=3) == ([1, 0, 2, 2], [1, 0, 1, 1])
        assert envs.game_began.tolist() == [False, True]
        assert options_given(envs) == [[None], [None, {"level": 3}]]
        assert envs.step([0] * 4)[0][:, 1].tolist() == [3, 0, 1, 1]


@pytest.mark.parametrize("mask", [[True], [0, 1, 0, 1], np.ones((2, 2), bool), None])
def test_a_bad_reset_mask(mask):
    envs = sn.make_vec(Counting, 2)
    envs.reset()
    with pytest.raises(ValueError, match=r"bool array with one entry per row \(4\)"):
        envs.reset(options={"reset_mask": mask})


def test_the_first_reset_cannot_be_partial():
    with pytest.raises(sn.VecEnvError, match="reset first"):
        sn.make_vec(Counting, 2).reset(options={"reset_mask": np.arange(4) < 2})


def test_with_autoreset_disabled_a_finished_copy_is_padding(backend):
    factories = [partial(Counting, length=length) for length in (1, 3)]
    with sn.make_vec(factories, autoreset_mode=AutoresetMode.DISABLED, **backend) as envs:
        envs.reset(seed=0)
        results = [envs.step([0] * 4) for _ in range(3)]
        assert [r[3].tolist() for r in results] == [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 1]]
        assert not results[1][0][:2].any()
        assert envs.game_ended.tolist() == [False, True]
        with pytest.raises(sn.VecEnvError, match="every copy has finished"):
            envs.step([0] * 4)
        assert envs.get_attr("steps") == (1, 3)


def test_a_reset_mask_in_a_list_is_refused():
    envs = sn.make_vec(Counting, 2)
    envs.reset()
    with pytest.raises(ValueError, match="single dict"):
        envs.reset(options=[{"reset_mask": np.arange(4) < 2}] * 2)
    assert options_given(envs) == [[None], [None]]


@pytest.mark.parametrize("last", [None, lambda copy, episode: {"copy": copy}])
def test_one_copy_vector_envs_keep_their_own_autoreset_options(last):
    def make(options):
        return sn.pettingzoo_env_to_vec_env(Toy(1, 1), autoreset_options=options)

    factories = [partial(make, options) for options in ({"level": 0}, [{"level": 1}], last)]
    envs = sn.ConcatVecEnv(factories, autoreset_mode="SameStep")
    envs.reset()
    envs.step([0] * 3)
    given = [resets[1] for resets in options_given(envs)]
    assert given == [{"level": 0}, {"level": 1}, last and {"copy": 2}]


@pytest.mark.parametrize("copy", [True, False])
def test_with_autoreset_disabled_old_rows_survive_the_caller_and_the_env(copy):
    space = spaces.Box(1, 255, (40, 40, 3), np.uint8)
    factory = partial(SharingMemory, 1, observation_space=space)
    envs = sn.make_vec(factory, 2, autoreset_mode="Disabled", copy=copy)
    observations, _ = envs.reset(seed=0)
    expected = observations[0].copy()
    observations[:] = 0
    assert (envs.reset(options={"reset_mask": np.array([False, True])})[0][0] == expected).all()
