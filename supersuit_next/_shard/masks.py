"""Finding the action masks of one env, wherever it keeps them."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pettingzoo import AECEnv

from supersuit_next._core.arguments import brief
from supersuit_next._core.copying import snapshot
from supersuit_next._core.errors import VecEnvValueError, env_error, notify
from supersuit_next._core.layout import Agent, Layout, Team
from supersuit_next._core.spaces import MASK_KEYS, flat_mask, mask_key, mask_width
from supersuit_next._envs.building import Built
from supersuit_next._envs.from_gymnasium import OneAgent
from supersuit_next._envs.layers import layers

Keys = tuple[Any, ...]  # those that lead into a nested value


def declared_masks(layout: Layout) -> list[Keys]:
    """Where in an observation a mask may be: at its top, or deeper if the space has one there."""
    paths = (leaf.path for team in layout.teams for leaf in team.observation.leaves)
    deeper = [p[: i + 1] for p in paths for i, key in enumerate(p) if key in MASK_KEYS]
    return list(dict.fromkeys([*((key,) for key in MASK_KEYS), *deeper]))


class MaskFinder:
    """Keeps the masks that came with a copy's last result, and asks the env for any others.

    Attributes:
        kept: By agent: its mask, and whether `pad=True` lays that out for the common space.
    """

    def __init__(self, copy: int, built: Built, paths: Sequence[Keys]) -> None:
        self._copy = copy
        self._env, self._padder, self._agents = built.env, built.padder, built.spec.agents
        self._paths, self._turn_based = paths, built.spec.turn_based
        self.kept: dict[Agent, tuple[Any, bool]] = {}

    def keep(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        """Copy the masks out of a result, before the env can reuse their memory."""
        self.kept = {}
        for result, observed in ((infos, False), (observations, True)):  # the later one wins
            for name, entry in result.items():
                if name in MASK_KEYS:  # one entry beside the agents', with the masks of all
                    self.kept |= {a: (m, False) for a, m in self._by_agent(snapshot(entry)).items()}
                    continue
                mask, path = self._look_in(entry)
                if observed and len(path) > 1 and self._padder and type(mask) is np.ndarray:
                    own: Any = self._padder.env.observation_space(name)
                    mask = mask[tuple(map(slice, reduce(getitem, path, own).shape))]  # unpadded
                if mask is not None:
                    self.kept[name] = snapshot(mask), observed and len(path) == 1

    def legal(self, team: Team, acting: Sequence[Agent]) -> NDArray[np.bool_]:
        """A mask for each of the team's rows. An agent with none may take any action it has."""
        common, padder = team.action.space, self._padder
        masks = np.ones((len(team.agents), mask_width(common)), np.bool_)
        asked = self._ask([agent for agent in acting if agent not in self.kept])
        for place, agent in enumerate(team.agents):
            found, observed = self.kept.get(agent) or (asked.get(agent), False)
            if found is None and agent in acting and self._dropped:
                notify(self._dropped)
            space = padder.env.action_space(agent) if padder and not observed else common
            try:
                mask = None if found is None or agent not in acting else flat_mask(found, space)
                if padder is not None:
                    mask = padder.legal_actions(agent, mask)
                if mask is not None:
                    masks[place] = mask.reshape(masks.shape[1:])
            except ValueError:
                raise VecEnvValueError(
                    f"Copy {self._copy}, agent {agent!r}: expected an action mask for {space}, "
                    "with a 0 or 1 for each choice or as the space's sample() takes it, got "
                    f"{brief(found)}."
                ) from None
        return masks

    def _look_in(self, entry: Any) -> tuple[Any, Keys]:
        """The mask in an agent's observation or info, or None, and where it was."""
        for path in self._paths if isinstance(entry, dict | tuple | list | Mapping) else ():
            with suppress(LookupError, TypeError):
                if path[0] in entry if isinstance(entry, Mapping) else type(path[0]) is int:
                    return reduce(getitem, path, entry), path
        return None, ()

    def _ask(self, agents: Sequence[Agent]) -> Mapping[Agent, Any]:
        """What the env's own method or attribute says. A method may take the agent."""
        if not agents or self._source is None:
            return {}
        layer, name = self._source
        try:
            found = getattr(layer, name)
            if callable(found) and _needs_an_argument(found):
                return {agent: snapshot(found(agent)) for agent in agents}
            found = found() if callable(found) else found
        except Exception as error:
            raise env_error(self._copy, f"{name}()", error) from error
        if found is None or isinstance(found, bool):  # a setting, and no mask
            return {}
        by_agent = self._by_agent(found)
        only_movers = isinstance(layer, AECEnv) and by_agent.get(agents[0]) is found
        if only_movers and len(by_agent) > 1 and not self._turn_based:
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
    def _dropped(self) -> str:
        """A warning, if the space of an env inside the wrappers declares a mask."""
        space: Any = getattr(layers(self._env)[-1], "observation_space", None)
        with suppress(Exception):  # a wrapper may have renamed the agents
            if mask_key(space(self._agents[0]) if callable(space) else space):
                return (
                    "The env's observations have action masks, but a wrapper drops them, so every "
                    "action is reported legal. Keep them, or move them into the infos."
                )
        return ""

    def _by_agent(self, masks: Any) -> Mapping[Agent, Any]:
        """All agents' masks from a dict, a sequence over `possible_agents`, or one for all."""
        if isinstance(masks, Mapping):
            return masks
        single = any(isinstance(layer, OneAgent) for layer in layers(self._env))
        stacked = isinstance(masks, list | tuple) or np.ndim(masks) > 1
        if not single and stacked and len(masks) == len(self._agents) and np.iterable(masks[0]):
            return dict(zip(self._agents, masks, strict=True))
        return dict.fromkeys(self._agents, masks)


def _needs_an_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return True
    except ValueError:  # written in C
        pass
    return False
