"""Whether an env can be driven directly, and whether that is known to be safe."""

import sys
from dataclasses import dataclass
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, parallel_to_aec_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    BaseWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
)

from supersuit_next._envs.direct import actions, observers

# What tests/envs/direct holds bit-identical to the plain path. Add to a table only with a test.
# Classes go by name so that no env package is imported here.
VERIFIED_VERSIONS = {"pettingzoo": ("1.28.0",), "mpe2": ("1.2.0",)}
_MPE = """collect_treasure simple simple_adversary simple_crypto simple_formation simple_line
simple_push simple_reference simple_speaker_listener simple_spread simple_tag simple_world_comm"""
VERIFIED_CLASSES: dict[str, observers.Observer] = {
    **{f"mpe2.{name}.{name}.raw_env": observers.itself for name in _MPE.split()},
    "pettingzoo.atari.base_atari_env.ParallelAtariEnv": observers.itself,
    "pettingzoo.butterfly.cooperative_pong.cooperative_pong.raw_env": observers.cooperative_pong,
    "pettingzoo.butterfly.knights_archers_zombies.knights_archers_zombies.raw_env": (
        observers.knights_archers_zombies
    ),
    "pettingzoo.butterfly.pistonball.pistonball.raw_env": observers.pistonball,
    "pettingzoo.classic.rps.rps.raw_env": observers.itself,
    "pettingzoo.sisl.multiwalker.multiwalker.raw_env": observers.itself,
    "pettingzoo.sisl.pursuit.pursuit.raw_env": observers.itself,
}

_GATES: dict[type, actions.Gate] = {
    AssertOutOfBoundsWrapper: actions.contained,
    ClipOutOfBoundsWrapper: actions.clipped,
}
# What the plain path looks up on the wrappers, and the driver on the env beneath them.
_BYPASSED = frozenset(
    {"reset", "step", "observe", "last", "action_space", "agents", "agent_selection"}
    | {"rewards", "terminations", "truncations", "infos"}
)


@dataclass(frozen=True, slots=True)
class Route:
    """The way past an env's wrappers.

    Attributes:
        raw: The AEC env beneath them.
        gate: What stands in for those that check actions.
        observer: What shares work between the agents' observations.
        order_enforcers: Those whose flags the driver must keep up to date.
    """

    raw: AECEnv[Any, Any, Any]
    gate: actions.Gate
    observer: observers.Observer
    order_enforcers: tuple[OrderEnforcingWrapper[Any, Any, Any], ...]


def find_route(env: Any, *, force: bool) -> Route | str:
    """Return the way past the wrappers of `env`, or the reason that there is none.

    Unless forced, there is one only for the envs and versions that are verified.
    """
    if type(env) is not aec_to_parallel_wrapper:
        return f"expected the result of aec_to_parallel, got {class_name(env)}"
    if replaced := vars(env).keys() & {"reset", "step"}:
        return f"`{min(replaced)}` has been replaced on the instance"

    gates, order_enforcers = [], []
    layer = env.aec_env
    while isinstance(layer, BaseWrapper):
        if type(layer) is OrderEnforcingWrapper:
            order_enforcers.append(layer)
        elif type(layer) in _GATES:
            gates.append(_GATES[type(layer)])
        else:
            return (
                "expected only PettingZoo's order-enforcing, assert and clip wrappers under "
                f"aec_to_parallel, got {class_name(layer)}"
            )
        if replaced := vars(layer).keys() & _BYPASSED:
            return f"`{min(replaced)}` has been replaced on its {type(layer).__name__}"
        layer = layer.env

    observer = _verified_observer(layer)
    if observer is None and not force:
        return f"{class_name(layer)} is not verified in this form and version"
    gate = actions.undecided if len(set(gates)) > 1 else gates[0] if gates else actions.unchecked
    return Route(layer, gate, observer or observers.itself, tuple(order_enforcers))


def class_name(thing: object) -> str:
    """Return the dotted name of the class of `thing`."""
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def _verified_observer(raw: Any) -> observers.Observer | None:
    """Return the observer for `raw` if its class and version are verified and it is unaltered."""
    name = class_name(raw.env if type(raw) is parallel_to_aec_wrapper else raw)
    if name not in VERIFIED_CLASSES:
        return None
    package = name.partition(".")[0]
    for each in (package, "pettingzoo"):
        if getattr(sys.modules[each], "__version__", None) not in VERIFIED_VERSIONS[each]:
            return None
    # The game proper is in `scenario` for mpe2, and in `env` for those that have one.
    parts = [raw, *(vars(raw)[key] for key in ("scenario", "env") if key in vars(raw))]
    return VERIFIED_CLASSES[name] if all(map(_is_stock, parts)) else None


def _is_stock(part: object) -> bool:
    """Tell whether `part` is first-party code as shipped, not customised without a subclass."""
    kind = type(part)
    if any(callable(value) and hasattr(kind, key) for key, value in vars(part).items()):
        return False
    # A function's globals, since functools.wraps gives a replacement the original's `__module__`.
    modules = [kind.__module__] + [
        getattr(getattr(kind, method), "__globals__", {}).get("__name__", "")
        for method in ("observe", "observation")
        if hasattr(kind, method)
    ]
    return all(module.partition(".")[0] in VERIFIED_VERSIONS for module in modules)
