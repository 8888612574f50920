"""What the tests of Ray's own behaviour share."""

import numpy as np
from gymnasium import spaces

from tests.conftest import RAY_CPUS
from tests.engine.faults.helpers import wait_until

ON_RAY = {"num_workers": 2, "backend": "ray"}
FRAME = spaces.Box(0, 1, (64, 96), np.float64)  # three rows of it go through Ray's object store


def actors(ray):
    """Ray's record of every actor of the run. Its public state API would need the dashboard."""
    return ray._private.state.actors().values()


def assert_no_actors(ray):
    """None is running, or waiting for a place."""
    wait_until(lambda: all(actor["State"] == "DEAD" for actor in actors(ray)))
    wait_until(lambda: ray.available_resources().get("CPU", 0) >= RAY_CPUS)
