"""Converting a checkpoint of version 2 into the present form. No other code knows of it."""

from supersuit_next._core.states import State


def checkpoint(old: State) -> State:
    """Version 2 was for on-policy models alone, and knew of no noise, padding or job."""
    return {
        **old,
        "buffer": {"padding": None, "replay": None},
        "noise": {"sde": None, "actions": []},
        "action_space": None,
        "job": None,
    }
