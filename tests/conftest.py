import os
import zlib

import pytest
from hypothesis import HealthCheck, settings

from supersuit_next._backends import patches, survey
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
EVERY_TEST_ON_RAY = ("test_lost_workers.py", "test_close.py")  # where backends differ most
EVERY_CASE_ON_RAY = ("test_deaths_and_births", "test_a_python_without_memfd_create")


def pytest_addoption(parser):
    parser.addoption("--all-ray", action="store_true", help="run every backend test on Ray too")


def pytest_configure(config):
    config.addinivalue_line("markers", "ray: starts Ray; deselect with -m 'not ray'")


@pytest.hookimpl(tryfirst=True)  # before the hooks that read marks
def pytest_collection_modifyitems(config, items):
    shared = [item for item in items if _backend_of(item) == "ray"]
    own = [item for item in items if "ray_cluster" in getattr(item, "fixturenames", ())]
    for item in shared + own:
        item.add_marker("ray")
    for item in items:
        if item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group("ray"))  # one Ray, with --dist loadgroup
    if not config.getoption("--all-ray"):
        dropped = set(shared) - _sample_for_ray(shared)
        config.hook.pytest_deselected(items=list(dropped))
        items[:] = [item for item in items if item not in dropped]


def _sample_for_ray(items):
    """Actors are slow to start, so Ray gets each folder's first `backend` and `workers` test.

    It gets one case of each, drawn by the test's name so that the modes are spread over the tests.
    """
    cases, firsts = {}, {}
    for item in items:
        cases.setdefault(item.function, []).append(item)
        firsts.setdefault((item.path.parent, "workers" in item.fixturenames), item.function)
    chosen = set()
    for test, each in cases.items():
        if test.__name__ in EVERY_CASE_ON_RAY:
            chosen.update(each)
        elif test in firsts.values() or each[0].path.name in EVERY_TEST_ON_RAY:
            chosen.add(each[zlib.crc32(test.__name__.encode()) % len(each)])
    return chosen


def _backend_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    chosen = params.get("backend", params.get("workers"))
    return chosen if isinstance(chosen, str) else None


@pytest.fixture(autouse=True, scope="module")
def survey_no_other_test_module(request):
    """Starting workers surveys the user's modules, which here would be hundreds of test files."""

    def surveyed_modules():
        found = survey.surveyed_modules()
        return {k: v for k, v in found.items() if ".test_" not in k or v is request.module}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "surveyed_modules", surveyed_modules)
        yield


@pytest.fixture(params=["in_process", "processes", "ray"])
def backend(request):
    """The arguments of `make_vec` that choose each backend in turn."""
    return _arguments(request)


@pytest.fixture(params=["processes", "ray"])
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
