"""The driver for turn-based games, with which a move goes past PettingZoo's checking wrappers."""

from typing import Any

from pettingzoo.utils.wrappers import BaseWrapper

from supersuit_next._envs.layers import layers
from supersuit_next._fast.direct.driver import Driver, install
from supersuit_next._fast.direct.route import Route, parts
from supersuit_next._fast.verify.audit import Audit, audit
from supersuit_next._preprocess.wrappers import AEC

Audits = dict[tuple[str, ...], Audit]  # by the modules that were audited

_GAME_ATTRIBUTES = frozenset(
    {"agents", "agent_selection", "rewards", "_cumulative_rewards"}
    | {"terminations", "truncations", "infos"}
)


class DirectAEC(Driver, BaseWrapper[Any, Any, Any]):
    """Gives the env inside `env`'s checking wrappers the calls that they would give it.

    So it may be any env, and only the wrappers' source must be verified. A move that one of them
    would refuse or punish goes through them. An env's own `observe` is replaced only if its source
    is verified too.

    Attributes:
        stepped_env: The env that gets the calls, on which `agents`, `rewards` and the rest are
            quickest to read. It changes only at a reset and in `find_route_again`.
    """

    def __getattr__(self, name: str) -> Any:
        if name in _GAME_ATTRIBUTES:
            return getattr(self.stepped_env, name)
        return super().__getattr__(name)

    def reset(
        self,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        audits: Audits | None = None,
    ) -> None:
        """Do what `env.reset` would. Envs that are reset together may share a dict of `audits`."""
        # Finding the route costs as much as a move, and a game may have only a few of those.
        if self._may_have_changed({} if audits is None else audits):
            self.find_route_again()
        if isinstance(route := self._route, str):
            self.env.reset(seed=seed, options=options)
        else:
            route.reset(seed, options)

    def observe(self, agent: Any) -> Any:
        if isinstance(route := self._route, str):
            return self.env.observe(agent)
        raw, wrapper = route.raw, route.terminate_illegal
        observation = self._observe(agent)
        if wrapper is not None and agent == raw.agent_selection:
            wrapper._prev_obs, wrapper._prev_info = observation, raw.infos.get(agent, {})
        return observation

    def last(self, observe: bool = True) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if isinstance(route := self._route, str):
            return self.env.last(observe)  # type: ignore[no-any-return]
        # PettingZoo's wrappers never call the `last` of the env inside them, so neither does this.
        raw, wrapper = route.raw, route.terminate_illegal
        agent = raw.agent_selection
        observation, info = self._observe(agent) if observe else None, raw.infos[agent]
        if wrapper is not None and observe:
            wrapper._prev_obs, wrapper._prev_info = observation, info
        reward = raw._cumulative_rewards[agent]
        return observation, reward, raw.terminations[agent], raw.truncations[agent], info

    def step(self, action: Any) -> None:
        route = self._route
        if isinstance(route, str) or not route.raw.agents:
            return self._step_through_wrappers(action)
        raw, wrapper = route.raw, route.terminate_illegal
        agent, passed = raw.agent_selection, None
        if finished := raw.terminations[agent] or raw.truncations[agent]:
            if action is not None:
                return self._step_through_wrappers(action)
        elif (passed := route.gate(action, raw.action_space(agent))) is None:
            return self._step_through_wrappers(action)
        if wrapper is not None:  # it judges a move by the mask that the player last saw
            seen = wrapper._prev_obs
            source = seen if isinstance(seen, dict) else wrapper._prev_info
            has_mask = seen is not None and "action_mask" in source and not wrapper._terminated
            if not (has_mask and (finished or source["action_mask"][passed])):
                return self._step_through_wrappers(action)
            wrapper._prev_obs = wrapper._prev_info = None
        raw.step(passed)

    def _step_through_wrappers(self, action: Any) -> None:
        self.env.step(action)

    def _follow(self, route: Route | str) -> None:
        super()._follow(route)
        self.stepped_env: AEC = self.env if isinstance(route, str) else route.raw
        if isinstance(route, Route):
            self._observe = route.observer(route.raw).observe
            self._audit = audit(route.modules)
            self._watched = [*layers(self.env), *parts(route.raw)]
            self._outline_as_found = self._outline()

    def _may_have_changed(self, audits: Audits) -> bool:
        """Whether code has been patched, or the env altered, since the route was found."""
        if isinstance(route := self._route, str):
            return True
        if route.modules not in audits:
            audits[route.modules] = audit(route.modules)
        return audits[route.modules] is not self._audit or self._outline() != self._outline_as_found

    def _outline(self) -> list[Any]:
        """A value that changes if a layer gets another class, another env or a new attribute."""
        return [(type(each), len(own := vars(each)), own.get("env")) for each in self._watched]


def turn_based_driver(env: AEC, direct: bool | None) -> AEC:
    """`install` for a turn-based game."""
    driven: AEC = install(DirectAEC, env, direct)
    return driven
