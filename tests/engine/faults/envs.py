"""Envs that fail on request. Workers import this module, so it must stay light."""

import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

from tests.toys import Toy, step_info


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("holds a lock")
        self.lock = threading.Lock()


class Unrebuildable(Exception):
    """It pickles, but loading it calls the constructor with too few arguments."""

    def __init__(self, one, two):
        super().__init__(f"{one} and {two}")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def throw(error):
    raise error


def segfault():
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def freeze():
    """Hang in native code, holding the GIL, so that no thread or signal handler can run."""
    while True:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        ctypes.PyDLL(None).sleep(600)


def quit_with_a_thread():
    """Python's own exit would wait for the thread."""
    threading.Thread(target=time.sleep, args=(600,)).start()
    sys.exit(3)


FAULTS = {
    "ok": lambda: None,
    "raise": lambda: throw(KeyError("on purpose")),
    "unpicklable": lambda: throw(Unpicklable()),
    "unrebuildable": lambda: throw(Unrebuildable("this", "that")),
    "unprintable": lambda: throw(Unprintable()),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "segfault": segfault,
    "exit": lambda: os._exit(7),
    "quit": quit_with_a_thread,
    "dawdle": lambda: time.sleep(0.4),
    "hang": lambda: time.sleep(600),
    "freeze": freeze,
}


class Rig:
    """Plants faults in copies and records what they did, in files, which outlive any worker."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def factories(self, count, **toy):
        return [partial(Faulty, self, copy, **toy) for copy in range(count)]

    def plant(self, copy, where, *faults):
        """The next calls of `where` ("build", or a method) in this copy meet these `FAULTS`."""
        draft = self.folder / f"{copy}.{where}.draft"  # the copy may be running
        draft.write_text(" ".join(faults))
        draft.replace(draft.with_suffix(""))

    def visit(self, copy, where):
        fuse = self.folder / f"{copy}.{where}"
        if fuse.exists():
            fault, *later = fuse.read_text().split()
            self.plant(copy, where, *later) if later else fuse.unlink()
            self.record(copy, fault)
            FAULTS[fault]()

    def record(self, copy, event):
        with open(self.folder / "journal", "a") as journal:
            journal.write(f"{event} {copy} {os.getpid()}\n")

    def copies(self, event):
        """The copy of each time that one was "built" or "closed", or met a fault."""
        return sorted(int(copy) for what, copy, _ in self._journal() if what == event)

    def pids(self):
        """Every other process that a copy has been in."""
        return {int(pid) for _, _, pid in self._journal()} - {os.getpid()}

    def _journal(self):
        path = self.folder / "journal"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


class Plain(Toy):
    """What `Faulty` is when nothing is planted: agents die and are born, and games end."""

    def __init__(self, **toy):
        super().__init__(**{"length": (4, 7), "lives": "random", "info": step_info, **toy})

    def pid(self):
        return os.getpid()

    def run(self, function):
        return function()

    def start_simulator(self):
        """Start a process that never ends by itself, and return its pid."""
        self.simulator = subprocess.Popen(["sleep", "600"])
        return self.simulator.pid


class Faulty(Plain):
    def __init__(self, rig, copy, **toy):
        rig.visit(copy, "build")
        super().__init__(**toy)
        self.rig, self.copy = rig, copy
        rig.record(copy, "built")

    def reset(self, seed=None, options=None):
        self.rig.visit(self.copy, "reset")
        return super().reset(seed, options)

    def step(self, actions):
        self.rig.visit(self.copy, "step")
        return super().step(actions)

    def state(self):
        self.rig.visit(self.copy, "state")
        return super().state()

    def render(self):
        self.rig.visit(self.copy, "render")
        return super().render()

    def poke(self):
        self.rig.visit(self.copy, "poke")
        return self.copy

    def close(self):
        self.rig.record(self.copy, "closed")
        self.rig.visit(self.copy, "close")


class Liar(Toy):
    """The next `step` after `lie` is set has its result changed, or replaced, by that function."""

    def __init__(self, **toy):
        super().__init__(length=100, **toy)
        self.lie = None

    def step(self, actions):
        result = list(super().step(actions))
        lie, self.lie = self.lie, None
        return tuple(result) if lie is None else lie(self, result) or tuple(result)


def replace(field, value, env, result):
    """A lie: `value()` is what agent_1 has in the dict at that place of the result."""
    result[field]["agent_1"] = value()
