"""The driver, and how it is put in and taken out of a chain of wrappers."""

import operator
from collections import defaultdict
from typing import Any

from pettingzoo.utils.conversions import aec_to_parallel_wrapper
from pettingzoo.utils.wrappers import BaseParallelWrapper

from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.route import Route, find_route, undrivable
from supersuit_next._preprocess.wrappers import ByAgent, Parallel, ParallelWrapper


class DirectEnv(BaseParallelWrapper[Any, Any, Any]):
    """Steps the AEC env inside `env`, a result of `aec_to_parallel`, and forwards all else.

    It makes the calls that `env.step` would make, except the `last()` before each agent's turn,
    whose observation `env.step` throws away. The game's state stays in `env`, so the two can be
    used in any mix.

    Attributes:
        route: The way in as of the last reset, or the reason that there was none.
    """

    env: Any

    def __init__(self, env: Parallel, route: Route, *, force: bool) -> None:
        super().__init__(env)
        self.route: Route | str = route
        self._force = force

    @property
    def agents(self) -> list[Any]:  # type: ignore[override]
        """The agents in the game. It is read at every step, and `__getattr__` is slow."""
        agents: list[Any] = self.env.agents
        return agents

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("env", "route", "_force"):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # A clone is the plain env. Whoever steps it decides afresh, by the source found there.
        return operator.getitem, ((self.env,), 0)

    def __str__(self) -> str:
        return str(self.env)

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Return what `env.reset` would. Step aside if the env has been customised since."""
        route = self.route = find_route(self.env, force=self._force)
        if isinstance(route, str):
            return super().reset(seed=seed, options=options)

        raw = route.raw
        for wrapper in route.order_enforcers:
            wrapper._has_reset = wrapper._has_updated = True
        raw.reset(seed=seed, options=options)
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
        env, route = self.env, self.route
        # With no episode under way, the errors and warnings are the plain path's to give.
        if isinstance(route, str) or not getattr(env, "agents", None):
            return super().step(actions)

        raw, gate = route.raw, route.gate
        rewards: ByAgent = defaultdict(int)
        for agent in raw.agents:
            if agent != raw.agent_selection:
                # The plain path raises this type too.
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
    """Return the env to reset and step in place of `env`, which stays usable and in step with it.

    Under our own preprocessing wrappers, the driver is put in as the innermost one's `env` (or
    taken out again), and `env` itself is returned.

    Args:
        env: A parallel env.
        direct: None drives directly only what is verified, False nothing, and True any env whose
            structure allows it.

    Raises:
        VecEnvValueError: `direct` is True and the structure does not allow it.
    """
    holder, inner = _beneath_our_wrappers(env)
    if isinstance(inner, DirectEnv):
        inner = inner.env

    if direct is not False:
        route = find_route(inner, force=bool(direct))
        if isinstance(route, Route):
            inner = DirectEnv(inner, route, force=bool(direct))
        elif direct:
            raise undrivable(route)

    if holder is None:
        return inner
    holder.env = inner
    return env


def path_of(driver: Parallel, direct: bool | None) -> tuple[str, str | None]:
    """Return "direct" or "plain" for a result of `direct_driver`, and any reason for the latter."""
    _, inner = _beneath_our_wrappers(driver)
    if isinstance(inner, DirectEnv):
        return ("plain", inner.route) if isinstance(inner.route, str) else ("direct", None)
    if not any(isinstance(layer, aec_to_parallel_wrapper) for layer in layers(inner)):
        return "plain", None
    if direct is False:
        return "plain", "direct=False was given"
    route = find_route(inner, force=False)
    return "plain", route if isinstance(route, str) else "it had been altered when it was built"


def _beneath_our_wrappers(env: Parallel) -> tuple[ParallelWrapper | None, Parallel]:
    """Return the innermost of our wrappers that `env` starts with, if any, and what it holds."""
    holder = None
    while isinstance(env, ParallelWrapper):
        holder, env = env, env.env
    return holder, env
