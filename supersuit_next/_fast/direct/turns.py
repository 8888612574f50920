"""Direct drive for turn-based games: a move goes past PettingZoo's checking wrappers."""

import operator
from functools import lru_cache
from typing import Any

from pettingzoo.utils.wrappers import BaseWrapper

from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.route import Route, find_turn_route, parts, undrivable
from supersuit_next._fast.verify.audit import Audit, audit
from supersuit_next._preprocess.wrappers import AEC, TransformedAEC

_GAME = frozenset(
    {"agents", "agent_selection", "rewards", "_cumulative_rewards"}
    | {"terminations", "truncations", "infos"}
)


@lru_cache(maxsize=8)
def _audit_once(modules: tuple[str, ...], occasion: object) -> Audit:
    return audit(modules)


class Turns:
    """Plays an AEC env through its own methods.

    It is no wrapper, because a class with `__getattr__` makes every attribute slow.

    Attributes:
        game: Where to read `agents`, `agent_selection`, `rewards` and the rest.
    """

    def __init__(self, env: AEC) -> None:
        self.env = env
        self.game: Any = env

    def reset(self, seed: int | None, options: dict[str, Any] | None, occasion: object) -> None:
        """Do what `env.reset` would. No code is patched between resets of the same `occasion`."""
        self.env.reset(seed=seed, options=options)

    def look_again(self) -> None:
        """Allow for whatever has been done to `env`."""
        if isinstance(inner := _beneath_our_wrappers(self.env)[1], _Shell):
            inner._turns.look_again()

    def observe(self, agent: Any) -> Any:
        """Return what `env.observe` would."""
        return self.env.observe(agent)

    def last(self) -> tuple[Any, Any, Any, Any, Any]:
        """Return what `env.last` would."""
        return self.env.last()

    def step(self, action: Any) -> None:
        """Do what `env.step` would."""
        self.env.step(action)


class DirectTurns(Turns):
    """Gives the env inside `env`'s checking wrappers the calls that they would give it.

    So it may be any env, and only the wrappers' source must be verified. A move that one of them
    would refuse or punish goes through them. Their state is kept up, so `env` stays usable.
    Only `boards` stands in for an env's own code, and that env's source is verified too.

    Attributes:
        reason: Why there was no way in at the last look, or None.
    """

    def __init__(self, env: AEC, route: Route, *, force: bool) -> None:
        super().__init__(env)
        self._force = force
        self._follow(route)

    def reset(self, seed: int | None, options: dict[str, Any] | None, occasion: object) -> None:
        # A whole look costs as much as a move, and a game may have only a few of those.
        patched = _audit_once(self._modules, occasion) is not self._verdict
        if self.reason or patched or self._outline() != self._as_found:
            self.look_again()
        if self.reason:
            return self.env.reset(seed=seed, options=options)
        for wrapper in self._order_enforcers:
            wrapper._has_reset = wrapper._has_updated = True
        if (referee := self._referee) is not None:
            referee._terminated, referee._prev_obs, referee._prev_info = False, None, None
        self.game.reset(seed=seed, options=options)

    def look_again(self) -> None:
        self._follow(find_turn_route(self.env, force=self._force))

    def observe(self, agent: Any) -> Any:
        game, referee = self.game, self._referee
        observation = self._observe(agent)
        if referee is not None and agent == game.agent_selection:
            referee._prev_obs, referee._prev_info = observation, game.infos.get(agent, {})
        return observation

    def last(self) -> tuple[Any, Any, Any, Any, Any]:
        if self.reason:
            return self.env.last()
        game, referee = self.game, self._referee  # a wrapper never calls the `last` inside it
        agent = game.agent_selection
        observation, info = self._observe(agent), game.infos[agent]
        if referee is not None:
            referee._prev_obs, referee._prev_info = observation, info
        reward = game._cumulative_rewards[agent]
        return observation, reward, game.terminations[agent], game.truncations[agent], info

    def step(self, action: Any) -> None:
        game, referee = self.game, self._referee
        if self.reason or not game.agents:
            return self.env.step(action)
        agent, passed = game.agent_selection, None
        if finished := game.terminations[agent] or game.truncations[agent]:
            if action is not None:
                return self.env.step(action)
        elif (passed := self._gate(action, game.action_space(agent))) is None:
            return self.env.step(action)
        if referee is not None:
            seen = referee._prev_obs
            source = seen if isinstance(seen, dict) else referee._prev_info
            usual = seen is not None and "action_mask" in source and not referee._terminated
            if not (usual and (finished or source["action_mask"][passed])):
                return self.env.step(action)
            referee._prev_obs = referee._prev_info = None
        game.step(passed)

    def _follow(self, route: Route | str) -> None:
        self.reason = route if isinstance(route, str) else None
        self.game = self.env
        self._referee: Any = None
        self._observe = self.env.observe
        if isinstance(route, Route):
            self.game, self._referee, self._gate = route.raw, route.referee, route.gate
            self._observe = route.observer(route.raw).observe
            self._order_enforcers, self._modules = route.order_enforcers, route.modules
            self._verdict, self._parts = (
                audit(route.modules),
                [*layers(self.env), *parts(route.raw)],
            )
            self._as_found = self._outline()

    def _outline(self) -> list[Any]:
        """What changes if a layer gets another class, another env or a method of its own."""
        return [(type(each), len(own := vars(each)), own.get("env")) for each in self._parts]


class _Shell(BaseWrapper[Any, Any, Any]):
    """A `DirectTurns` as an env, to stand under our preprocessing wrappers."""

    def __init__(self, turns: DirectTurns) -> None:
        super().__init__(turns.env)
        self._turns = turns

    def __getattr__(self, name: str) -> Any:
        return getattr(self._turns.game, name) if name in _GAME else super().__getattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A clone is the plain env. Whoever steps it decides afresh, by the source found there.
        return operator.getitem, ((self.env,), 0)

    def __str__(self) -> str:
        return str(self.env)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._turns.reset(seed, options, object())

    def observe(self, agent: Any) -> Any:
        return self._turns.observe(agent)

    def step(self, action: Any) -> None:
        self._turns.step(action)


def turns_of(env: AEC, direct: bool | None) -> Turns:
    """Return what to play `env` through. The arguments and errors are `direct_driver`'s."""
    holder, inner = _beneath_our_wrappers(env)
    inner = inner.env if isinstance(inner, _Shell) else inner
    route = None
    if direct is not False and isinstance(inner, BaseWrapper):
        route = find_turn_route(inner, force=bool(direct))
    if direct and isinstance(route, str):
        raise undrivable(route)
    turns = DirectTurns(inner, route, force=bool(direct)) if isinstance(route, Route) else None
    if holder is not None:
        holder.env = _Shell(turns) if turns else inner
    return turns if turns and holder is None else Turns(env)


def path_of_turns(turns: Turns, direct: bool | None) -> tuple[str, str | None]:
    """Return "direct" or "plain" for a result of `turns_of`, and any reason for the latter."""
    _, inner = _beneath_our_wrappers(turns.env)
    turns = inner._turns if isinstance(inner, _Shell) else turns
    if isinstance(turns, DirectTurns):
        return "plain" if turns.reason else "direct", turns.reason
    if not isinstance(inner, BaseWrapper):
        return "plain", None
    if direct is False:
        return "plain", "direct=False was given"
    route = find_turn_route(inner, force=False)
    return "plain", route if isinstance(route, str) else "it had been altered when it was built"


def _beneath_our_wrappers(env: AEC) -> tuple[TransformedAEC | None, AEC]:
    holder = None
    while isinstance(env, TransformedAEC):
        holder, env = env, env.env
    return holder, env
