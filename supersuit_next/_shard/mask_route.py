"""The way of an action mask out through the layers of one env."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces
from pettingzoo import AECEnv

from supersuit_next._core.arguments import brief
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError, env_error
from supersuit_next._core.layout import Agent
from supersuit_next._core.spaces import MASK_METHODS, fits_mask, mask_paths
from supersuit_next._envs import smac
from supersuit_next._envs.from_gymnasium import OneAgent
from supersuit_next._envs.layers import layers
from supersuit_next._preprocess.black_death import BlackDeath
from supersuit_next._preprocess.functions import MapAction
from supersuit_next._preprocess.history import DelayObservation
from supersuit_next._preprocess.plan import Plan
from supersuit_next._preprocess.transform import Transform
from supersuit_next._preprocess.wrappers import transforms_in

_Transforms = Mapping[Any, Transform]  # those of one layer, by agent
_METHODS = (*MASK_METHODS, smac.AGENT_MASK_METHOD)


class _Method(NamedTuple):
    """The outermost method or attribute for masks."""

    layer: Any
    name: str
    depth: int  # how many layers are outside it


class MaskRoute:
    """Gets the masks that are not in an env's results, and carries any mask to the row's actions.

    Our wrappers say what they do to masks through their transforms: see `Transform`.

    Args:
        copy: Its index, for errors.
        env: With all its wrappers, or None if there is only the plan.
        plan: What `pad` and `agent_id` do to its results.

    Attributes:
        is_plain: Whether a mask in a result is used just as it is.
    """

    def __init__(self, copy: int, env: Any, plan: Plan) -> None:
        self._copy, self._env, self._plan = copy, env, plan
        self._layers = layers(env)
        self._method = _method_in(self._layers)
        self._signature: tuple[Any, bool] = None, False  # a method, and if it takes the agent
        self._black_death = next((x for x in self._layers if isinstance(x, BlackDeath)), None)
        self._without_masks: set[Agent] = set()  # no layer declares a mask for these

        by_layer: Sequence[_Transforms] = [*map(transforms_in, self._layers)]
        if env is None:
            steps = zip(*(each.steps for each in plan.values()), strict=True)
            by_layer = [dict(zip(plan, each, strict=True)) for each in steps][::-1]
        ours = [(depth, each, type(_first(each))) for depth, each in enumerate(by_layer) if each]
        method_depth = self._method.depth if self._method else len(by_layer)
        # These are outermost first.
        self._converters = [(depth, each) for depth, each, kind in ours if kind.overrides("mask")]
        self._padders = [each for _, each, kind in ours if kind.overrides("own_mask")]
        hiders = [layer for layer in ours if any(x.hides_masks for x in layer[1].values())]
        # All that is outside a delay has only old masks, so the innermost delay comes first.
        self._delays = [each for _, each, kind in reversed(hiders) if kind is DelayObservation]
        self._hiders = self._delays + [
            each for d, each, kind in hiders if d < method_depth and kind is not DelayObservation
        ]
        action_spaces = [each.action_space for each in plan.values()]
        if not self._converters and all(each == action_spaces[0] for each in action_spaces):
            self._padders = []  # someone else has padded the actions, so padded masks fit them
        # The masks in the results may be for the actions beneath such a wrapper.
        self._only_method = any(kind is MapAction and d >= method_depth for d, _, kind in ours)
        self.is_plain = not (self._converters or self._padders or self._delays)
        is_bare = self.is_plain and not self._hiders and not self._black_death
        self._only_asks = self._method if is_bare else None

    def masks(
        self, agents: Sequence[Agent], in_results: Mapping[Agent, Any], *, have_left: bool = False
    ) -> list[Any]:
        """Each agent's mask for the actions of its row, or None if it has none.

        Args:
            agents: Whose masks to give.
            in_results: The masks that came in observations and infos.
            have_left: Whether these agents have just finished, so the env need not know them.
        """
        if self._only_asks and not in_results and agents:  # as below, but quickly
            return [*map(self._ask(self._only_asks, agents, have_left).get, agents)]
        found = {} if self._only_method else dict(in_results)
        for transforms in self._delays:
            for agent in self._hidden(transforms, agents):
                found.pop(agent, None)
        missing = [agent for agent in agents if agent not in found]
        if missing and self._black_death and not have_left:
            in_game = self._black_death.env.agents
            missing = [agent for agent in missing if agent in in_game]
        for transforms in self._hiders if missing and not self._only_method else ():
            found |= self._hidden(transforms, missing)
            missing = [agent for agent in missing if agent not in found]
        if not self.is_plain:
            found = {a: self._carry(a, found[a], None) for a in agents if a in found}
        if missing and (method := self._method):
            asked = self._ask(method, missing, have_left)
            for agent in missing:
                if (mask := asked.get(agent)) is not None:
                    found[agent] = mask if self.is_plain else self._carry(agent, mask, method.depth)
        elif missing and not self._without_masks.issuperset(missing):
            self._refuse_lost_masks(missing)
        return [*map(found.get, agents)]

    def has_none_for(self, agents: Sequence[Agent]) -> bool:
        """Whether it is already known that these agents have no masks but those in results."""
        return not self._method and not self._hiders and self._without_masks.issuperset(agents)

    def has_method(self) -> bool:
        """Whether the env has a method or attribute for masks, and not a setting of that name."""
        try:
            found = self._method and getattr(self._method.layer, self._method.name)
        except Exception:  # a property that has none just now
            return True
        return found is not None and not isinstance(found, bool)

    def by_agent(self, masks: Any) -> Mapping[Agent, Any]:
        """All agents' masks from a dict, a sequence over `possible_agents`, or one for all."""
        agents = self._plan.keys()
        if isinstance(masks, Mapping):  # With no agent among its keys, it is a Dict action's.
            return dict.fromkeys(agents, masks) if masks and agents.isdisjoint(masks) else masks
        stacked = isinstance(masks, list | tuple) or np.ndim(masks) > 1
        one_each = stacked and len(masks) == len(agents) and np.iterable(masks[0])
        if one_each and not self._is_one_mask(masks):
            return dict(zip(agents, masks, strict=True))
        return dict.fromkeys(agents, masks)

    def misfit(self, agent: Agent, mask: Any, space: Space[Any]) -> VecEnvValueError:
        """The error for something that is no mask for the space."""
        return VecEnvValueError(
            f"Copy {self._copy}, agent {agent!r}: expected an action mask for {space}, with a 0 "
            f"or 1 for each choice or as the space's sample() takes it, got {brief(mask)}."
        )

    def _is_one_mask(self, masks: Any) -> bool:
        """Whether a sequence with an entry for each agent is one mask, in as many parts."""
        space = _first(self._plan).own.action_space
        has_parts = isinstance(space, spaces.Tuple | spaces.MultiDiscrete)
        return self._is_one_agent or (has_parts and len(masks) > 1 and fits_mask(masks, space))

    @cached_property
    def _is_one_agent(self) -> bool:
        return any(isinstance(layer, OneAgent) for layer in self._layers)

    def _hidden(self, transforms: _Transforms, agents: Sequence[Agent]) -> dict[Agent, Any]:
        """The masks that this layer has set aside, for those of the agents that have one."""
        if not any(each.hidden_masks for each in transforms.values()):
            return {}
        found = {}
        for agent in agents:
            masks = self._transform(transforms, agent).hidden_masks
            if None in transforms and not self._is_one_agent:  # a Gymnasium env, split outside
                place = list(self._plan).index(agent)
                for_all = (x for path, x in masks.items() if len(path) == 1)
                own = (x for path, x in masks.items() if path[0] in (agent, place))
                found[agent] = next(own, self.by_agent(next(for_all, None)).get(agent))
            else:  # the outermost, as in a result
                found[agent] = next(iter(masks.values()), None)
        return {agent: mask for agent, mask in found.items() if mask is not None}

    def _carry(self, agent: Agent, mask: Any, depth: int | None) -> Any:
        """Take a mask out through our wrappers, from a method at this depth or from a result."""
        for transforms in self._padders if depth is None else ():
            mask = self._transform(transforms, agent).own_mask(mask)
        for own_depth, transforms in reversed(self._converters):
            if depth is not None and own_depth >= depth:
                continue
            transform = self._transform(transforms, agent)
            try:
                mask = transform.mask(mask)
            except VecEnvTypeError as error:
                raise VecEnvTypeError(f"Copy {self._copy}, agent {agent!r}: {error}") from None
            except ValueError as error:
                raise self.misfit(agent, mask, transform.agent.action_space) from error
            except Exception as error:
                raise env_error(self._copy, "the function that changes actions", error) from error
        return mask

    def _transform(self, transforms: _Transforms, agent: Agent) -> Transform:
        if transform := transforms.get(agent) or transforms.get(None):
            return transform
        raise VecEnvValueError(
            f"Copy {self._copy}: the action mask of {agent!r} cannot be carried through a wrapper "
            f"that knows only {list(transforms)}. Rename the agents before you wrap the env."
        )

    def _ask(self, method: _Method, agents: Sequence[Agent], have_left: bool) -> Mapping[Any, Any]:
        """What the env's own method or attribute says. A method may take the agent."""
        layer, name, _ = method
        try:
            found = getattr(layer, name)
            if name == smac.AGENT_MASK_METHOD:
                places = enumerate(self._plan)
                found = {a: snapshot(found(place)) for place, a in places if a in agents}
            elif callable(found):
                if found != self._signature[0]:  # reading a signature takes longer than a step
                    self._signature = found, _needs_an_argument(found)
                if self._signature[1] and have_left and len(agents) > 1:  # it may know only some
                    return {a: self._ask(method, [a], have_left).get(a) for a in agents}
                if self._signature[1]:
                    return {agent: snapshot(found(agent)) for agent in agents}
                found = found()
        except Exception as error:
            if have_left:
                return {}
            raise env_error(self._copy, f"{name}()", error) from error
        if type(found) is dict and agents[0] in found and name not in smac.MASK_METHODS:
            return found  # as below, but quickly
        if found is None or isinstance(found, bool):  # a setting, and no mask
            return {}
        if have_left and hasattr(found, "__len__") and not len(found):
            return {}
        by_agent = self.by_agent(found)
        only_movers = isinstance(layer, AECEnv) and by_agent.get(agents[0]) is found
        if only_movers and have_left:
            return {}
        if only_movers and len(by_agent) > 1 and not isinstance(self._env, AECEnv):
            raise VecEnvValueError(
                f"Copy {self._copy}: expected {name} to give every agent's mask, but it gives only "
                "that of the agent whose turn it is. Return a dict by agent, or take the agent."
            )
        if name in smac.MASK_METHODS:
            own = ((agent, self._plan[agent].own.action_space) for agent in agents)
            return {agent: smac.own_choices(by_agent.get(agent), space) for agent, space in own}
        return by_agent

    def _refuse_lost_masks(self, agents: Sequence[Agent]) -> None:
        """Raise if one of these agents, who have no mask, has one inside the wrappers."""
        for agent in agents:
            everyone = [] if self._is_one_agent else list(self._plan)
            if any(_declares_mask(layer, agent, everyone) for layer in self._layers[1:]):
                raise VecEnvValueError(
                    f"Copy {self._copy}, agent {agent!r}: the env's observations have an action "
                    "mask, but a wrapper drops it. Have that wrapper put it in the infos under "
                    '"action_mask", or give the wrapper an action_masks(agent) method.'
                )
            self._without_masks.add(agent)


