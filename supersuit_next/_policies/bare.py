"""Calling a function or a model, on observations that are ready for it."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.arguments import brief
from supersuit_next._core.errors import EnvError, VecEnvTypeError, VecEnvValueError, notify
from supersuit_next._core.layout import Team
from supersuit_next._core.seeds import mix, mix_arrays, uniform
from supersuit_next._core.states import State
from supersuit_next._policies import networks
from supersuit_next._policies.legal import Masks, Rules, has_masks
from supersuit_next._policies.players import Move, Player, Request, Seats

_EXTRAS: Mapping[str, Callable[[Request, Team], Any]] = {
    "action_masks": lambda request, team: request.action_masks(),
    "agent_mask": lambda request, team: request.live.copy(),
    "episode_start": lambda request, team: request.starts.copy(),
    "row_copies": lambda request, team: request.rows // len(team.agents),
    "row_agents": lambda request, team: [team.agents[i] for i in request.rows % len(team.agents)],
    "rows": lambda request, team: request.rows.copy(),
}
_EVEN_IF_OPTIONAL = frozenset({"action_masks", "agent_mask", "episode_start"})
_WHETHER, _WHICH = mix("explore", 0), mix("explore", 1)


def bare_player(policy: Any, seats: Seats) -> "FunctionPlayer":
    """The player for a function or a model. It passes the observations on unchanged."""
    # `predict` comes first, because a model's torch module is also callable.
    if hasattr(policy, "predict"):
        return _ModelPlayer(policy, seats)
    # The score of a function that is being evaluated shows what the env makes of an illegal move.
    # An opponent's illegal move would show only as a win for someone else.
    return FunctionPlayer(policy, seats, must_be_legal=not seats.is_evaluated)


class FunctionPlayer(Player):
    """Gives a function what it asks for.

    Attributes:
        needs_masks: Whether it relies on getting masks.
    """

    def __init__(self, function: Callable[..., Any], seats: Seats, *, must_be_legal: bool) -> None:
        self._function, self._seats = function, seats
        self._rules = Rules(seats) if must_be_legal and has_masks(seats) else None
        try:
            self._parameters = [*inspect.signature(function).parameters.values()]
        except (TypeError, ValueError):  # written in C, so it may take anything
            self._parameters = [inspect.Parameter("any", inspect.Parameter.VAR_KEYWORD)]
        named = [
            x for x in self._parameters[1:] if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
        ]
        # Any other default is the user's own, as in `lambda obs, rows=rows: ...`.
        required = {each.name for each in named if each.default is each.empty}
        optional = {each.name for each in named if each.default is None} & _EVEN_IF_OPTIONAL
        if not has_masks(seats):
            optional.discard("action_masks")
        self._extras = required & _EXTRAS.keys() | optional
        self._unknown = required - _EXTRAS.keys()
        self.needs_masks = "action_masks" in required

    def propose(self, request: Request) -> Move:
        if self._rules is None:
            return self._choose(request, None)
        try:
            masks = request.action_masks()
            allowed = self._rules.allowed(masks, request)
        except (VecEnvTypeError, VecEnvValueError, EnvError) as error:
            self._do_without_masks(error)
            return self._choose(request, None)
        move = self._choose(request._replace(action_masks=masks.copy), allowed)
        if allowed is not None:
            self._rules.require(move, allowed, request)
        return move

    def _do_without_masks(self, error: Exception) -> None:
        """The masks cannot be read. If they served only to check its moves, it can still play."""
        if "action_masks" in self._extras:
            raise error
        self._rules = None
        notify(f"The moves of {self._seats.name} cannot be checked against the masks. {error}")

    def _choose(self, request: Request, allowed: Masks | None) -> Move:
        return Move(self._call(request))

    def _call(self, request: Request, **more: Any) -> Any:
        extras = {name: _EXTRAS[name](request, self._seats.team) for name in self._extras}
        try:
            return self._function(request.observations, **extras, **more)
        except TypeError as error:
            # Unknown parameters are not refused up front, because a decorator may supply them.
            if unknown := sorted(self._unknown - more.keys()):
                error.add_note(f"A policy can ask for {list(_EXTRAS)}, but not for {unknown}.")
            raise


class _ModelPlayer(FunctionPlayer):
    """Keeps a recurrent model's state, and holds an SB3 model that takes no masks to them."""

    def __init__(self, model: Any, seats: Seats) -> None:
        super().__init__(model.predict, seats, must_be_legal=True)
        self._takes = {each.name for each in self._parameters}
        if any(each.kind is each.VAR_KEYWORD for each in self._parameters):
            self._takes |= {"state", "episode_start", "deterministic"}
        self._extras |= self._takes & {"episode_start"}
        self.needs_masks = "action_masks" in self._extras
        self._model, self._network = model, networks.network_of(model)
        samples = not seats.deterministic
        self._noisy_part = networks.noisy_part(self._network) if samples else None
        # We explore for it, because its own draws ignore the masks and are in no saved state.
        self._explores = samples and networks.is_epsilon_greedy(model)
        self._memory: Any = None  # a recurrent model's state: arrays with the rows on axis 1

    def save(self) -> State:
        return {"memory": self._memory}

    def load(self, state: State) -> None:
        self._memory = state["memory"]

    def _do_without_masks(self, error: Exception) -> None:
        if self._network is not None and not self.needs_masks:
            error.add_note(
                "An SB3 model is held to the masks. To let it play without them, pass "
                "lambda obs: model.predict(obs)[0]."
            )
            raise error
        super()._do_without_masks(error)

    def _choose(self, request: Request, allowed: Masks | None) -> Move:
        with ExitStack() as steering:
            if allowed is not None and self._network is not None and not self.needs_masks:
                steering.enter_context(networks.only_allowed(self._network, allowed))
            if self._noisy_part is not None:
                period = getattr(self._model, "sde_sample_freq", -1)
                seeds = request.move_seeds(period if period > 0 else 2**32)  # else once a game
                steering.enter_context(networks.own_noise(self._noisy_part, seeds))
            actions, memory = self._predict(request)
        if self._explores and self._rules:
            seeds = request.move_seeds()
            at_random = uniform(mix_arrays(seeds, _WHETHER)) < self._model.exploration_rate
            drawn = self._rules.draw(allowed, mix_arrays(seeds, _WHICH))
            actions = np.where(at_random, drawn, actions)
        if memory is not None and (not request.whole or request.waiting is not None):
            memory = self._merged(memory, request)
        return Move(actions, partial(setattr, self, "_memory", memory))

    def _predict(self, request: Request) -> tuple[Any, Any]:
        memory = self._memory
        if memory is not None and not request.whole:
            memory = tuple(part[:, request.rows] for part in memory)
        greedy = self._seats.deterministic or bool(self._explores and self._rules)
        offered = {"state": memory, "deterministic": greedy}
        result = self._call(request, **{key: offered[key] for key in offered.keys() & self._takes})
        if not isinstance(result, tuple) or len(result) != 2:
            raise VecEnvTypeError(
                f"Expected the predict() of {self._seats.name} to return (actions, state), as in "
                f"Stable-Baselines3, got {brief(result)}. If it returns only actions, pass the "
                "method itself: model.predict."
            )
        return result

    def _merged(self, parts: Any, request: Request) -> tuple[NDArray[Any], ...]:
        """The recurrent state of all rows, with `parts` for the request's that do not wait."""
        changed = slice(None) if request.waiting is None else ~request.waiting
        merged = []
        for index, part in enumerate(parts):
            if self._memory is None:
                whole = np.zeros((len(part), self._seats.num_rows, *part.shape[2:]), part.dtype)
            else:
                whole = self._memory[index].copy()
            whole[:, request.rows[changed]] = part[:, changed]
            merged.append(whole)
        return tuple(merged)
