"""All the preprocessing that a policy learned under, and a player that applies it."""

from collections.abc import Sequence
from typing import NamedTuple

from supersuit_next._core.layout import Unification
from supersuit_next._core.states import State, require_like
from supersuit_next._policies.players import Move, Player, Request
from supersuit_next._preprocess.stages import Stack, Stacks, Stage


class Preprocessing(NamedTuple):
    """Everything that changed an env's observations and actions while a policy learned."""

    unification: Unification
    team: str
    stages: list[Stage]  # innermost first

    def outline(self) -> list[str]:
        """The name of each step, such as `["pad", "stack 4"]`."""
        return [name for name in ("pad", "agent_id") if getattr(self.unification, name)] + [
            f"stack {each.size}" if isinstance(each, Stack) else type(each).__name__.lower()
            for each in self.stages
        ]


class StagedPlayer(Player):
    """Puts each request's observations through the stages, and then asks another player.

    Attributes:
        stages: They may be replaced between moves, by the same with other statistics.
        player: The one that it asks.
    """

    def __init__(self, stages: Sequence[Stage], player: Player, num_rows: int) -> None:
        self.stages, self.player, self._num_rows = stages, player, num_rows
        # The frame stacks of each stage. They are made at the first move, to save memory in a pool.
        self._stacks: dict[int, Stacks] = {}

    def propose(self, request: Request) -> Move:
        new: dict[int, tuple[Stacks, Stacks]] = {}
        for index, stage in enumerate(self.stages):
            if isinstance(stage, Stack):
                kept = self._stacks.get(index)
                kept = kept or stage.blank(self._num_rows)
                stacks = stage.shifted(kept, request.rows, request.observations)
                stage.restart(stacks, request.observations, request.starts, ~request.live)
                new[index] = kept, stacks
                batch = stage.tree.nest(each.copy() for each in stacks)  # a policy may change it
            else:
                batch = stage.apply(request.observations, request.live)
            request = request._replace(observations=batch)
        move = self.player.propose(request)
        changed = slice(None) if request.waiting is None else ~request.waiting

        def played() -> None:
            for index, (kept, stacks) in new.items():
                self._stacks[index] = kept
                for whole, part in zip(kept, stacks, strict=True):
                    whole[request.rows[changed]] = part[changed]
            move.played()

        return Move(move.actions, played)

    def save(self) -> State:
        if not any(isinstance(stage, Stack) for stage in self.stages):
            return self.player.save()
        return {"stacks": self._stacks, "player": self.player.save()}

    def load(self, state: State) -> None:
        if "stacks" not in state:
            state = {"stacks": {}, "player": state}
        for index, stacks in state["stacks"].items():
            stage = self.stages[index]
            assert isinstance(stage, Stack)
            require_like(stage.blank(self._num_rows), stacks, "'stacks'")
        self._stacks = state["stacks"]
        self.player.load(state["player"])
