"""Whether an env can be driven directly, and whether that is known to be safe."""

from dataclasses import dataclass, replace
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, parallel_to_aec_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    BaseWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
    TerminateIllegalWrapper,
)

from supersuit_next._fast.direct import actions, observers
from supersuit_next._fast.verify.audit import WRAPPERS, audit


@dataclass(frozen=True, slots=True)
class Verified:
    """An env that the tests hold bit-identical to the plain path.

    Attributes:
        modules: Those whose source must be as it was when tested.
        observer: Makes its observations, if there is a quicker way than its own.
    """

    modules: tuple[str, ...]
    observer: observers.Observer


def _entry(
    name: str, *also_runs: str, observer: observers.Observer = observers.itself
) -> tuple[str, Verified]:
    """Describe the class `name`, whose `observe` and observer also run the modules `also_runs`."""
    return name, Verified((*WRAPPERS, *also_runs, name.rpartition(".")[0]), observer)


_MPE = """collect_treasure simple simple_adversary simple_crypto simple_formation simple_line
simple_push simple_reference simple_speaker_listener simple_spread simple_tag simple_world_comm"""
_MPE_SHARED = [
    f"mpe2._mpe_utils.{name}"
    for name in ("core", "scenario", "simple_env", "partial_observability")
]
_KAZ = "pettingzoo.butterfly.knights_archers_zombies"
# Add to this only with a test. Classes go by name so that no env package is imported here.
VERIFIED_CLASSES = dict(
    [
        *(_entry(f"mpe2.{name}.{name}.raw_env", *_MPE_SHARED) for name in _MPE.split()),
        _entry(
            "pettingzoo.atari.base_atari_env.ParallelAtariEnv",
            "pettingzoo.utils.conversions:parallel_to_aec_wrapper",
        ),
        _entry(
            "pettingzoo.butterfly.cooperative_pong.cooperative_pong.raw_env",
            observer=observers.cooperative_pong,
        ),
        _entry(
            f"{_KAZ}.knights_archers_zombies.raw_env",
            *(f"{_KAZ}.src.{name}" for name in ("mixins", "players", "weapons", "zombie")),
            observer=observers.knights_archers_zombies,
        ),
        _entry("pettingzoo.butterfly.pistonball.pistonball.raw_env", observer=observers.pistonball),
        _entry("pettingzoo.classic.rps.rps.raw_env"),
        _entry(
            "pettingzoo.sisl.multiwalker.multiwalker.raw_env",
            "pettingzoo.sisl.multiwalker.multiwalker_base",
        ),
        _entry(
            "pettingzoo.sisl.pursuit.pursuit.raw_env",
            "pettingzoo.sisl.pursuit.pursuit_base",
            "pettingzoo.sisl.pursuit.utils.agent_layer",
            "pettingzoo.sisl.pursuit.utils.discrete_agent",
        ),
    ]
)

TURN_WRAPPERS = (
    *(each for each in WRAPPERS if ".wrappers." in each or each.endswith(":AECEnv")),
    "pettingzoo.utils.wrappers.terminate_illegal:TerminateIllegalWrapper",
)
"""The code that the direct drive of any turn-based game relies on."""

