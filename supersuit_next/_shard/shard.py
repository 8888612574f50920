"""A shard is some neighbouring copies in one process. Every backend runs this same class."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers, Part, RowSnapshot
from supersuit_next._core.errors import VecEnvError
from supersuit_next._core.info_table import InfoTable
from supersuit_next._core.layout import Layout, select
from supersuit_next._core.seeds import seed_globals
from supersuit_next._shard import commands as cmd, queries
from supersuit_next._shard.autoreset_seeds import AutoresetSeeds
from supersuit_next._shard.batched import BatchedSimulator
from supersuit_next._shard.building import BuiltCopies, family_for
from supersuit_next._shard.commands import Command, Reply, ResetArgs
from supersuit_next._shard.endings import Endings
from supersuit_next._shard.families import FamilySimulator, instance_simulator
from supersuit_next._shard.mask_reader import MaskReader
from supersuit_next._shard.simulator import Simulator, ask_env
from supersuit_next._shard.together import Together

_SAME_STEP, _DISABLED = AutoresetMode.SAME_STEP, AutoresetMode.DISABLED  # enums are slow to read


class Shard:
    """Runs commands on its copies. One copy's error is reported, and does not stop the others.

    Args:
        copies: The indices of its copies.
        buffers_for: Gives the buffers, which can be made only once the first copies are built.
        beat: Told each copy's index as work on it begins, so that a hang can be pinned on it.
        has_own_process: Whether a seeded reset may also seed `random` and `numpy.random`.

    Attributes:
        buffers: None until the first `Configure`.
    """

    layout: Layout
    _rules: cmd.Configure
    _simulator: Simulator
    _masks: MaskReader
    _endings: Endings
    _together: Together | None
    _outcomes: list[NDArray[np.bytes_]]  # the rewards and each flag, with an item per copy
    _own_outcomes: list[tuple[memoryview, bytes]]  # its own copies' part of each, and as many zeros

    def __init__(
        self,
        copies: range,
        buffers_for: Callable[[Layout], Buffers],
        beat: Callable[[int], object] = int,
        *,
        has_own_process: bool = False,
    ) -> None:
        self._copies = copies
        self._has_own_process = has_own_process
        self._buffers_for = buffers_for
        self._beat = beat
        self._built = BuiltCopies(copies, beat)
        self.buffers: Buffers | None = None
        self._family_host: FamilySimulator | None = None  # the simulator, if it is that one
        self._new: set[int] = set()  # built, but not yet given to the simulator
        self._never_reset: set[int] = set()
        self._seeds = AutoresetSeeds()
        self._idle: set[int] = set()  # no game is running: the last has ended, or none has begun

    def run(self, command: Command) -> Reply:
        """Carry out one command."""
        reply = Reply()
        if self._family_host:
            self._family_host.look_for_patches()
        match command:
            case cmd.Step():  # unpacking it in the pattern would take a microsecond
                self._step(command.copies, reply)
                if self._together:
                    self._together.keep_infos_of_the_fallen(reply)
            case cmd.Reset(copies, games):
                self._seeds.begin(copies, games)
                self._reset(copies, [game[:2] for game in games], reply)
            case cmd.CutShort(copies, rows):
                self._cut_short(copies, rows, reply)
            case cmd.Clear(copies) if copies:  # with none, it only shows that the shard is free
                self._seeds.forget(copies)
                self._pad(copies, reply)
            case cmd.Apply():
                self._apply(command, reply)
            case cmd.Describe(copies):
                reply.values = {copy: self._simulator.path(copy) for copy in copies}
            case cmd.GetState(copies):
                self._each(copies, self._get_state, reply)
            case cmd.SetState(copies, states):
                by_copy = dict(zip(copies, states, strict=True))
                self._each(copies, lambda copy: self._set_state(copy, by_copy[copy]), reply)
                self._add_masks([*reply.values], reply)
            case cmd.GetCarryOver(copies):
                self._each(copies, self._get_carry_over, reply)
            case cmd.SetCarryOver(copies, saved):
                for copy, own in zip(copies, saved, strict=True):
                    if own and not self._is_in_a_family_batch(copy):
                        self._built.set_carry_over(copy, own)
            case cmd.Build():
                self._build(command, reply)
            case cmd.Configure():
                reported = set(self._rules.masked_teams if self.buffers else ())
                self._configure(command)
                new_teams = [team for team in command.masked_teams if team not in reported]
                self._add_masks(sorted(self._built.keys() - self._never_reset), reply, new_teams)
            case cmd.Close():
                reply.errors = self._built.close(list(self._built))
        return reply

    def source(self, copy: int) -> Any:
        """The copy's env as its factory made it, showing its game, for a caller in this process."""
        with self._simulator.open(copy, only_looks=False):
            return self._built[copy].source

    def _step(self, copies: Sequence[int], reply: Reply) -> None:
        """Step the copies, and reset those that are due, in their order, as a plain loop would."""
        self._zero_outcomes(copies)
        groups = self._simulator.groups(copies)
        if not self._idle:
            return self._play(groups, reply)
        for group in groups:
            if self._idle.isdisjoint(group):
                self._play([group], reply)
                continue
            is_whole = len(group) == len(self._copies)
            idle = sorted(self._idle if is_whole else self._idle.intersection(group))
            if len(idle) < len(group):
                self._play([_without(group, idle)], reply)
            self._step_idle(idle, reply)  # last, because a `BatchedEnv` may have stepped them too

    def _play(self, groups: Iterable[Sequence[int]], reply: Reply) -> None:
        """Advance the games of these groups of the simulator's, all of which are under way."""
        beat, step, masked_teams = self._beat, self._simulator.step, self._rules.masked_teams
        for group in groups:
            beat(group[0])
            try:
                ended = step(group, reply)
            except VecEnvError as error:
                self._fail(group, error, reply, reply.infos, reply.final_infos)
                continue
            if self._together:
                ended = self._together.after_step(group, ended)
            if ended is not None:
                self._note_last_observations(group, reply)
            elif not masked_teams:
                continue
            for team in masked_teams:
                self._masks.report(group, team, reply)
            if ended is not None:
                if self._rules.filmed:
                    self._render_last_frames(ended, reply)
                self._after_finishes(group, ended, reply)

    def _note_last_observations(self, group: Sequence[int], reply: Reply) -> None:
        """Agents have finished. If their rows are about to be replaced, report their masks now."""
        if not self._masks.any_truncated():
            return
        if self._rules.mode is not _SAME_STEP:
            self._masks.showing_last.update(group)
        elif self._rules.masked_teams:
            self._masks.report_last(group, self._rules.masked_teams, reply)

    def _cut_short(self, copies: Sequence[int], rows: RowSnapshot, reply: Reply) -> None:
        self._zero_outcomes(copies)
        running = self._endings.cut_short(copies, rows)
        self._step_idle([copy for copy in copies if copy not in running], reply)
        if running:
            self._add_masks(running, reply)
            self._after_finishes(running, running, reply)

    def _zero_outcomes(self, copies: Sequence[int]) -> None:
        self._masks.forget_last(copies)
        if len(copies) == len(self._copies):
            for own, zeros in self._own_outcomes:
                own[:] = zeros
        else:
            chosen = np.asarray(copies, np.intp)
            for items in self._outcomes:
                items.put(chosen, b"")  # which is padded with zero bytes

    def _render_last_frames(self, ended: list[int], reply: Reply) -> None:
        for copy in sorted(self._rules.filmed.intersection(ended)):
            try:
                with self._simulator.open(copy, only_looks=True) as env:
                    reply.values[copy] = queries.render(copy, env)
            except VecEnvError as error:  # the step itself was good, so the copy is not lost
                reply.values[copy] = error

    def _after_finishes(self, copies: Sequence[int], ended: list[int], reply: Reply) -> None:
        """Follow up a step on which agents of `copies` finished, and the games in `ended`."""
        same_step = self._rules.mode is _SAME_STEP
        if same_step:
            self._endings.set_aside(copies)
        if self.layout.state:
            self._endings.keep_final_states(ended)
        self._idle.update(ended)
        reply.ended += ended
        if same_step and ended:
            self._autoreset(ended, reply)

    def _step_idle(self, copies: Sequence[int], reply: Reply) -> None:
        """Do what a step does to copies whose game had already ended."""
        if copies and self._rules.mode is _DISABLED:
            self._pad(copies, reply)
        elif copies:
            self._autoreset(copies, reply)

    def _pad(self, copies: Sequence[int], reply: Reply) -> None:
        self._idle.update(copies)
        self._endings.pad(copies)
        self._masks.forget_last(copies)
        self._add_masks(copies, reply)

    def _autoreset(self, copies: Sequence[int], reply: Reply) -> None:
        """Reset the copies whose arguments are known here. The rest are `due`, as are failures."""
        if (options := self._rules.autoreset_options) is not None:
            seeds = self._seeds
            known = [copy for copy in copies if copy in seeds]
            self._reset(known, [(next(seeds[copy]), options[copy]) for copy in known], reply)
        if self._idle:
            reply.due += filter(self._idle.__contains__, copies)

    def _reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._idle.update(copies)
        self._masks.forget_last(copies)
        by_copy = dict(zip(copies, args, strict=True))
        if self._has_own_process:
            for copy, (seed, _) in by_copy.items():
                if seed is not None:
                    seed_globals(seed, copy)
                    break
        for group in self._simulator.groups(copies):
            self._beat(group[0])
            own = args if group is copies else [by_copy[copy] for copy in group]
            try:
                self._simulator.reset(group, own, reply)
            except VecEnvError as error:
                self._fail(group, error, reply, reply.infos)
                continue
            if self._together:
                self._together.after_reset(group)
            self._idle.difference_update(group)
            if self._never_reset:
                self._never_reset.difference_update(group)
            reply.began += group
            reply.seeds += [seed for seed, _ in own]
            self._add_masks(group, reply)

    def _apply(self, command: cmd.Apply, reply: Reply) -> None:
        simulator = self._simulator
        if isinstance(simulator, BatchedSimulator | FamilySimulator):  # whose copies share envs
            self._each(command.copies, simulator.asker(command), reply)
        else:
            self._each(command.copies, partial(ask_env, simulator, command), reply)
        self._add_masks(sorted(set(command.copies) - self._never_reset), reply)

    def _get_state(self, copy: int) -> Any:
        state = self._simulator.get_state(copy)
        if state:
            state["together"] = self._together.get_state(copy) if self._together else []
        return state

    def _set_state(self, copy: int, state: Any) -> None:
        self._simulator.set_state(copy, state)
        if self._together:
            self._together.set_state(copy, state["together"])

    def _get_carry_over(self, copy: int) -> dict[str, Any] | None:
        return None if self._is_in_a_family_batch(copy) else self._built.get_carry_over(copy)

    def _is_in_a_family_batch(self, copy: int) -> bool:
        """Such a copy has no instance that could carry anything from one game to the next."""
        return self._family_host is not None and self._family_host.path(copy).name == "batched"

    def _each(self, copies: Sequence[int], ask: Callable[[int], Any], reply: Reply) -> None:
        for copy in copies:
            self._beat(copy)
            try:
                reply.values[copy] = ask(copy)
            except VecEnvError as error:
                reply.errors[copy] = error

    def _add_masks(
        self, copies: Sequence[int], reply: Reply, teams: Sequence[int] | None = None
    ) -> None:
        """Add the masks of these teams, or of all that the caller has asked about.

        Every command that may change masks reports them, so the caller never has to ask again.
        """
        for team in self._rules.masked_teams if teams is None else teams:
            for group in self._simulator.groups(copies):
                self._masks.report(group, team, reply)

    def _fail(
        self, copies: Sequence[int], error: VecEnvError, reply: Reply, *infos: dict[int, InfoTable]
    ) -> None:
        """Report the error, and take back any infos that the copies gave before it."""
        reply.errors |= dict.fromkeys(copies, error)
        for tables in infos:
            for team, table in tables.items():
                table.drop(set(self.layout.teams[team].row_numbers(copies).tolist()))

    def _build(self, command: cmd.Build, reply: Reply) -> None:
        self._seeds.forget(command.copies)
        self._new.update(command.copies)
        self._never_reset.update(command.copies)
        self._built.build(command, reply)

    def _configure(self, rules: cmd.Configure) -> None:
        self._rules, layout = rules, rules.layout
        if self.buffers is None:
            buffers = self._buffers_for(layout)
            self._simulator = self._choose_simulator(layout, buffers.as_played())
            self._masks = MaskReader(self._simulator, layout, buffers)
            self._together = Together(layout, buffers) if layout.together else None
            # NumPy writes chosen items ten times as quickly as it writes chosen short rows.
            self._outcomes = [x.view(f"S{x[0].nbytes}") for x in buffers.of(Part.OUTCOME)]
            own = [x[select(self._copies)].data.cast("B") for x in self._outcomes]
            self._own_outcomes = [(each, bytes(len(each))) for each in own]
            self.layout, self._endings, self.buffers = layout, Endings(layout, buffers), buffers
        for copy in sorted(self._new & self._built.keys()):
            self._simulator.add(copy, self._built[copy])
            if rules.resumable:
                self._built.note_numbers(copy)
            self._new.remove(copy)
        self._idle |= self._never_reset

    def _choose_simulator(self, layout: Layout, buffers: Buffers) -> Simulator:
        if any(built.spec.batched for built in self._built.values()):
            return BatchedSimulator(layout, buffers)
        if any(map(family_for, self._built.values())):
            self._family_host = FamilySimulator(layout, buffers, self._built)
            return self._family_host
        return instance_simulator(layout, buffers)


def _without(copies: Sequence[int], some: list[int]) -> Sequence[int]:
    """The other copies, as a sequence of ints that `np.asarray` need not convert one by one."""
    kept = np.zeros(copies[-1] + 1, np.bool_)
    kept[select(copies)] = True
    kept.put(some, False)
    return kept.nonzero()[0].data
