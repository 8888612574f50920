"""Whether an env can be driven directly, and whether that is known to be safe."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper, parallel_to_aec_wrapper
from pettingzoo.utils.wrappers import (
    AssertOutOfBoundsWrapper,
    BaseWrapper,
    ClipOutOfBoundsWrapper,
    OrderEnforcingWrapper,
    TerminateIllegalWrapper,
)

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._fast.direct import actions, boards, observers
from supersuit_next._fast.verify.audit import WRAPPERS, audit


@dataclass(frozen=True, slots=True)
class Verified:
    """An env that tests/envs/direct holds bit-identical to the plain path.

    Attributes:
        modules: The code that this rests on, for `audit`.
        observer: What shares work between its agents' observations.
    """

    modules: tuple[str, ...]
    observer: observers.Observer


def _entry(
    name: str, *leans_on: str, observer: observers.Observer = observers.itself
) -> tuple[str, Verified]:
    """Describe the class `name`, whose `observe` and observer also run the code in `leans_on`."""
    return name, Verified((*WRAPPERS, *leans_on, name.rpartition(".")[0]), observer)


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
"""All that the direct drive of any turn-based game rests on."""

_TICTACTOE, _CONNECT_FOUR = "pettingzoo.classic.tictactoe", "pettingzoo.classic.connect_four"
# The games whose observations are made more quickly too. tests/api/turn_based holds them equal.
VERIFIED_BOARDS = {
    f"{_TICTACTOE}.tictactoe.raw_env": Verified(
        (*TURN_WRAPPERS, f"{_TICTACTOE}.tictactoe", f"{_TICTACTOE}.board"), boards.TicTacToe
    ),
    f"{_CONNECT_FOUR}.connect_four.raw_env": Verified(
        (*TURN_WRAPPERS, f"{_CONNECT_FOUR}.connect_four"), boards.ConnectFour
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


class Route(NamedTuple):
    """The way past an env's wrappers.

    Attributes:
        raw: The AEC env beneath them.
        gate: What stands in for those that check actions.
        observer: What shares work between the agents' observations.
        order_enforcers: Those whose flags the driver must keep up to date.
        referee: The one that ends a turn-based game at an illegal move, if any.
        modules: The code that a turn-based game's route rests on.
    """

    raw: AECEnv[Any, Any, Any]
    gate: actions.Gate
    observer: observers.Observer
    order_enforcers: tuple[OrderEnforcingWrapper[Any, Any, Any], ...]
    referee: TerminateIllegalWrapper[Any, Any, Any] | None
    modules: tuple[str, ...] = TURN_WRAPPERS


def find_route(env: Any, *, force: bool) -> Route | str:
    """Return the way past the wrappers of `env`, or the reason that there is none.

    Unless forced, there is one only for a verified env. The reason is a phrase for users.
    """
    if type(env) is not aec_to_parallel_wrapper:
        return f"{type(env).__name__} is not PettingZoo's aec_to_parallel wrapper"
    if replaced := vars(env).keys() & {"reset", "step"}:
        return f"`{min(replaced)}` has been replaced on the env"

    route = _past_wrappers(env.aec_env)
    if isinstance(route, str):
        return route
    if route.referee is not None:  # it needs the observations that a parallel step leaves out
        return f"it is wrapped in {TerminateIllegalWrapper.__name__}"
    observer = _verified_observer(route.raw, VERIFIED_CLASSES)
    if isinstance(observer, str):
        return route if force else observer
    return route._replace(observer=observer)


def find_turn_route(env: Any, *, force: bool) -> Route | str:
    """Likewise for an AEC env. Unless forced, the source of its wrappers must be verified."""
    route = _past_wrappers(env)
    if isinstance(route, str):
        return route
    if not isinstance(observer := _verified_observer(route.raw, VERIFIED_BOARDS), str):
        modules = VERIFIED_BOARDS[class_name(route.raw)].modules
        return route._replace(observer=observer, modules=modules)
    return route if force else audit(TURN_WRAPPERS).reason or route


def _past_wrappers(layer: Any) -> Route | str:
    gates, order_enforcers, referee = [], [], None
    while isinstance(layer, BaseWrapper):
        if type(layer) is OrderEnforcingWrapper:
            order_enforcers.append(layer)
        elif type(layer) is TerminateIllegalWrapper and referee is None:
            referee = layer
        elif type(layer) in _GATES:
            gates.append(_GATES[type(layer)])
        else:
            return f"it is wrapped in {type(layer).__name__}"
        if replaced := vars(layer).keys() & _BYPASSED:
            return f"`{min(replaced)}` has been replaced on its {type(layer).__name__}"
        layer = layer.env
    gate = actions.undecided if len(set(gates)) > 1 else gates[0] if gates else actions.unchecked
    return Route(layer, gate, observers.itself, tuple(order_enforcers), referee)


def undrivable(reason: str) -> VecEnvValueError:
    """Return the error for `direct=True` on an env that has no route."""
    return VecEnvValueError(
        f"This env cannot be driven directly: {reason}. Leave `direct` at None, and it is stepped "
        "through its own `step`."
    )


def class_name(thing: object) -> str:
    """Return the dotted name of the class of `thing`."""
    return f"{type(thing).__module__}.{type(thing).__qualname__}"


def parts(raw: Any) -> list[Any]:
    """Return the objects that hold the game proper: mpe2's `scenario`, an `env` or a `board`."""
    found = map(vars(raw).get, ("scenario", "env", "board"))
    return [each for each in found if hasattr(each, "__dict__")]


def _verified_observer(raw: Any, table: dict[str, Verified]) -> observers.Observer | str:
    """Return the observer for `raw` if it is verified and unaltered, or else the reason."""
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
    return verified.observer
