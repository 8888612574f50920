"""Every worker imports the package, so it must not load an extra, even an installed one."""

import importlib.util
import subprocess
import sys

HEAVY = {"torch", "ray", "stable_baselines3", "cv2", "imageio_ffmpeg", "moviepy", "PIL"}
SCRIPT = """
import sys

import supersuit_next as sn
from supersuit_next.compat import *
from supersuit_next.wrappers import *

print(*sys.modules)
"""


def test_importing_loads_no_extra():
    assert all(importlib.util.find_spec(name) for name in HEAVY)
    loaded = set(subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split())
    assert "supersuit_next.compat" in loaded
    assert not HEAVY & loaded
