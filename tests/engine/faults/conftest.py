import signal

import pytest

from tests.engine.faults.envs import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt, which it does not in a shell's background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
