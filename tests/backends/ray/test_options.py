"""Finding Ray, and what `ray_options` and the driver pass on to the actors."""

import importlib
import os
import threading
from unittest import mock

import pytest

import supersuit_next as sn
from tests.backends.ray.helpers import ON_RAY, assert_no_actors
from tests.conftest import RAY_CPUS
from tests.engine.faults.helpers import promptly
from tests.toys import Toy


@pytest.mark.parametrize("address", [None, "", "local"])
def test_it_never_starts_a_ray(ray, monkeypatch, address):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", mock.Mock())
    monkeypatch.delenv("RAY_ADDRESS")
    if address is not None:
        monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(sn.VecEnvError, match=r"(?s)ray\.init\(\).*RAY_ADDRESS"):
        sn.make_vec(Toy, 2, **ON_RAY)
    ray.init.assert_not_called()


def test_an_address_that_does_not_answer(ray, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", mock.Mock(side_effect=ConnectionError("no answer")))
    with pytest.raises(sn.VecEnvError, match=f"{os.environ['RAY_ADDRESS']} .no answer"):
        sn.make_vec(Toy, 2, **ON_RAY)


@pytest.mark.parametrize("num_workers", [0, "auto"])
def test_the_number_of_actors_must_be_given(num_workers):
    with pytest.raises(sn.VecEnvError, match="needs the number of actors"):
        sn.make_vec(Toy, 2, num_workers=num_workers, backend="ray")


def test_options_that_cannot_work(ray):
    for options, message in [
        ([("num_cpus", 1)], "to be a dict"),
        ({"num_cpu": 1}, "Ray refused.*num_cpu"),
        ({"num_cpus": "two"}, "Ray refused.*num_cpus"),
        ({"runtime_env": {"env_vars": 3}}, "Ray refused"),
        ({"max_restarts": 3}, "on_failure"),
        ({"max_task_retries": 3}, "on_failure"),
        ({"max_concurrency": 2}, "in order"),
        ({"lifetime": "detached"}, "end with it"),
        ({"start_timeout": 0}, "seconds above 0"),
    ]:
        with pytest.raises(sn.VecEnvError, match=message):
            sn.make_vec(Toy, 2, ray_options=options, **ON_RAY)
    assert_no_actors(ray)


def test_asking_for_more_than_the_cluster_has(ray):
    # One actor fits. On a slow machine it may not start in time either.
    options = {"num_cpus": RAY_CPUS - 1, "start_timeout": 1.5}
    message = rf"[12] of the 2 actors within 1.5 s.*{RAY_CPUS - 1} CPU .the cluster has {RAY_CPUS}"
    with promptly(), pytest.raises(sn.WorkerError, match=message) as caught:
        sn.make_vec(Toy, 2, ray_options=options, **ON_RAY)
    assert caught.value.copies
    assert_no_actors(ray)


def test_a_place_that_does_not_exist(ray):
    nowhere = ray.NodeID.from_random().hex()
    strategy = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(nowhere, soft=False)
    with promptly(), pytest.raises(sn.WorkerError, match=r"(?s)could not start.*Ray says"):
        sn.make_vec(Toy, 2, ray_options={"scheduling_strategy": strategy}, **ON_RAY)
    assert_no_actors(ray)


def test_what_reaches_an_actor(ray, tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("from tests.toys import Toy\nclass Late(Toy): ...")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("MKL_NUM_THREADS", "3")
    monkeypatch.setenv("NUMEXPR_NUM_THREADS", "3")
    monkeypatch.delenv("OPENCV_FOR_THREADS_NUM", raising=False)
    late = importlib.import_module("late_module").Late

    def factory():
        env, context = late(), ray.get_runtime_context()
        env.environ = dict(os.environ)
        env.group = context.get_placement_group_id()
        env.on_main_thread = threading.current_thread() is threading.main_thread()
        return env

    group = ray.util.placement_group([{"CPU": 2}])
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group)
    options = {
        "num_cpus": 2,
        "runtime_env": {"env_vars": {"NUMEXPR_NUM_THREADS": "5"}},
        "scheduling_strategy": strategy,
    }
    try:
        with sn.make_vec(factory, num_workers=1, backend="ray", ray_options=options) as envs:
            (environ,) = envs.get_attr("environ")
            assert envs.get_attr("group") == (group.id.hex(),)
            assert envs.get_attr("on_main_thread") == (True,)
    finally:
        ray.util.remove_placement_group(group)
    assert environ["OPENCV_FOR_THREADS_NUM"] == "2"  # one for each CPU
    assert environ["MKL_NUM_THREADS"] == "3"  # the driver's
    assert environ["NUMEXPR_NUM_THREADS"] == "5"  # the runtime_env's
    assert_no_actors(ray)
