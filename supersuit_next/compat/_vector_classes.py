"""The classes of `supersuit.vector`: our vector env behind SuperSuit's interface."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv
from numpy.typing import NDArray

from supersuit_next._api import interface, same_step
from supersuit_next._api.constructors import pettingzoo_env_to_vec_env, start_engine
from supersuit_next._api.vector_env import MultiAgentVecEnv, Seed, StepResult
from supersuit_next._data.infos import InfoBatch
from supersuit_next._envs.building import unwrap
from supersuit_next._util.arguments import brief, count, refuse_own_methods
from supersuit_next._util.errors import VecEnvAttributeError, VecEnvTypeError, VecEnvValueError
from supersuit_next._util.options import ResetOptions
from supersuit_next._util.seeding import per_copy

_S = TypeVar("_S", bound="Shell")
Factories: TypeAlias = Iterable[Callable[[], Any]]
AnySpace: TypeAlias = Space[Any] | None
Infos: TypeAlias = list[dict[str, Any]]
ListStep: TypeAlias = tuple[Any, NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_], Infos]


class Member(NamedTuple):
    """One copy of a `ConcatVecEnv`, under the names that scripts reach for."""

    par_env: Any
    gym_env: Any
    num_envs: int


class Shell(VectorEnv[Any, Any, NDArray[Any]]):
    """SuperSuit's contract: unbatched spaces, same-step resets, a list of infos, seeds `s + i`.

    Attributes:
        vector_env: The `MultiAgentVecEnv` inside, for `call`, `get_attr`, `seeds` and the like.
    """

    def __init__(self, vector_env: MultiAgentVecEnv, sources: Sequence[Any] = ()) -> None:
        self.vector_env = vector_env
        self._sources = list(sources) if vector_env.num_copies > 1 else []
        self.num_envs = vector_env.num_envs
        self.observation_space = self.single_observation_space = vector_env.single_observation_space
        self.action_space = self.single_action_space = vector_env.single_action_space
        self.metadata = vector_env.metadata
        self.render_mode = vector_env.render_mode

    def reset(  # type: ignore[override]
        self, seed: Seed = None, options: ResetOptions = None
    ) -> tuple[Any, Infos]:
        """Begin new games. Copy `i` gets `seed + i`, wherever it runs."""
        if isinstance(seed, int | np.integer):
            seed = consecutive_seeds(seed, self.vector_env.num_copies)
        observations, infos = self.vector_env.reset(seed=seed, options=options)
        return observations, self._listed(infos)

    def step(self, actions: Any) -> ListStep:  # type: ignore[override]
        """Step every copy, and reset those whose game ends.

        The info of an agent that finishes has `"terminal_observation"`, and also the keys of the
        reset that follows. If those replace any of its own, `"final_info"` has all its own. A row
        that holds padding has `"agent_mask": False`.
        """
        return self._converted(self.vector_env.step(actions))

    def step_async(self, actions: Any) -> None:
        """Start a step."""
        _without_shell(self).step_async(actions)

    def step_wait(self) -> ListStep:
        """Wait for the step that `step_async` started, and return what `step` does."""
        return self._converted(self.vector_env.step_wait())

    def render(self) -> Any:
        """Render the first copy."""
        return interface.frames(self.vector_env, 0)[0]

    def close_extras(self, **kwargs: Any) -> None:
        """Close each copy once, and end the workers."""
        self.vector_env.close(**kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: None = None) -> list[bool]:
        """For each row: whether its copy is in such a wrapper. `indices` is ignored."""
        return interface.rows_wrapped(self.vector_env, wrapper_class)

    def _converted(self, result: StepResult) -> ListStep:
        return (*result[:4], self._listed(result[4]))

    def _listed(self, batch: InfoBatch) -> Infos:
        live = batch.pop("agent_mask")
        del batch["_agent_mask"]
        infos, endings = same_step.split_infos(batch, self.num_envs)
        for row, (observation, last) in endings.items():
            lost = {} if last.keys().isdisjoint(infos[row]) else {"final_info": last}
            infos[row] = {**last, "terminal_observation": observation, **infos[row], **lost}
        for row in np.flatnonzero(~live).tolist():
            infos[row]["agent_mask"] = False
        return infos


@interface.unadapted.register
def _without_shell(shell: Shell) -> MultiAgentVecEnv:
    refuse_own_methods(shell, "a wrapper of the parallel env")
    return shell.vector_env


@unwrap.register
def _only_copy(shell: Shell) -> tuple[Any, dict[str, Any]]:
    env, options = unwrap(_without_shell(shell))
    del options["autoreset_mode"]  # the user did not choose it, so it is not passed on
    return env, options


class MarkovVectorEnv(Shell):
    """One parallel env, that very instance, with a row per agent.

    Args:
        par_env: The env.
        black_death: Has no effect: the rows of absent agents always hold padding.
    """

    def __init__(self, par_env: Any, black_death: bool = False) -> None:
        super().__init__(pettingzoo_env_to_vec_env(par_env, autoreset_mode="SameStep"))
        self.par_env = par_env
        self.black_death = black_death


class SingleVecEnv(Shell):
    """The Gymnasium env that the one function in `gym_env_fns` makes, as one row."""

    def __init__(self, gym_env_fns: Factories, *args: Any) -> None:
        factories = _listed_factories(gym_env_fns)
        if len(factories) != 1:
            raise VecEnvValueError(
                f"Expected one factory, got {len(factories)}. For several, use ConcatVecEnv."
            )
        super().__init__(_start(factories, 0))
        self.gym_env = unwrap(self)[0]


class ConcatVecEnv(Shell):
    """The copies that `vec_env_fns` make, in this process.

    Each function makes one copy: a parallel env, a Gymnasium env or a one-copy vector env. The
    spaces come from the copies, so as in SuperSuit `obs_space` and `act_space` are ignored.
    """

    def __init__(
        self, vec_env_fns: Factories, obs_space: AnySpace = None, act_space: AnySpace = None
    ) -> None:
        factories = _listed_factories(vec_env_fns)
        super().__init__(_start(factories, 0), factories)

    @property
    def vec_envs(self) -> list[Member]:
        """The copies. Each has its env as `par_env` and `gym_env`, and cannot be stepped alone."""
        envs, rows = interface.local_envs(self.vector_env), len(self.vector_env.possible_agents)
        if envs is None:
            raise VecEnvAttributeError("The copies are on workers. Use vector_env.get_attr.")
        return [Member(env, env, rows) for env in envs]


class ProcConcatVec(Shell):
    """The copies that `vec_env_constrs` make, on as many workers as there are functions.

    A function may make a `ConcatVecEnv` of several copies. To find out, the first function is
    called once in this process, and so are the others unless each must make one copy.

    Args:
        vec_env_constrs: The functions.
        observation_space: Ignored, because the spaces come from the copies.
        action_space: Likewise.
        tot_num_envs: The number of rows, which is checked.
        metadata: Added to that of the first copy.
    """

    def __init__(
        self,
        vec_env_constrs: Factories,
        observation_space: Space[Any],
        action_space: Space[Any],
        tot_num_envs: int,
        metadata: Mapping[str, Any],
    ) -> None:
        constructors = _listed_factories(vec_env_constrs)
        sources, rows = _look_inside(constructors[0])
        if len(sources) == 1 and rows * len(constructors) == tot_num_envs:
            sources = constructors
        else:
            sources += [each for other in constructors[1:] for each in _look_inside(other)[0]]
        super().__init__(_start(sources, len(constructors)), sources)
        with same_step.closed_on_error(self.vector_env):
            self.metadata = {**self.metadata, **dict(metadata)}
            if self.num_envs != tot_num_envs:
                raise VecEnvValueError(
                    f"tot_num_envs is {tot_num_envs}, but the copies have {self.num_envs} rows in "
                    "all. Pass that number."
                )


def MakeCPUAsyncConstructor(max_num_cpus: int) -> Callable[..., ConcatVecEnv | ProcConcatVec]:
    """A function with `ConcatVecEnv`'s arguments that uses so many workers. 0 and 1 use none."""
    if count("max_num_cpus", max_num_cpus, least=0) <= 1:
        return ConcatVecEnv

    def constructor(
        env_fn_list: Factories, obs_space: AnySpace = None, act_space: AnySpace = None
    ) -> ProcConcatVec:
        return shell_of(ProcConcatVec, _listed_factories(env_fn_list), max_num_cpus)

    return constructor


