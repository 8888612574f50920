"""Converting what the first release stored into version 2. No other code knows of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from supersuit_next._core.errors import notify
from supersuit_next._core.states import State, require_same
from supersuit_next._engine import phases
from supersuit_next._engine.engine import Engine
from supersuit_next._resume.fields import engine_part
from supersuit_next._resume.wrapper_memory import Memory
from supersuit_next._shard import queries


def state(old: State, identity: State, engine: Engine, memories: Sequence[Memory]) -> State:
    """A state, for the vector env that has this identity, engine and wrappers."""
    # The identity also said which wrappers had `get_state`. Now each wrapper's own part does.
    saved = {key: x for key, x in old["identity"].items() if "get_state in wrapper" not in key}
    require_same(saved, identity)  # before the envs are asked anything

    env, wrappers = old["state"], list[State]()
    # Each wrapper held the state of what was inside it, so the outermost comes first.
    for number, name in reversed([*enumerate(identity.get("the wrappers", ()), start=1)]):
        parts = env["teams"] if "teams" in env else {None: env["wrapper"]}
        new_parts = {}
        for team, part in parts.items():
            whose = "" if team is None else f"{team}'s "
            had_get_state = old["identity"][f"{whose}get_state in wrapper {number}, {name},"]
            memory = {"get_state": part["get_state"]} if had_get_state else {}
            new_parts[team] = {"attributes": part["attributes"], "memory": memory}
        wrappers.insert(0, {"parts": new_parts, "observations": None})
        env = env["env"]
    _warn_of(memories)
    _convert_engine(engine_part(env), _sticky_copies(engine))
    generators: list[State] = [{}] * (1 + len(wrappers))
    return {"identity": saved, "env": env, "wrappers": wrappers, "generators": generators}


def checkpoint(old: State, memories: Sequence[Memory]) -> State:
    """A checkpoint, for a model with these wrappers. The state in it has a version of its own."""
    _warn_of(memories)
    return {**old, "memories": [{} for _ in old["progress"][1:]]}


def statistics(old: State, settings: Mapping[str, State]) -> State:
    """Running statistics by name. They had no settings, so they get those of their wrapper."""
    return {name: settings.get(name, {}) | entry for name, entry in old.items()}


def _warn_of(memories: Sequence[Memory]) -> None:
    for memory in memories:
        if memory.has_variables():
            notify(
                f"The release that saved this left out what {memory.name} remembers, so that "
                "wrapper starts afresh."
            )


def _sticky_copies(engine: Engine) -> list[int]:
    """The copies that have `sticky_actions_v0`, whose agents then always stuck together."""
    copies = range(engine.layout.num_copies)
    engine.require("load a state", phases.RESET)
    engine.finish_steps()
    is_sticky = engine.apply("load", partial(queries.has_attribute, "agents_stick_apart"), copies)
    return [copy for copy in copies if is_sticky[copy]]


def _convert_engine(engine: State, sticky: Sequence[int]) -> None:
    """Convert an engine's state in place.

    Version 1 listed each `set_attr` under its name, and no `call`. It kept the result of an env's
    `get_state` as the base of a game, and counted the game's steps from there.
    """
    supervisor = engine.pop("supervisor")
    together = {copy: [_set_attr("agents_stick_apart", False)] for copy in sticky}
    edits = defaultdict(list, {copy: list(own) for copy, own in together.items()})
    for name, values in supervisor["edits"]["attributes"].items():
        for copy, value in values.items():
            edits[copy].append(_set_attr(name, value))

    journal = supervisor["journal"]
    before, events = {}, {}
    for copy, base in journal.pop("bases").items():
        base.get("adapter", {}).pop("last", None)  # observations that the rows hold too
        before[copy], events[copy] = edits.get(copy, []), [{"step": 0, "state": base}]
    for copy, inside in journal.pop("inside").items():
        earlier = [_set_attr(name, value) for step, name, value in inside if step < 0]
        before[copy] = together.get(copy, []) + earlier
        later = [{"step": at, **_set_attr(name, value)} for at, name, value in inside if at >= 0]
        events[copy] = events.get(copy, []) + later

    engine["edits"] = dict(edits)
    engine["journal"] = {**journal, "edits_before": before, "events": events}
    engine["restarts"] = {
        "rebuilt": supervisor["stand_ins"],
        "unreported": supervisor["unreported"],
        "times_lost": supervisor["times_lost"],
    }
    # Version 1 did not say which of an env's ints had changed, so any of them may be a constant.
    counters = engine.pop("counters")
    engine["carry_over"] = [{"values": own, "unchanged": list(own)} for own in counters]


def _set_attr(name: str, value: Any) -> State:
    return {"name": name, "args": (value,), "kwargs": None, "after_reset": True, "times": 1}