def has_mask_source(copy: int, env: Any) -> bool:
    """Whether some layer has a method for masks, or declares one in its observations."""
    found = layers(env)
    declared = (
        _declares_mask(layer, agent, []) for layer in found for agent in env.possible_agents
    )
    return _method_in(found) is not None or any(declared)


def _method_in(found: Sequence[Any]) -> _Method | None:
    for depth, layer in enumerate(found):
        own = dir(layer)  # which leaves out what a wrapper only forwards
        if name := next((name for name in _METHODS if name in own), None):
            return _Method(layer, name, depth)
    return None


def _declares_mask(layer: Any, agent: Agent, split_into: Sequence[Agent]) -> bool:
    """Whether the agent observes a mask there. A Gymnasium env may be `split_into` agents."""
    with suppress(Exception):
        if not callable(space := layer.observation_space):
            if isinstance(space, spaces.Tuple) and len(space) == len(split_into):
                space = space[split_into.index(agent)]
            elif isinstance(space, spaces.Dict) and split_into and agent in space.spaces:
                space = space[agent]
            return bool(mask_paths(space))
        known = layer.possible_agents  # a wrapper outside it may have renamed them
        return bool(mask_paths(space(agent if agent in known else known[0])))
    return False


def _first(by_agent: Mapping[Any, Any]) -> Any:
    return next(iter(by_agent.values()))


def _needs_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # written in C
        pass
    return False
