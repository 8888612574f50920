"""Advice that works. Workers."""

import threading
from functools import partial

import pytest

import supersuit_next as sn
from supersuit_next import compat
from tests.advice.helpers import Cases
from tests.compat.script_envs import Short
from tests.toys import Toy

case = Cases()

LOCK = threading.Lock()
STAY_HERE = "(num_workers=0 and no backend, num_cpus=0, or ConcatVecEnv)"
UNSENDABLE = partial(lambda lock: Short(), LOCK)
for there, here in (
    (partial(sn.make_vec, UNSENDABLE, num_workers=1), partial(sn.make_vec, UNSENDABLE)),
    (
        partial(sn.concat_vec_envs_v1, UNSENDABLE, 2, 2),
        partial(sn.concat_vec_envs_v1, UNSENDABLE, 2, 0),
    ),
    (partial(sn.ProcConcatVecEnv, [UNSENDABLE]), partial(sn.ConcatVecEnv, [UNSENDABLE])),
):
    case(STAY_HERE, there, here)
WORKERS = "num_workers=1 or more (to make_vec or ProcConcatVecEnv), or num_cpus=2 or more"
case(
    WORKERS,
    partial(sn.ConcatVecEnv, [Short], step_timeout=60),
    partial(sn.ProcConcatVecEnv, [Short], num_workers=1, step_timeout=60),
)
case(
    WORKERS,
    partial(sn.concat_vec_envs, Short, 1, step_timeout=60),
    partial(sn.concat_vec_envs, Short, 1, num_cpus=2, step_timeout=60),
)
case("or drop the backend", partial(sn.make_vec, Toy, backend="ray"), partial(sn.make_vec, Toy))
case("or drop it", partial(sn.make_vec, Toy, ray_options={}), partial(sn.make_vec, Toy))


test_the_advice_works = case.as_test()


def test_a_lost_worker_under_the_old_names():
    class Exits(Short):
        def step(self, actions):
            if actions["a"]:
                raise SystemExit
            return super().step(actions)

    envs = compat.ProcConcatVec([Exits], None, None, 2, {})
    envs.reset()
    with pytest.raises(sn.WorkerError, match=r"reset\(\) rebuilds the lost copies\.$"):
        envs.step([1, 1])
    envs.reset()
    assert envs.step([0, 0])[1].tolist() == [1, 1]
    envs.close()
