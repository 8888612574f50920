import pytest

from tests.engine.faults.conftest import rig  # noqa: F401


@pytest.fixture
def ray(ray_cluster):
    """The module, once it is safe to import."""
    import ray

    return ray
