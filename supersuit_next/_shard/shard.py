"""A shard is some neighbouring copies in one process. Every backend runs this same class."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from supersuit_next._core.buffers import Buffers, Part
from supersuit_next._core.errors import EnvError, VecEnvError
from supersuit_next._core.info_table import InfoTable
from supersuit_next._core.layout import Layout
from supersuit_next._core.seeds import game_seeds, seed_globals
from supersuit_next._envs.building import BuiltCopies
from supersuit_next._shard import carry_over, commands as cmd, queries
from supersuit_next._shard.batched import BatchedSimulator
from supersuit_next._shard.commands import Command, Masks, Reach, Reply, ResetArgs
from supersuit_next._shard.endings import Endings
from supersuit_next._shard.mpe2 import ParticleSimulator
from supersuit_next._shard.parallel import ParallelSimulator
from supersuit_next._shard.simulator import Simulator
from supersuit_next._shard.turn_based import TurnBasedSimulator

_MOST_FAILURES = 8  # of constructors in one command: a broken one may have a million copies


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
    _endings: Endings
    _outcomes: list[NDArray[Any]]

    def __init__(
        self,
        copies: range,
        buffers_for: Callable[[Layout], Buffers],
        beat: Callable[[int], object] = int,
        *,
        has_own_process: bool = False,
    ) -> None:
        self._has_own_process = has_own_process
        self._first = copies.start
        self._buffers_for = buffers_for
        self._beat = beat
        self.built = BuiltCopies()
        self.buffers: Buffers | None = None
        self._never_reset: set[int] = set()
        # For each copy that may autoreset by itself: `(root, copy, number)` of its game if it has a
        # seed for every game, and otherwise None. A new or cleared copy waits for the caller.
        self._series: dict[int, tuple[int, int, int] | None] = {}
        self._numbers_as_built: dict[int, dict[str, Any]] = {}  # by copy, if resumable
        self._idle: set[int] = set()  # no game is running: the last has ended, or none has begun

    def run(self, command: Command) -> Reply:
        """Carry out one command."""
        reply = Reply()
        match command:
            case cmd.Step():  # unpacking it in the pattern would take a microsecond
                self._step(command.copies, reply)
            case cmd.Reset(copies, games):
                for copy, game in zip(copies, games, strict=True):
                    self._series[copy] = (game.root, copy, game.number) if game.reseeds else None
                self._reset(copies, [ResetArgs(game.seed, game.options) for game in games], reply)
            case cmd.CutShort(copies, rows):
                self._zero_outcomes(copies)
                running = self._endings.cut_short(copies, rows)
                self._without_game([copy for copy in copies if copy not in running], reply)
                if running:
                    self._add_masks(running, reply)
                    self._after_finishes(running, running, reply)
            case cmd.Clear(copies) if copies:  # with none, it only shows that the shard is free
                self._forget_seeds(copies)
                self._pad(copies, reply)
            case cmd.Apply():
                self._apply(command, reply)
            case cmd.Describe(copies):
                reply.values = {copy: self._simulator.path(copy) for copy in copies}
            case cmd.GetState(copies):
                self._each(copies, self._simulator.get_state, reply)
            case cmd.SetState(copies, states):
                by_copy = dict(zip(copies, states, strict=True))
                self._each(
                    copies, lambda copy: self._simulator.set_state(copy, by_copy[copy]), reply
                )
                self._add_masks([*reply.values], reply)
            case cmd.GetCarryOver(copies):
                self._each(copies, self._get_carry_over, reply)
            case cmd.SetCarryOver(copies, saved):
                for copy, own in zip(copies, saved, strict=True):
                    if own and not self._has_no_env(copy):
                        carry_over.load(self.built[copy].source, self._numbers_as_built[copy], own)
            case cmd.Build():
                self._build(command, reply)
            case cmd.Configure():
                self._configure(command)
                self._add_masks(sorted(self.built.keys() - self._never_reset), reply)
            case cmd.Close():
                reply.errors = self.built.close(list(self.built), self._beat)
        return reply

    def source(self, copy: int) -> Any:
        """The copy's env as its factory made it, showing its game, for a caller in this process."""
        with self._simulator.open(copy, only_looks=False):
            return self.built[copy].source

    def _step(self, copies: Sequence[int], reply: Reply) -> None:
        """Copies are stepped and reset in their order, as a plain loop would."""
        self._zero_outcomes(copies)
        simulator, idle, masked = self._simulator, self._idle, self._rules.masked_teams
        for group in simulator.groups(copies):
            waiting: Sequence[int] = ()
            if idle and not idle.isdisjoint(group):
                waiting = [copy for copy in group if copy in idle]
                group = [copy for copy in group if copy not in idle]
            if group:
                self._beat(group[0])
                try:
                    ended = simulator.step(group, reply)
                except VecEnvError as error:
                    self._fail(group, error, reply, reply.infos, reply.final_infos)
                else:
                    if masked:
                        self._add_masks(group, reply)
                    if ended is not None:
                        self._render_last_frames(ended, reply)
                        self._after_finishes(group, ended, reply)
            if waiting:  # last, because a `BatchedEnv` may step the copies that have no game
                self._without_game(waiting, reply)

    def _render_last_frames(self, ended: list[int], reply: Reply) -> None:
        for copy in sorted(self._rules.filmed.intersection(ended)):
            try:
                with self._simulator.open(copy, only_looks=True) as env:
                    reply.values[copy] = queries.render(copy, env)
            except VecEnvError as error:  # the step itself was good, so the copy is not lost
                reply.values[copy] = error

    def _zero_outcomes(self, copies: Sequence[int]) -> None:
        chosen = slice(copies.start, copies.stop) if type(copies) is range else copies
        for array in self._outcomes:
            array[chosen] = 0

    def _after_finishes(self, copies: Sequence[int], ended: list[int], reply: Reply) -> None:
        """Some agents of these copies have finished, and the games of those in `ended`."""
        same_step = self._rules.mode is AutoresetMode.SAME_STEP
        if same_step:
            self._endings.set_aside(copies)
        self._endings.keep_final_states(ended)
        self._idle.update(ended)
        reply.ended += ended
        if same_step and ended:
            self._autoreset(ended, reply)

    def _without_game(self, copies: Sequence[int], reply: Reply) -> None:
        """Do what a step does to copies whose game had already ended."""
        if copies and self._rules.mode is AutoresetMode.DISABLED:
            self._pad(copies, reply)
        elif copies:
            self._autoreset(copies, reply)

    def _pad(self, copies: Sequence[int], reply: Reply) -> None:
        self._idle.update(copies)
        self._endings.pad(copies)
        self._add_masks(copies, reply)

    def _autoreset(self, copies: Sequence[int], reply: Reply) -> None:
        """Reset the copies whose arguments are known here. The rest are `due`, as are failures."""
        if (options := self._rules.autoreset_options) is not None:
            known = [copy for copy in copies if copy in self._series]
            seeds = self._next_seeds(known)
            self._reset(known, [ResetArgs(seeds.get(c), options[c]) for c in known], reply)
        reply.due += [copy for copy in copies if copy in self._idle]

    def _next_seeds(self, copies: Sequence[int]) -> dict[int, int]:
        """Count another game in those copies that have a seed for each, and return its seed."""
        current = filter(None, map(self._series.get, copies))
        following = {copy: (root, copy, number + 1) for root, copy, number in current}
        self._series.update(following)
        return (
            dict(zip(following, game_seeds(following.values()), strict=True)) if following else {}
        )

    def _forget_seeds(self, copies: Sequence[int]) -> None:
        for copy in copies:
            self._series.pop(copy, None)

    def _reset(self, copies: Sequence[int], args: Sequence[ResetArgs], reply: Reply) -> None:
        self._idle.update(copies)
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
            self._idle.difference_update(group)
            self._never_reset.difference_update(group)
            reply.began += group
            reply.seeds += [seed for seed, _ in own]
            self._add_masks(group, reply)

    def _apply(self, command: cmd.Apply, reply: Reply) -> None:
        copies, query, reach = command
        first_asked: dict[int, int] = {}  # by the id of a `BatchedEnv`'s entry

        def ask(copy: int) -> Any:
            once = reach is Reach.ENV and self.built[copy].spec.batched
            if once and (first := first_asked.setdefault(id(self.built[copy]), copy)) != copy:
                if first in reply.errors:
                    raise reply.errors[first]
                return reply.values[first]
            with self._simulator.open(copy, only_looks=reach is Reach.LOOK) as env:
                return query(copy, env)

        self._each(copies, ask, reply)
        self._add_masks(sorted(set(copies) - self._never_reset), reply)

    def _get_carry_over(self, copy: int) -> dict[str, Any] | None:
        if self._has_no_env(copy):
            return None
        return carry_over.save(self.built[copy].source, self._numbers_as_built[copy])

    def _has_no_env(self, copy: int) -> bool:
        """Whether our own batched code holds its game. That carries nothing to the next one."""
        return self.built[copy].may_batch and self._simulator.path(copy).name == "batched"

    def _each(self, copies: Sequence[int], ask: Callable[[int], Any], reply: Reply) -> None:
        for copy in copies:
            self._beat(copy)
            try:
                reply.values[copy] = ask(copy)
            except VecEnvError as error:
                reply.errors[copy] = error

    def _add_masks(self, copies: Sequence[int], reply: Reply) -> None:
        """Every command that may change masks reports them, so the caller never has to ask."""
        for team in self._rules.masked_teams:
            for group in self._simulator.groups(copies):
                data: bytes | VecEnvError
                try:
                    data = self._simulator.action_masks(group, team).tobytes()
                except VecEnvError as error:
                    data = error
                reply.masks.append(Masks(team, list(group), data))

    def _fail(
        self, copies: Sequence[int], error: VecEnvError, reply: Reply, *infos: dict[int, InfoTable]
    ) -> None:
        """Report the error, and take back any infos that the copies gave before it."""
        reply.errors |= dict.fromkeys(copies, error)
        for tables in infos:
            for team, table in tables.items():
                table.drop(set(self.layout.teams[team].row_numbers(copies).tolist()))

    def _build(self, command: cmd.Build, reply: Reply) -> None:
        copies, factories, options, budget = command
        self.built.close(copies, self._beat)  # a broken env may well fail to close
        self._forget_seeds(copies)
        for copy in copies:
            self._numbers_as_built.pop(copy, None)
        waiting: defaultdict[int, deque[int]] = defaultdict(deque)  # by the id of their factory
        for copy in copies:
            waiting[id(factories[copy - self._first])].append(copy)
        for copy in copies:
            self._beat(copy)
            factory = factories[copy - self._first]
            try:
                if copy not in self.built:
                    self.built.add(waiting[id(factory)], factory, options)
                spec = self.built[copy].spec
                self._never_reset.add(copy)
                if budget is not None:
                    budget.check(spec, len(reply.values), len(factories))
                reply.values[copy] = spec
            except VecEnvError as error:
                reply.errors[copy] = error
                if not isinstance(error, EnvError) or len(reply.errors) == _MOST_FAILURES:
                    return
            waiting[id(factory)].popleft()

    def _configure(self, rules: cmd.Configure) -> None:
        self._rules, layout = rules, rules.layout
        if self.buffers is None:
            buffers = self._buffers_for(layout)
            self._simulator = self._choose_simulator(layout, buffers)
            self._outcomes = buffers.of(Part.OUTCOME)
            self.layout, self._endings, self.buffers = layout, Endings(layout, buffers), buffers
        for copy in sorted(self._never_reset & self.built.keys()):
            self._simulator.add(copy, self.built[copy])
            if rules.resumable and copy not in self._numbers_as_built:
                self._numbers_as_built[copy] = carry_over.numbers(self.built[copy].source)
        self._idle |= self._never_reset

    def _choose_simulator(self, layout: Layout, buffers: Buffers) -> Simulator:
        if any(built.spec.turn_based for built in self.built.values()):
            return TurnBasedSimulator(layout, buffers)
        if any(built.spec.batched for built in self.built.values()):
            return BatchedSimulator(layout, buffers)
        if any(built.may_batch for built in self.built.values()):
            return ParticleSimulator(layout, buffers, self.built)
        return ParallelSimulator(layout, buffers)
