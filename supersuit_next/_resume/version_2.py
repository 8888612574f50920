"""Converting a state or a checkpoint of version 2 into the present form."""

from supersuit_next._core.states import State
from supersuit_next._resume.fields import engine_part


def state(old: State) -> State:
    """Convert it in place. No agent waited, respawned or stayed on after its fall in version 2."""
    for part in (old["env"].get("games", old["env"]), engine_part(old["env"])):
        part["last_masks"] = {}
    for events in engine_part(old["env"])["journal"]["events"].values():
        for game in (event["state"] for event in events if "state" in event):
            game["together"] = []
            if "live" in game:
                game["flagged"] = []
            if "retired" in game.get("adapter", ()):
                game["adapter"]["waiting"] = []
    return old


def checkpoint(old: State) -> State:
    """Version 2 was for on-policy models alone, and knew of no noise, padding or job."""
    return {
        **old,
        "buffer": {"padding": None, "replay": None},
        "noise": {"sde": None, "actions": []},
        "action_space": None,
        "job": None,
    }
