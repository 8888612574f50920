"""What every driver does, how one is put into a chain of wrappers, and the parallel driver."""

import operator
from collections import defaultdict
from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from supersuit_next._core.errors import VecEnvValueError
from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.route import Route, find_route
from supersuit_next._preprocess.wrappers import ByAgent, Parallel, ParallelWrapper, TransformedAEC


class Driver:
    """The base of a wrapper that steps the AEC env beneath the wrappers of `env`.

    The game stays in `env`, and its wrappers are kept up to date, so the two can be used in any
    mix. While there is no route past them, as after a change to the env, the driver calls `env`.
    """

    env: Any

    def __init__(self, env: Any, route: Route, *, force: bool) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._force = force
        self._follow(route)

    @property
    def plain_reason(self) -> str | None:
        """Why calls go through the wrappers of `env`, or None if they go past them."""
        return self._route if isinstance(self._route, str) else None

    def find_route_again(self) -> None:
        """Allow for whatever has been done to `env` since the route was last looked for."""
        self._follow(find_route(self.env, force=self._force))

    def __reduce__(self) -> tuple[Any, ...]:
        # A clone is the plain env. Whoever steps it decides afresh, by the source found there.
        return operator.getitem, ((self.env,), 0)

    def __str__(self) -> str:
        return str(self.env)

    def _follow(self, route: Route | str) -> None:
        self._route = route


class DirectEnv(Driver, BaseParallelWrapper[Any, Any, Any]):
    """The driver for a result of `aec_to_parallel`.

    It makes the calls that `env.step` would make, except the `last()` before each agent's turn,
    whose observation `env.step` throws away.
    """

    @property
    def agents(self) -> list[Any]:  # type: ignore[override]
        """The agents in the game. It is read at every step, and `__getattr__` is slow."""
        agents: list[Any] = self.env.agents
        return agents

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("env", "_route", "_force"):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Return what `env.reset` would."""
        self.find_route_again()
        if isinstance(route := self._route, str):
            return super().reset(seed=seed, options=options)

        raw = route.raw
        route.reset(seed, options)
        self.env.agents = raw.agents[:]
        observe = route.observer(raw).observe
        observations = {
            agent: observe(agent)
            for agent in raw.agents
            if not (raw.terminations[agent] or raw.truncations[agent])
        }
        return observations, dict(raw.infos)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        """Return what `env.step(actions)` would, and leave `env` as it would."""
        env, route = self.env, self._route
        # With no episode under way, the errors and warnings are the plain path's to give.
        if isinstance(route, str) or not getattr(env, "agents", None):
            return super().step(actions)

        raw, gate = route.raw, route.gate
        rewards: ByAgent = defaultdict(int)
        for agent in raw.agents:
            if agent != raw.agent_selection:
                # This is the plain path's own check, which is an `assert`.
                raise AssertionError(
                    f"Expected the turn of {agent!r}, but the env selected "
                    f"{raw.agent_selection!r}. Under aec_to_parallel, agents must act in a cycle "
                    "and finish only at its end."
                )
            action = gate(actions[agent], raw.action_space(agent))
            if action is None:
                env.aec_env.step(actions[agent])
            else:
                raw.step(action)
            earned = raw.rewards
            for each in raw.agents:
                rewards[each] += earned[each]

        terminations, truncations = dict(raw.terminations), dict(raw.truncations)
        infos = dict(raw.infos)
        observe = route.observer(raw).observe
        observations = {agent: observe(agent) for agent in raw.agents}
        while raw.agents and (
            raw.terminations[raw.agent_selection] or raw.truncations[raw.agent_selection]
        ):
            raw.step(None)

        env.agents = raw.agents
        for wrapper in route.order_enforcers:
            wrapper._has_updated = True
        return observations, rewards, terminations, truncations, infos


def direct_driver(env: Parallel, direct: bool | None) -> Parallel:
    """`install` for a parallel env."""
    driven: Parallel = install(DirectEnv, env, direct)
    return driven


def install(kind: type[Driver], env: Any, direct: bool | None) -> Any:
    """Return the env to reset and step in place of `env`, which stays usable and in step with it.

    Under our own preprocessing wrappers, the driver is put in as the innermost one's `env` (or
    taken out again), and `env` itself is returned.

    Args:
        kind: The driver for this kind of env.
        env: The env, with all its wrappers.
        direct: None drives directly only what is verified, False nothing, and True any env whose
            structure allows it.

    Raises:
        VecEnvValueError: `direct` is True and the structure does not allow it.
    """
    holder, inner = _beneath_our_wrappers(env)
    if isinstance(inner, Driver):
        inner = inner.env

    if direct is not False and not _is_bare(inner):
        route = find_route(inner, force=bool(direct))
        if isinstance(route, Route):
            inner = kind(inner, route, force=bool(direct))
        elif direct:
            raise VecEnvValueError(
                f"This env cannot be driven directly: {route}. Leave `direct` at None, and it is "
                "stepped through its own `step`."
            )

    if holder is None:
        return inner
    holder.env = inner
    return env


def driver_in(driven: Any) -> Driver | None:
    """Return the driver in a result of `install`, if it has one."""
    _, inner = _beneath_our_wrappers(driven)
    return inner if isinstance(inner, Driver) else None


def path_of(driven: Any, direct: bool | None) -> tuple[str, str | None]:
    """Return "direct" or "plain" for a result of `install`, and any reason for the latter."""
    _, inner = _beneath_our_wrappers(driven)
    if isinstance(inner, Driver):
        return ("plain", inner.plain_reason) if inner.plain_reason else ("direct", None)
    is_converted = any(isinstance(layer, aec_to_parallel_wrapper) for layer in layers(inner))
    if _is_bare(inner) or not (is_converted or isinstance(inner, AECEnv)):
        return "plain", None  # it has no wrappers whose work could be saved
    if direct is False:
        return "plain", "direct=False was given"
    route = find_route(inner, force=False)
    return "plain", route if isinstance(route, str) else "it had been altered when it was built"


def _is_bare(env: Any) -> bool:
    """Whether it is an AEC env with no wrappers, which is as direct as can be."""
    return isinstance(env, AECEnv) and not isinstance(env, BaseWrapper)


def _beneath_our_wrappers(env: Any) -> tuple[Any, Any]:
    """Return the innermost of our wrappers that `env` starts with, if any, and what it holds."""
    holder = None
    while isinstance(env, ParallelWrapper | TransformedAEC):
        holder, env = env, env.env
    return holder, env
