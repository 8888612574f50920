import os

import pytest
from hypothesis import HealthCheck, settings

from tests.local_ray import SETTINGS, local_ray

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.update(SETTINGS)  # before anything imports Ray, as TorchRL does

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


RAY_CPUS = 8  # as Ray counts them, whatever the machine has
_RAY = ["ray"] if os.environ.get("WITH_RAY") else []


@pytest.fixture(params=["in_process", "processes", *_RAY])
def backend(request):
    """The arguments of `make_vec` that choose each backend in turn."""
    return _arguments(request)


@pytest.fixture(params=["processes", *_RAY])
def workers(request):
    """Likewise, for the backends whose copies are in other processes."""
    return _arguments(request)


@pytest.fixture(scope="session")
def ray_cluster():
    """A Ray for the rest of the run, which this process has joined and its children can."""
    # Notice a dead node within seconds. A slow one still has 10 seconds to answer each check.
    checks = {"health_check_initial_delay_ms": 500, "health_check_period_ms": 300}
    with local_ray(RAY_CPUS, _system_config=checks):
        yield


def _arguments(request):
    if request.param == "ray":
        request.getfixturevalue("ray_cluster")
        return {"num_workers": 2, "backend": "ray"}
    return {"num_workers": 0 if request.param == "in_process" else 2}
