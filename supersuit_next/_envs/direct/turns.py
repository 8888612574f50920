"""Direct drive for turn-based games: a move goes past PettingZoo's checking wrappers."""

import operator
from typing import Any

from pettingzoo.utils.wrappers import BaseWrapper

from supersuit_next._envs.direct.route import Route, find_turn_route
from supersuit_next._envs.transforms.wrappers import AEC, TransformedAEC
from supersuit_next._util.errors import VecEnvValueError


def _inner(name: str) -> Any:
    return property(operator.attrgetter(f"_inner.{name}"))


class DirectTurns(BaseWrapper[Any, Any, Any]):
    """Gives the env inside `env`'s checking wrappers exactly the calls that they would give it.

    So it may be any env, and only the wrappers' source must be verified. A move that one of them
    would refuse or punish goes through them. Their state is kept up, so `env` stays usable.

    Attributes:
        route: The way in as of the last reset, or the reason that there was none.
    """

    agents, agent_selection = _inner("agents"), _inner("agent_selection")
    rewards, infos = _inner("rewards"), _inner("infos")
    terminations, truncations = _inner("terminations"), _inner("truncations")

    def __init__(self, env: AEC, route: Route, *, force: bool) -> None:
        super().__init__(env)
        self._force = force
        self._follow(route)

    def __reduce__(self) -> tuple[Any, ...]:
        # A clone is the plain env. Whoever steps it decides afresh, by the source found there.
        return operator.getitem, ((self.env,), 0)

    def __str__(self) -> str:
        return str(self.env)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Reset `env`. Step aside if it has been customised since."""
        self._follow(find_turn_route(self.env, force=self._force))
        self.env.reset(seed=seed, options=options)

    def observe(self, agent: Any) -> Any:
        """Return what `env.observe` would."""
        inner, referee = self._inner, self._referee
        observation = inner.observe(agent)
        if referee is not None and agent == inner.agent_selection:
            referee._prev_obs, referee._prev_info = observation, inner.infos.get(agent, {})
        return observation

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Return what `env.last` would. A wrapper never calls the `last` of what it wraps."""
        if isinstance(self.route, str):
            return self.env.last(observe)
        inner = self._inner
        agent = inner.agent_selection
        return (
            self.observe(agent) if observe else None,
            inner._cumulative_rewards[agent],
            inner.terminations[agent],
            inner.truncations[agent],
            inner.infos[agent],
        )

    def step(self, action: Any) -> None:
        """Do what `env.step(action)` would."""
        route, raw, referee = self.route, self._inner, self._referee
        if isinstance(route, str) or not raw.agents:
            return self.env.step(action)
        agent = raw.agent_selection
        finished = raw.terminations[agent] or raw.truncations[agent]
        passed = None if finished else route.gate(action, raw.action_space(agent))
        allowed = action is None if finished else passed is not None
        if allowed and referee is not None:
            seen = referee._prev_obs
            source = seen if isinstance(seen, dict) else referee._prev_info
            allowed = seen is not None and "action_mask" in source and not referee._terminated
            if allowed := allowed and (finished or source["action_mask"][passed]):
                referee._prev_obs = referee._prev_info = None
        if not allowed:
            return self.env.step(action)
        for wrapper in route.order_enforcers:
            wrapper._has_updated = True
        raw.step(passed)

    def _follow(self, route: Route | str) -> None:
        self.route = route
        self._inner: Any = self.env if isinstance(route, str) else route.raw
        self._referee: Any = None if isinstance(route, str) else route.referee


def direct_turns(env: AEC, direct: bool | None) -> AEC:
    """Return the env to reset and step in place of `env`, as `direct_driver` does."""
    holder, inner = _beneath_our_wrappers(env)
    if isinstance(inner, DirectTurns):
        inner = inner.env
    if direct is not False and isinstance(inner, BaseWrapper):
        route = find_turn_route(inner, force=bool(direct))
        if isinstance(route, Route):
            inner = DirectTurns(inner, route, force=bool(direct))
        elif direct:
            raise VecEnvValueError(
                f"This env cannot be driven directly: {route}. Leave `direct` at None, and it is "
                "stepped through its own `step`."
            )
    if holder is None:
        return inner
    holder.env = inner
    return env


def path_of_turns(driver: AEC, direct: bool | None) -> tuple[str, str | None]:
    """Return "direct" or "plain" for a result of `direct_turns`, and any reason for the latter."""
    _, inner = _beneath_our_wrappers(driver)
    if isinstance(inner, DirectTurns):
        return ("plain", inner.route) if isinstance(inner.route, str) else ("direct", None)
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
