import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["in_process", "processes"])
def backend(request):
    """The arguments of `make_vec` that choose each backend in turn."""
    return _arguments(request)


@pytest.fixture(params=["processes"])
def workers(request):
    """Likewise, for the backends whose copies are in other processes."""
    return _arguments(request)


def _arguments(request):
    return {"num_workers": 0 if request.param == "in_process" else 2}
