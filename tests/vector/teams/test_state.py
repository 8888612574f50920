"""`with_state=True`: the current and final states equal the plain loop's."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.toys import Toy
from tests.vector.teams.envs import NestedState, NoFinalState
from tests.vector.teams.loop import follow


def test_nested_states(backend):
    with sn.make_vec(NestedState, 3, autoreset_mode="SameStep", with_state=True, **backend) as envs:
        assert all(game.games > 2 for game in follow(envs, NestedState, 25))


def test_states_belong_to_the_caller():
    with sn.make_vec(Toy, 3, with_state=True, copy=False) as envs:
        envs.reset(seed=0)
        first = envs.state()
        envs.step([0] * 9)
        assert first[:, 0].tolist() == [0, 0, 0]
        assert envs.state([2, 0]).tolist() == envs.state()[[2, 0]].tolist()
        assert envs.state()[0] in envs.state_space


def test_a_terminated_game_may_have_no_state(backend):
    factory = partial(NoFinalState, 1, 9, {"agent_0": (0, 2)})
    options = {"autoreset_mode": "SameStep", "with_state": True}
    with sn.make_vec(factory, 2, **options, **backend) as envs:
        games = follow(envs, factory, 7)
    assert [game.stateless_ends for game in games] == [3, 3]


@pytest.mark.parametrize("lives", [None, {"agent_0": (0, 1)}], ids=["all", "some"])
def test_a_game_in_which_anyone_is_truncated_must_have_a_state(lives):
    with sn.make_vec(partial(NoFinalState, 2, 1, lives), with_state=True) as envs:
        envs.reset(seed=0)
        with pytest.raises(sn.EnvError, match=r"LookupError in state\(\).*with_state=True"):
            envs.step([0, 0])


def test_the_state_is_not_asked_for_unless_wanted():
    with sn.make_vec(partial(NoFinalState, 1, 1)) as envs:
        envs.reset(seed=0)
        envs.step([0])
        assert not hasattr(envs, "state_space")
        for read in (envs.state, envs.final_state):
            with pytest.raises(ValueError, match="with_state=True"):
                read()


def test_no_state_is_given_out_of_turn():
    with sn.make_vec(Toy, 2, with_state=True) as envs:
        with pytest.raises(RuntimeError, match="reset"):
            envs.state()
        envs.reset(seed=0)
        envs.send([0] * 3, [3, 4, 5])
        with pytest.raises(RuntimeError, match="recv"):
            envs.state()
        assert envs.state(0)[0, 0] == 0
        envs.recv()
        assert envs.state()[:, 0].tolist() == [0, 1]


def test_a_state_that_does_not_fit_its_space():
    env = Toy()
    env.state_space = spaces.Box(0, np.inf, (3,))
    with sn.make_vec(env, with_state=True) as envs, pytest.raises(ValueError, match="state_space"):
        envs.reset()
