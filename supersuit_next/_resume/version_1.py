"""Converting what the first release stored into the present form. No other code knows of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from supersuit_next._core.errors import notify
from supersuit_next._core.states import State, require_same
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
    while "env" in env:  # each wrapper held the state of what was inside it
        parts = env["teams"] if "teams" in env else {None: env["wrapper"]}
        new_parts = {team: _wrapper_part(part) for team, part in parts.items()}
        wrappers.insert(0, {"parts": new_parts, "observations": None})
        env = env["env"]
    _warn_of(memories)
    _convert_engine(engine_part(env), _sticky_copies(engine))
    generators: list[State] = [{}] * (1 + len(wrappers))
    return {"identity": saved, "env": env, "wrappers": wrappers, "generators": generators}


def checkpoint(old: State, memories: Sequence[Memory]) -> State:
    """A checkpoint, for a model with these wrappers. The state in it has a version of its own."""
    _warn_of(memories)
    return {**old, "memories": [{"variables": {}} for _ in old["progress"][1:]]}


def statistics(old: State, settings: Mapping[str, State]) -> State:
    """Running statistics by name. They had no settings, so they get those of their wrapper."""
    return {name: settings.get(name, {}) | entry for name, entry in old.items()}


def _wrapper_part(old: State) -> State:
    memory: State = (
        {"variables": {}} if old["get_state"] is None else {"get_state": old["get_state"]}
    )
    return {"attributes": old["attributes"], "memory": memory}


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
    engine.finish_steps()
    is_sticky = engine.apply("load", partial(queries.has_attribute, "agents_stick_apart"), copies)
    return [copy for copy in copies if is_sticky[copy]]


def _convert_engine(engine: State, sticky: Sequence[int]) -> None:
    """Change it in place. It recorded `set_attr` by name, no calls, and one state for a game."""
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
    # It did not say which of an env's ints had changed, so any of them may be a constant.
    counters = engine.pop("counters")
    engine["carry_over"] = [{"values": own, "unchanged": list(own)} for own in counters]


def _set_attr(name: str, value: Any) -> State:
    return {"name": name, "args": (value,), "kwargs": None, "after_reset": True, "times": 1}