_TICTACTOE, _CONNECT_FOUR = "pettingzoo.classic.tictactoe", "pettingzoo.classic.connect_four"
# The games whose observations are made more quickly too. The tests hold them equal.
VERIFIED_BOARDS = {
    f"{_TICTACTOE}.tictactoe.raw_env": Verified(
        (*TURN_WRAPPERS, f"{_TICTACTOE}.tictactoe", f"{_TICTACTOE}.board"), observers.TicTacToe
    ),
    f"{_CONNECT_FOUR}.connect_four.raw_env": Verified(
        (*TURN_WRAPPERS, f"{_CONNECT_FOUR}.connect_four"), observers.ConnectFour
    ),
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
        gate: Does the work of those that check actions.
        order_enforcers: The `OrderEnforcingWrapper`s, whose flags a driver must keep up to date.
        terminate_illegal: A turn-based game's `TerminateIllegalWrapper`, or None. A driver must
            keep its state up to date too.
        observer: Makes the observations, if there is a quicker way than the env's own.
        modules: Those whose source the route relies on.
    """

    raw: AECEnv[Any, Any, Any]
    gate: actions.Gate
    order_enforcers: tuple[OrderEnforcingWrapper[Any, Any, Any], ...]
    terminate_illegal: Any
    observer: observers.Observer = observers.itself
    modules: tuple[str, ...] = TURN_WRAPPERS

    def reset(self, seed: int | None, options: dict[str, Any] | None) -> None:
        """Reset the env, and leave the wrappers as their own `reset` would."""
        for enforcer in self.order_enforcers:
            enforcer._has_reset = enforcer._has_updated = True
        if (wrapper := self.terminate_illegal) is not None:
            wrapper._terminated, wrapper._prev_obs, wrapper._prev_info = False, None, None
        self.raw.reset(seed=seed, options=options)


def find_route(env: Any, *, force: bool) -> Route | str:
    """Return the way past the wrappers of `env`, or the reason for users that there is none.

    Unless `force` is set, a parallel env must be verified, because its driver leaves out calls of
    `observe`. A turn-based game gets all of its usual calls, so only its wrappers must be verified.
    """
    takes_turns = isinstance(env, AECEnv)
    route = _past_wrappers(env) if takes_turns else _past_conversion(env)
    if isinstance(route, str):
        return route
    verified = verify(route.raw, VERIFIED_BOARDS if takes_turns else VERIFIED_CLASSES)
    if isinstance(verified, Verified):
        return replace(route, observer=verified.observer, modules=verified.modules)
    if force:
        return route
    return (audit(TURN_WRAPPERS).reason or route) if takes_turns else verified


def _past_conversion(env: Any) -> Route | str:
    """The route into a result of `aec_to_parallel`, whether or not its env is verified."""
    if type(env) is not aec_to_parallel_wrapper:
        return f"{type(env).__name__} is not PettingZoo's aec_to_parallel wrapper"
    if replaced := vars(env).keys() & {"reset", "step"}:
        return f"`{min(replaced)}` has been replaced on the env"
    route = _past_wrappers(env.aec_env)
    if isinstance(route, Route) and route.terminate_illegal is not None:
        # That wrapper needs the observations that the parallel driver leaves out.
        return f"it is wrapped in {TerminateIllegalWrapper.__name__}"
    return route


def _past_wrappers(layer: Any) -> Route | str:
    """The route into an AEC env, whether or not that is verified."""
    gates, order_enforcers, terminate_illegal = [], [], None
    while isinstance(layer, BaseWrapper):
        if type(layer) is OrderEnforcingWrapper:
            order_enforcers.append(layer)
        elif type(layer) is TerminateIllegalWrapper and terminate_illegal is None:
            terminate_illegal = layer
        elif type(layer) in _GATES:
            gates.append(_GATES[type(layer)])
        else:
            return f"it is wrapped in {type(layer).__name__}"
        if replaced := vars(layer).keys() & _BYPASSED:
            return f"`{min(replaced)}` has been replaced on its {type(layer).__name__}"
        layer = layer.env
    gate = actions.undecided if len(set(gates)) > 1 else gates[0] if gates else actions.unchecked
    return Route(layer, gate, tuple(order_enforcers), terminate_illegal)


def class_name(thing: object) -> str:
    """Return the dotted name of the class of `thing`."""
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def parts(raw: Any) -> list[Any]:
    """Return the objects that hold its game: mpe2's `scenario`, an `env` or a `board`."""
    found = map(vars(raw).get, ("scenario", "env", "board"))
    return [each for each in found if hasattr(each, "__dict__")]


def verify(raw: Any, table: dict[str, Verified]) -> Verified | str:
    """Return the table's entry for `raw` if it has one and is unaltered, or else the reason."""
    name = class_name(raw.env if type(raw) is parallel_to_aec_wrapper else raw)
    verified = table.get(name)
    if verified is None:
        return f"{name} is not a verified env"
    if reason := audit(verified.modules).reason:
        return reason
    for part in parts(raw):
        if type(part).__module__ not in verified.modules:
            return f"it has a custom {type(part).__name__}"
    for part in (raw, *parts(raw)):
        for key, value in vars(part).items():
            if callable(value) and hasattr(type(part), key):
                return f"`{key}` has been replaced on its {type(part).__name__}"
    return verified
