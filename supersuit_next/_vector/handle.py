"""What a wrapper, an adapter or `evaluate` may ask of a vector env between its steps."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

from gymnasium import Space

from supersuit_next._core.batch import Facts
from supersuit_next._core.layout import TeamRule
from supersuit_next._core.spaces import SpaceTree
from supersuit_next._engine.batches import Batcher
from supersuit_next._engine.engine import Engine
from supersuit_next._policies.players import Policy
from supersuit_next._policies.runner import PolicyRunner
from supersuit_next._shard import queries
from supersuit_next._shard.commands import Query
from supersuit_next._shard.mask_route import has_mask_source
from supersuit_next._vector.form import Form
from supersuit_next._vector.selection import chosen_copies


class EnvHandle:
    """Describes one vector env or view, and looks at its copies. It never steps them.

    Args:
        batcher: What makes the env's results. By default it is the engine's own.
        teams: Which of the batcher's teams the env shows. By default all.
        as_dicts: Whether the env gives a dict by team.
        grouping: How to group the env's agents for a caller who gives no `teams=`.

    Attributes:
        form: The rows that the env shows.
        settings: The options that it was made with.
        unification: What `pad` and `agent_id` do to the agents' own spaces.
    """

    def __init__(
        self,
        engine: Engine,
        batcher: Batcher | None = None,
        teams: Sequence[int] | None = None,
        *,
        as_dicts: bool = False,
        grouping: TeamRule | None = None,
    ) -> None:
        self._engine, self.batcher = engine, batcher or engine.batcher
        self.team_numbers = range(len(self.batcher.teams)) if teams is None else teams
        self.num_copies, self.grouping = engine.layout.num_copies, grouping
        shown = [self.batcher.teams[team] for team in self.team_numbers]
        self.form = Form(shown, self.num_copies, as_dicts=as_dicts)
        self.settings, self.unification = engine.settings, engine.spec.unification

    @property
    def num_results(self) -> int:
        """How many results the env has given, to anyone."""
        return self.batcher.calls

    @property
    def is_edited(self) -> bool:
        """Whether `set_attr` or `call` has changed a copy on a worker."""
        return self._engine.is_edited

    def last_facts(self) -> list[Facts]:
        """For each team: the facts of the env's last result, if it has given one."""
        return [self.batcher.facts[team] for team in self.team_numbers if self.batcher.facts]

    def look(self, doing: str, query: Query, copies: Any = None) -> tuple[Any, ...]:
        """What `query(copy, env)` gives beside each chosen copy. It must change nothing."""
        return self._engine.apply(doing, query, chosen_copies(copies, self.num_copies))

    def frames(self, copies: Any = None) -> tuple[Any, ...]:
        """One frame for each chosen copy."""
        return self.look("render", queries.render, copies)

    def has_attribute(self, name: str) -> bool:
        """Whether every copy has the attribute."""
        return all(self.look(f"look for {name}", partial(queries.has_attribute, name)))

    def has_mask_source(self) -> bool:
        """Whether some copy has a method for action masks, or declares one in its observations."""
        return any(self.look("look for action masks", has_mask_source))

    def has_wrapper(self, wrapper_class: type) -> list[bool]:
        """For each row of the first team: whether its copy has a layer of that class."""
        # The class goes by name, because to load one of SB3's a worker would import torch.
        name = wrapper_class.__module__, wrapper_class.__name__
        by_copy = self.look("look for a wrapper", partial(queries.has_layer, name))
        return [found for found in by_copy for _ in self.form.teams[0].agents]

    def local_env(self, copy: int) -> Any:
        """The copy's env as its factory made it, or None if it is on a worker."""
        return self._engine.local.source(copy) if self._engine.local else None

    def film(self, owner: object, copies: frozenset[int]) -> None:
        """Keep a `last_frame` for these copies, in place of those that `owner` last named."""
        self._engine.film(owner, copies)

    def last_frame(self, copy: int) -> Any:
        """How a filmed copy looked when the last step ended its game, before any autoreset."""
        if isinstance(frame := self._engine.last_frames[copy], Exception):
            raise frame
        return frame

    def autoreset_options(self, copy: int) -> Mapping[str, Any] | None:
        """The options with which an autoreset would begin the copy's next game."""
        return self._engine.episodes.plan_autoreset(copy).options

    def autoreset_suspended(self) -> AbstractContextManager[None]:
        """Act as in DISABLED mode, starting with every copy finished. A reset must follow."""
        return self._engine.autoreset_suspended()

    def policy_runner(
        self,
        policy: Policy,
        team: int,
        spaces: tuple[Space[Any], Space[Any]],
        *,
        deterministic: bool,
        shown_by: object,
    ) -> PolicyRunner:
        """A runner for one of the env's teams, whose rows come through the wrappers `shown_by`.

        `spaces` are one row's observation space and action space, as those wrappers show them.
        """
        observation, action = map(SpaceTree, spaces)
        own = self._engine.layout.teams[self.team_numbers[team]]
        shown = replace(own, observation=observation, action=action)
        name = f"the policy of team {own.name!r}" if own.name else "the policy"
        return PolicyRunner(
            policy, self._engine, shown, deterministic=deterministic, name=name, shown_by=shown_by
        )
