"""What an env returns is never stored wrongly in silence."""

import threading
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

import supersuit_next as sn
from tests.engine.faults.envs import Liar, replace
from tests.engine.faults.helpers import step
from tests.toys import Toy

BYTES = spaces.Box(0, 255, (2,), np.uint8)
WHO = r"(?i)copy 2, agent 'agent_1'"


def observing(value):
    return partial(replace, 0, lambda: value)


def telling(value):
    return partial(replace, 4, lambda: {"fine": 1, "culprit": value()})


def nested(depth):
    return {"in": nested(depth - 1)} if depth else 0


def looped():
    value = []
    value.append(value)
    return value


def refused(envs, lie, message):
    envs.reset(seed=0)
    step(envs)
    envs.set_attr("lie", lie, copies=2)
    with pytest.raises(sn.VecEnvError, match=message) as caught:
        step(envs)
    assert isinstance(caught.value, ValueError | TypeError)


def test_results_that_break_the_api(backend):
    """A restart would only hide them, so they are errors even with restarts on."""

    def forget(env, result):
        del result[0]["agent_1"]

    def invent(env, result):
        env.agents.append("stranger")

    cases = [
        (observing(np.zeros(3, np.uint8)), rf"{WHO}.*shape \(2,\).*shape \(3,\)"),
        (observing(np.zeros(1, np.uint8)), rf"{WHO}.*shape \(2,\).*shape \(1,\)"),
        (observing(np.zeros((1, 2), np.uint8)), rf"{WHO}.*shape \(2,\).*shape \(1, 2\)"),
        (observing(5), rf"{WHO}.*shape \(2,\).*shape \(\)"),
        (observing(None), rf"{WHO}.*shape \(2,\).*None"),
        (observing(np.array([1, 300])), rf"{WHO}.*300.*uint8"),
        (observing(np.array([1, -1])), rf"{WHO}.*-1.*uint8"),
        (observing(np.array([1, 0.5])), rf"{WHO}.*0\.5.*uint8"),
        (observing(np.array([1, np.nan])), rf"{WHO}.*nan.*uint8"),
        (forget, rf"{WHO}.*expected an observation.*agent_0"),
        (invent, r"Copy 2: agent 'stranger'.*possible_agents.*agent_0"),
        (lambda env, result: tuple(result[:4]), r"Copy 2: expected step\(\) to return 5.*got 4"),
        (partial(replace, 1, lambda: "much"), rf"{WHO}.*reward.*'much'"),
        (telling(looped), rf"{WHO}.*'culprit' refers to itself"),
        (telling(lambda: nested(33)), rf"{WHO}.*'culprit'.*32 levels"),
        (telling(lambda: threading.Lock()), rf"{WHO}.*'culprit' cannot be copied or pickled"),
    ]
    factory = partial(Liar, observation_space=BYTES)
    with sn.make_vec(factory, 4, on_failure="restart", **backend) as envs:
        for lie, message in cases:
            refused(envs, lie, message)


def test_infos_that_must_travel(workers):
    class Homebound:
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            raise TypeError("stays at home")

    class Perishable:
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            return int, ("not a number",)

    with sn.make_vec(Liar, 4, **workers) as envs:
        refused(envs, telling(Homebound), rf"'culprit' of {WHO[4:]} cannot be pickled")
        refused(envs, telling(Perishable), r"could not be unpickled")


def test_large_and_deep_infos_arrive(backend):
    def large():
        return np.arange(50 * 2**20 // 8)

    with sn.make_vec(Liar, 2, step_timeout=30 if backend["num_workers"] else None, **backend) as e:
        e.reset(seed=0)
        e.set_attr("lie", telling(lambda: large().tobytes()), copies=0)
        e.set_attr("lie", telling(lambda: nested(32)), copies=1)
        infos = step(e)[-1]
    assert infos["culprit"][1] == large().tobytes()
    assert infos["culprit"][4] == nested(32)


def test_copies_that_disagree(backend):
    with pytest.raises(ValueError, match=r"Copy 1.*possible_agents.*'agent_2'.*got.*'agent_1'\)"):
        sn.make_vec([Toy, partial(Toy, 2)], **backend)
    with pytest.raises(ValueError, match=r"Copy 1.*observation space.*'agent_0'.*float32.*uint8"):
        sn.make_vec([Toy, partial(Toy, observation_space=BYTES)], **backend)


def test_check_reports_the_first_bad_value(backend):
    def end_badly(env, result):
        result[0]["agent_1"] = np.array([0, 7], np.float32)
        result[2]["agent_1"] = True

    factory = partial(Liar, action_space=spaces.Box(-1, 1, ()))
    with sn.make_vec(factory, 4, check=True, autoreset_mode="SameStep", **backend) as envs:
        where = r"At step 2, copy 2, agent 'agent_1': the "
        refused(envs, partial(replace, 1, lambda: np.nan), where + "reward is nan")
        refused(envs, partial(replace, 1, lambda: -np.inf), where + "reward is -inf")
        refused(envs, observing([0, np.nan]), where + r"observation holds nan.*Box\(-1")
        refused(envs, observing([1.5, 0]), where + r"observation holds 1\.5")
        refused(envs, end_badly, where + r"last observation holds 7")

        envs.reset(seed=0)
        before = envs.get_attr("steps")
        with pytest.raises(ValueError, match=r"step 1, copy 1, agent 'agent_2': the action.* 2"):
            envs.step(np.eye(12)[5] * 2)
        assert envs.get_attr("steps") == before
        step(envs)


def test_check_covers_resets_and_first_ready_stepping():
    class Stray(Toy):
        def reset(self, seed=None, options=None):
            observations, infos = super().reset(seed, options)
            return {**observations, "agent_1": [0, 9]}, infos

    message = r"step 0 \(the reset\), copy 1, agent 'agent_1'"
    with sn.make_vec([Toy, Stray], check=True) as envs, pytest.raises(ValueError, match=message):
        envs.reset()
    with sn.make_vec(Liar, 3, check=True) as envs:
        envs.reset()
        for lie in (None, None, observing([0, np.nan])):
            envs.set_attr("lie", lie, copies=2)
            envs.send([0, 0, 0], [6, 7, 8])
            if lie is None:
                envs.recv()
        with pytest.raises(ValueError, match=r"step 3, copy 2, agent 'agent_1'"):
            envs.recv()


def test_without_check_such_values_pass():
    with sn.make_vec(Liar, 1, env_kwargs={"action_space": spaces.Box(-1, 1, ())}) as envs:
        envs.reset()
        envs.set_attr("lie", observing([5, np.nan]))
        np.testing.assert_array_equal(envs.step([9, 0, 0])[0][1], [5, np.nan])