def shell_of(kind: type[_S], sources: Sequence[Any], num_workers: int) -> _S:
    """An instance with a copy for each source, whatever the class's own arguments are."""
    shell = kind.__new__(kind)
    Shell.__init__(shell, _start(sources, num_workers), sources)
    return shell


def consecutive_seeds(seed: int | np.integer[Any], num_copies: int) -> list[int]:
    """SuperSuit's seed for each copy."""
    per_copy(seed, 1)  # refuses what is no seed
    return list(range(int(seed), int(seed) + num_copies))


def copies_in(env: Any) -> list[Any]:
    """What to make each of the copies in `env` from: itself, unless it holds several."""
    if isinstance(env, Shell) and _without_shell(env).num_copies > 1:
        return list(env._sources)  # noqa: SLF001 (this module's own)
    return [env]


def _start(sources: Sequence[Any], num_workers: int) -> MultiAgentVecEnv:
    options = same_step.options({})
    return same_step.vector_env(start_engine(list(sources), 1, num_workers, None, options))


def _listed_factories(functions: Any) -> list[Any]:
    factories = list(functions) if isinstance(functions, Iterable) else []
    if not factories or not all(map(callable, factories)):
        raise VecEnvTypeError(
            f"Expected a list of functions that each make an env, got {brief(functions)}. For "
            "clones of an env, use concat_vec_envs_v1."
        )
    return factories


def _look_inside(constructor: Callable[[], Any]) -> tuple[list[Any], int]:
    """The sources of the copies that the function makes, and how many rows those have."""
    made = constructor()  # left open, because it may be the caller's own env and not a new one
    sources = copies_in(made)
    rows = getattr(made, "num_envs", None) or len(getattr(made, "possible_agents", [None]))
    return sources if len(sources) > 1 else [constructor], rows
