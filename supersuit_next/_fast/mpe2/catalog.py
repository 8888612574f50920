"""Which scenario plays a real mpe2 instance, if any can, and which instances can share a batch."""

from collections.abc import Hashable
from functools import cache
from operator import attrgetter
from typing import Any

from supersuit_next._fast.mpe2.base import Mpe2Games, describe_space
from supersuit_next._fast.mpe2.reading import MALFORMED, UnsupportedError, require
from supersuit_next._fast.mpe2.scenarios import SCENARIOS

BY_MODULE = {f"mpe2.{name}.{name}": scenario for name, scenario in SCENARIOS.items()}
_UTILS = ("core", "scenario", "simple_env", "partial_observability")
MODULES_BY_CLASS = {
    f"{module}.raw_env": (*(f"mpe2._mpe_utils.{name}" for name in _UTILS), module)
    for module in BY_MODULE
}

# The constants of the env, the world and the entities. The batch keeps `max_cycles` and
# `local_ratio` for each copy, so they are not among them.
_ENV = ("continuous_actions", "benchmark_data")
_WORLD = ("dim_p", "dim_c", "dim_color", "dt", "damping", "contact_force", "contact_margin")
_LANDMARK = ("size", "movable", "collide")
_AGENT = (
    *_LANDMARK,
    *("name", "silent", "accel", "max_speed", "initial_mass", "u_noise", "c_noise"),
    "action_callback",
)


def build(raw: Any, num_copies: int) -> Mpe2Games:
    """Return `num_copies` copies of `raw`'s game. `raw` is not changed, and its game is not loaded.

    Raises:
        ValueError: `unsupported(raw)` has a reason, which is the message.
    """
    reason = unsupported(raw)
    if reason is not None:
        raise UnsupportedError(reason)
    return BY_MODULE[type(raw).__module__](raw, num_copies)


def unsupported(raw: Any) -> str | None:
    """Return why `raw` cannot be batched, or None. Equal signatures get the same answer.

    This looks at constants. Whether the game under way can be taken over is for `load` to say.
    """
    try:
        _check(raw)
        BY_MODULE[type(raw).__module__](raw, 1).check_observations()
    except UnsupportedError as error:
        return str(error)
    except MALFORMED as error:
        return f"its constants cannot be read ({error!r})"
    return None


def signature(raw: Any) -> Hashable:
    """Return all that is taken as constant in `raw`. Playing its game never changes this.

    Instances with equal signatures can share one `Mpe2Games`. One that is too odd to describe gets
    a signature that equals no other.
    """
    try:
        scenario, world = BY_MODULE[type(raw).__module__], raw.world
        values = [*attrgetter(*_ENV)(raw), *attrgetter(*_WORLD)(world)]
        values += [getattr(raw.scenario, name) for name in scenario.SETTINGS]
        for entities, names in (
            (world.agents, _AGENT + scenario.AGENT_TRAITS),
            (world.landmarks, _LANDMARK + scenario.LANDMARK_TRAITS),
        ):
            for traits in map(attrgetter(*names), entities):
                values += traits
        parts = _parts(raw)
        spaces = (*raw.action_spaces.values(), *raw.observation_spaces.values())
        result = (
            tuple(values),
            tuple(map(type, values)),  # A float32 can equal a float, and yet round differently.
            tuple(map(type, parts)),
            tuple(_patches(parts)),
            len(set(map(id, parts))),
            tuple(map(describe_space, spaces)),
            (*raw.possible_agents, *raw.action_spaces, *raw.observation_spaces),
            (*raw._index_map.items(), *raw._agent_selector.agent_order),
            raw.render_mode == "human",
            raw.local_ratio is None,
            scenario.other_constants(raw),
        )
        hash(result)
    except MALFORMED:
        return object()
    return result


def _check(raw: Any) -> None:
    """Refuse what no scenario can honour."""
    world, parts = raw.world, _parts(raw)
    modules = MODULES_BY_CLASS[f"{type(raw).__module__}.raw_env"]
    for part in parts:
        require(type(part).__module__ in modules, f"it has a custom {type(part).__qualname__}")
    require(type(raw.scenario).__module__ == type(raw).__module__, "its scenario was replaced")
    patches = _patches(parts)
    require(not patches, f"it has patched methods: {', '.join(patches)}")
    require(len(set(map(id, parts))) == len(parts), "an entity or its state is used twice")
    require(raw.render_mode != "human", "render_mode='human' draws during each step")
    require(not raw.benchmark_data, "benchmark_data=True puts Python objects in the infos")
    require((world.dim_p, world.dim_color) == (2, 3), "dim_p or dim_color was changed")
    names = [agent.name for agent in world.agents]
    require(
        names == raw.possible_agents == raw._agent_selector.agent_order
        and raw._index_map == {name: index for index, name in enumerate(names)},
        "agents were added, removed, renamed or reordered",
    )
    for agent in world.agents:
        require(agent.action_callback is None, f"{agent.name} is scripted")
        require(not (agent.u_noise or agent.c_noise), f"{agent.name} has noise")


def _parts(raw: Any) -> list[Any]:
    entities = raw.world.agents + raw.world.landmarks
    return [raw, raw.scenario, raw.world, *entities, *[entity.state for entity in entities]]


def _patches(parts: list[Any]) -> list[str]:
    """Return the names of the methods that an attribute of the instance hides."""
    found = []
    for part in parts:
        methods = _methods(part.__class__)
        if methods and not methods.isdisjoint(vars(part)):
            found += sorted(methods.intersection(vars(part)))
    return found


@cache
def _methods(cls: type) -> frozenset[str]:
    names = (name for name in dir(cls) if not name.startswith("__"))
    return frozenset(name for name in names if callable(getattr(cls, name)))
