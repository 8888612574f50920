"""Finding the action masks of one env, wherever it keeps them."""

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray
from pettingzoo import AECEnv

from supersuit_next._core.arguments import brief
from supersuit_next._core.arrays import as_numbers
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError, env_error, notify
from supersuit_next._core.layout import Agent, Team
from supersuit_next._core.spaces import MASK_KEYS, flat_mask, mask_key, mask_width
from supersuit_next._envs.from_gymnasium import OneAgent
from supersuit_next._envs.layers import layers
from supersuit_next._preprocess.placement import Keys
from supersuit_next._preprocess.plan import Plan, pads_in

_USUAL_KEY = MASK_KEYS[0]
_MASK_KEYS = frozenset(MASK_KEYS)
_BOOL = np.dtype(np.bool_)


def declared_masks(teams: Iterable[Team]) -> list[Keys]:
    """Where in an observation a mask may be: at its top, or deeper if the space has one there."""
    paths = (leaf.path for team in teams for leaf in team.observation.leaves)
    deeper = [p[: i + 1] for p in paths for i, key in enumerate(p) if key in MASK_KEYS]
    return list(dict.fromkeys([*((key,) for key in MASK_KEYS), *deeper]))


class MaskFinder:
    """Keeps the masks that came with a copy's last result, and asks the env for any others.

    `keep` runs at every step of an env that gives masks, whether or not anyone wants them. So it
    only copies them, and `legal` checks and converts them.

    Args:
        copy: Its index, for errors.
        env: With all its wrappers, or None if there is no env to ask.
        plan: What `pad` and `agent_id` do to its results.
        paths: As `declared_masks` gives them.

    Attributes:
        agents: Those whose masks are kept.
    """

    def __init__(self, copy: int, env: Any, plan: Plan, paths: Sequence[Keys]) -> None:
        self._copy, self._env = copy, env
        self._possible_agents, self._pads = tuple(plan), pads_in(plan)
        self._paths = paths
        self._widths: dict[str, int] = {}  # of a row's mask, by team
        self._method: Any = None  # the env's method for masks, as last seen
        self._method_takes_agent = False
        self.agents: list[Agent] = []
        self._places: dict[Agent, int] = {}  # in `agents`
        self._masks: Any = []  # one for each of `agents`, stacked in an array if they are alike
        self._padded: Collection[Agent] = ()  # whose masks `pad=True` has already widened

    @property
    def kept(self) -> dict[Agent, tuple[Any, bool]]:
        """By agent: its mask, and whether `pad=True` has already widened it."""
        pairs = zip(self.agents, self._masks, strict=True)
        return {agent: (mask, agent in self._padded) for agent, mask in pairs}

    @kept.setter
    def kept(self, kept: Mapping[Agent, tuple[Any, bool]]) -> None:
        self._store({agent: mask for agent, (mask, _) in kept.items()})
        self._padded = {agent for agent, (_, is_padded) in kept.items() if is_padded}

    def keep(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        """Copy the masks out of a result, before the env can reuse their memory.

        A mask in an agent's observation takes the place of one in its info.
        """
        masks = self._find(infos)
        self._padded = ()
        if observations and (observed := self._find(observations)):
            masks |= self._undo_padding(observed, observations) if self._pads else observed
        if masks or self.agents:
            self._store(masks)

    def keep_stacked(self, agents: list[Agent], masks: NDArray[Any]) -> None:
        """Keep these agents' masks from their infos, already copied into one array."""
        if agents != self.agents:
            self._set_agents(agents)
        self._masks, self._padded = masks, ()

    def legal(self, team: Team, acting: Sequence[Agent]) -> NDArray[np.bool_]:
        """A mask for each of the team's rows. An agent with none may take any action it has.

        Args:
            team: Whose rows they are.
            acting: The agents that act next, in any order.
        """
        width = self._widths.get(team.name)
        if width is None:
            width = self._widths[team.name] = mask_width(team.action.space)
        found = self._masks if acting == self.agents else self._gather(acting)
        # Flat masks of 0 and 1 are converted all at once. Otherwise `_convert` takes each in turn.
        flags = None if self._pads else _as_flags(found, (len(acting), width))
        if flags is not None and tuple(acting) == team.agents:
            return flags
        by_agent = dict(zip(acting, found if flags is None else flags, strict=True))
        masks = np.ones((len(team.agents), width), np.bool_)
        for place, agent in enumerate(team.agents):
            mask = by_agent.get(agent)
            if mask is None and agent in by_agent and self._warning_if_dropped:
                notify(self._warning_if_dropped)
            if flags is None and (mask is not None or self._pads):
                mask = self._convert(agent, mask, team.action.space, width)
            if mask is not None:
                masks[place] = mask
        return masks

    def _find(self, result: Mapping[Any, Any]) -> dict[Agent, Any]:
        """By agent: the masks in a step's observations, or in its infos. They are not copies."""
        masks: dict[Agent, Any] = {}
        for name, entry in result.items():
            if name in _MASK_KEYS:  # one entry beside the agents', with the masks of all
                masks.update(self._by_agent(entry))
            elif type(entry) is dict and _USUAL_KEY in entry:  # as `_look_in` would, but quickly
                if (mask := entry[_USUAL_KEY]) is not None:
                    masks[name] = mask
            elif type(entry) is not np.ndarray and (mask := self._look_in(entry)[0]) is not None:
                masks[name] = mask
        return masks

    def _look_in(self, entry: Any) -> tuple[Any, Keys]:
        """The mask in an agent's observation or info, or None, and where it was."""
        is_mapping = isinstance(entry, (dict, Mapping))
        if not (is_mapping or isinstance(entry, (tuple, list))):
            return None, ()
        for path in self._paths:
            may_be_there = (path[0] in entry) if is_mapping else (type(path[0]) is int)
            if may_be_there:
                with suppress(LookupError, TypeError):
                    return reduce(getitem, path, entry), path
        return None, ()

    def _undo_padding(
        self, masks: dict[Agent, Any], observations: Mapping[Any, Any]
    ) -> dict[Agent, Any]:
        """Allow for what `pad=True` did to the masks that came in observations.

        A mask at the top of an observation was widened to the common action space, so its agent
        goes into `_padded`. A deeper one was padded like any array, so it is cut back to its shape.
        """
        paths = {agent: self._look_in(observations.get(agent))[1] for agent in masks}
        self._padded = {agent for agent, path in paths.items() if len(path) == 1}
        for agent, path in paths.items():
            if len(path) > 1 and type(masks[agent]) is np.ndarray:
                own: Any = self._pads[agent].agent.observation_space
                masks[agent] = masks[agent][tuple(map(slice, reduce(getitem, path, own).shape))]
        return masks

    def _store(self, masks: Mapping[Agent, Any]) -> None:
        if (agents := [*masks]) != self.agents:
            self._set_agents(agents)
        stacked = as_numbers([*masks.values()])  # which copies them all in one call
        self._masks = [*map(snapshot, masks.values())] if stacked is None else stacked

    def _set_agents(self, agents: list[Agent]) -> None:
        self.agents, self._places = agents, {agent: i for i, agent in enumerate(agents)}

    def _gather(self, agents: Sequence[Agent]) -> list[Any]:
        """Each agent's mask, or None: the one that is kept, or else the one that the env gives."""
        places = self._places
        asked = self._ask([agent for agent in agents if agent not in places])
        return [self._masks[places[a]] if a in places else asked.get(a) for a in agents]

    def _convert(self, agent: Agent, mask: Any, common: Space[Any], width: int) -> Any:
        """One agent's mask in any form, or None for no mask, as a flat row of `common`."""
        pad = self._pads.get(agent)
        space = pad.agent.action_space if pad and agent not in self._padded else common
        try:
            flat: Any = None if mask is None else flat_mask(mask, space)
            return (pad.legal_actions(flat) if pad else flat).reshape(width)
        except ValueError:
            raise VecEnvValueError(
                f"Copy {self._copy}, agent {agent!r}: expected an action mask for {space}, "
                "with a 0 or 1 for each choice or as the space's sample() takes it, got "
                f"{brief(mask)}."
            ) from None

    def _ask(self, agents: Sequence[Agent]) -> Mapping[Agent, Any]:
        """What the env's own method or attribute says. A method may take the agent."""
        if not agents or self._source is None:
            return {}
        layer, name = self._source
        try:
            found = getattr(layer, name)
            if callable(found):
                if found != self._method:  # reading a signature takes longer than a step
                    self._method, self._method_takes_agent = found, _needs_an_argument(found)
                if self._method_takes_agent:
                    return {agent: snapshot(found(agent)) for agent in agents}
                found = found()
        except Exception as error:
            raise env_error(self._copy, f"{name}()", error) from error
        if found is None or isinstance(found, bool):  # a setting, and no mask
            return {}
        by_agent = self._by_agent(found)
        only_movers = isinstance(layer, AECEnv) and by_agent.get(agents[0]) is found
        if only_movers and len(by_agent) > 1 and not isinstance(self._env, AECEnv):
            raise VecEnvValueError(
                f"Copy {self._copy}: expected {name} to give every agent's mask, but it gives only "
                "that of the agent whose turn it is. Return a dict by agent, or take the agent."
            )
        return by_agent

    @cached_property
    def _source(self) -> tuple[Any, str] | None:
        """The outermost layer that has such a method or attribute, and its name."""
        pairs = ((layer, name) for layer in layers(self._env) for name in reversed(MASK_KEYS))
        return next((pair for pair in pairs if pair[1] in dir(pair[0])), None)

    @cached_property
    def _warning_if_dropped(self) -> str:
        """What to say of an agent with no mask, if the env inside the wrappers declares one."""
        if self._env is None:
            return ""
        space: Any = getattr(layers(self._env)[-1], "observation_space", None)
        with suppress(Exception):  # a wrapper may have renamed the agents
            if mask_key(space(self._possible_agents[0]) if callable(space) else space):
                return (
                    "The env's observations have action masks, but a wrapper drops them, so every "
                    "action is reported legal. Keep them, or move them into the infos."
                )
        return ""

    def _by_agent(self, masks: Any) -> Mapping[Agent, Any]:
        """All agents' masks from a dict, a sequence over `possible_agents`, or one for all."""
        if isinstance(masks, Mapping):
            return masks
        agents = self._possible_agents
        stacked = isinstance(masks, list | tuple) or np.ndim(masks) > 1
        one_each = stacked and len(masks) == len(agents) and np.iterable(masks[0])
        if one_each and not any(isinstance(layer, OneAgent) for layer in layers(self._env)):
            return dict(zip(agents, masks, strict=True))
        return dict.fromkeys(agents, masks)


def _as_flags(masks: Any, shape: tuple[int, int]) -> NDArray[np.bool_] | None:
    """The masks as a new bool array, if they are flat ones of this shape, with only 0 and 1."""
    stacked = masks if type(masks) is np.ndarray else as_numbers(masks)
    if stacked is None or stacked.shape != shape:
        return None
    flags = stacked.astype(_BOOL)
    # On arrays this small, comparing bytes is several times as quick as NumPy's `==`.
    converted_back = flags if stacked.itemsize == 1 else flags.astype(stacked.dtype)
    return flags if converted_back.tobytes() == stacked.tobytes() else None


def _needs_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # written in C
        pass
    return False
