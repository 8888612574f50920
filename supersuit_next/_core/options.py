"""The options that every constructor takes, their defaults, and their checks."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias, TypedDict

from gymnasium.vector import AutoresetMode

from supersuit_next._core.arguments import brief, choose, count, seconds
from supersuit_next._core.errors import VecEnvTypeError, VecEnvValueError
from supersuit_next._core.layout import TeamRule

ResetOptions: TypeAlias = Mapping[str, Any] | Sequence[Mapping[str, Any] | None] | None
AutoresetOptions: TypeAlias = ResetOptions | Callable[[int, int], Mapping[str, Any] | None]


class Options(TypedDict, total=False):
    """The keyword options of `make_vec` and of the other constructors.

    Attributes:
        autoreset_mode: Gymnasium's enum or its value: `"NextStep"` (the default), `"SameStep"` or
            `"Disabled"`.
        autoreset_options: The `options` of autoresets: a dict, a list with one per copy, or a
            function `(copy, episode) -> dict | None`. By default they get none.
        done_signal: `"once"` (the default) flags a row only on the step its agent finishes.
            `"sticky"` keeps `terminated` True on the padding that follows.
        finish: By default an agent's episode ends when it leaves the game, and a later reward for
            it is an error. `"alone"` drops such rewards. With `"together"`, every agent's episode
            is the whole game. While it is out, it sees padding, its action is not passed on, and it
            gets whatever the env pays it. `infos["alive"]` marks those who are still in. Each
            agent's flag comes with the last step, and is the one that it fell with.
        team_reward: True gives each member of a team the mean reward of those members that the env
            paid on the step, and implies `finish="together"`. Without `make_teams`, all agents are
            one team. To name the teams, pass a rule as for `teams=` instead. If the env pays each
            agent for its own deeds, wrap it in `black_death_v3`, so that the fallen count too and
            a deed is worth the same however many are left. Default: False.
        copy: True (the default) returns arrays that belong to the caller. False returns views
            that last until the next call.
        check: True reports the first NaN, and the first observation or Box action outside its
            space. Default: False.
        step_timeout: The seconds that one copy's `step` or `reset` may take on a worker. Default:
            no limit.
        on_failure: `"raise"` (the default), or `"restart"` to rebuild copies that raise, crash
            or hang.
        max_restarts: How many failures `"restart"` absorbs in all. Default: 10.
        direct: Whether to step the AEC env inside a `parallel_env` directly. None (the default)
            does so where that is verified to change nothing. False also keeps mpe2's and
            PettingZoo's envs from being batched.
        pad: True pads unequal agents' observations and actions to common spaces. Default: False.
        agent_id: True adds a one-hot of the agent to each observation. Default: False.
        split_agents: True gives a row to each agent of a `gymnasium.Env` whose Tuple or Dict spaces
            have an entry per agent, or that is in RLlib's style. Default: False, for one row.
        with_state: True collects each copy's `state()` at every step. Default: False.
        reseed_episodes: True (the default) gives every game a seed of its own, and reports it as
            `infos["episode_seed"]`. False seeds each copy once, as Gymnasium does.
        resumable: True records each game's seed and actions, for `state_dict`, and so that a
            restart can replay the games that it lost. Default: False.
        backend: What the workers are: `"processes"` (the default) or `"ray"` actors.
        ray_options: Ray's actor options, such as `num_cpus` or `runtime_env`, and
            `start_timeout`: the seconds to wait for the next actor to start. Default: 30.
    """

    autoreset_mode: AutoresetMode | str
    autoreset_options: AutoresetOptions
    done_signal: Literal["once", "sticky"]
    finish: Literal["alone", "together"] | None
    team_reward: bool | TeamRule
    copy: bool
    check: bool
    step_timeout: float | None
    on_failure: Literal["raise", "restart"]
    max_restarts: int
    direct: bool | None
    pad: bool
    agent_id: bool
    split_agents: bool
    with_state: bool
    reseed_episodes: bool
    resumable: bool
    backend: Literal["processes", "ray"]
    ray_options: Mapping[str, Any] | None


@dataclass(frozen=True)
class Settings:
    """`Options`, checked and with the defaults filled in."""

    autoreset_mode: AutoresetMode = AutoresetMode.NEXT_STEP
    autoreset_options: AutoresetOptions = None
    done_signal: str = "once"
    finish: str | None = None
    team_reward: bool | TeamRule = False
    copy: bool = True
    check: bool = False
    step_timeout: float | None = None
    on_failure: str = "raise"
    max_restarts: int = 10
    direct: bool | None = None
    pad: bool = False
    agent_id: bool = False
    split_agents: bool = False
    with_state: bool = False
    reseed_episodes: bool = True
    resumable: bool = False
    backend: str = "processes"
    ray_options: Mapping[str, Any] | None = None
    _old_names: bool = False

    @property
    def old_names(self) -> bool:
        """Whether SuperSuit's names made it. They have their own rules for seeds and endings."""
        return self._old_names


# A private option, which only `compat` sets. A clone does not inherit it.
OLD_NAMES = "_old_names"

_CHOICES: dict[str, tuple[Any, ...]] = {
    "done_signal": ("once", "sticky"),
    "finish": (None, "alone", "together"),
    "on_failure": ("raise", "restart"),
    "backend": ("processes", "ray"),
    "direct": (None, True, False),
    **{each.name: (True, False) for each in fields(Settings) if each.type is bool},
}


def read_options(options: Mapping[str, Any]) -> Settings:
    """Check the options that the user gave."""
    known = [each.name for each in fields(Settings) if each.name != OLD_NAMES]
    given = dict(options)
    for name, value in options.items():
        if name not in known and name != OLD_NAMES:
            close = difflib.get_close_matches(name, known, n=1)
            own = "The env's own go to its constructor, as through make_vec's env_kwargs."
            cure = f"Did you mean {close[0]}?" if close else own
            raise VecEnvTypeError(f"There is no option {name!r}. {cure} The options are {known}.")
        if name in _CHOICES:
            given[name] = choose(name, value, _CHOICES[name])
    if "autoreset_mode" in given:
        given["autoreset_mode"] = read_mode(given["autoreset_mode"])
    given.setdefault("reseed_episodes", given.get("resumable") or not given.get(OLD_NAMES))
    if given.get("resumable") and not given["reseed_episodes"]:
        raise VecEnvValueError(
            "resumable=True replays each game from a seed of its own. Drop reseed_episodes=False."
        )
    if (team_reward := given.get("team_reward", False)) is not False:
        if not (team_reward is True or callable(team_reward) or isinstance(team_reward, Mapping)):
            raise VecEnvTypeError(
                "Expected team_reward to be True, False, or a dict or function that gives each "
                f"agent's team, got {brief(team_reward)}."
            )
        if given.get("finish") == "alone":
            raise VecEnvValueError(
                'team_reward also pays those who have fallen, so it needs finish="together". '
                "Leave finish out."
            )
        given["finish"] = "together"
    settings = Settings(**given)
    count("max_restarts", settings.max_restarts, least=0)
    if settings.step_timeout is not None:
        seconds("step_timeout", settings.step_timeout)
    if settings.ray_options is not None and settings.backend != "ray":
        raise VecEnvValueError('ray_options has no effect here. Add backend="ray", or drop it.')
    return settings


def read_mode(mode: Any) -> AutoresetMode:
    """An autoreset mode, from the enum or its value."""
    if isinstance(mode, AutoresetMode):
        return mode
    return AutoresetMode(choose("autoreset_mode", mode, [each.value for each in AutoresetMode]))


def dict_per_copy(name: str, value: Any, num_copies: int) -> list[dict[str, Any] | None]:
    """Read an argument that is None, a dict, or a list with one of those per copy."""
    values = value if isinstance(value, list | tuple) else [value] * num_copies
    if len(values) != num_copies:
        raise VecEnvValueError(
            f"Expected {name} to have one entry per copy ({num_copies}), not per row, but got "
            f"{len(values)}. Pass that many, or a single dict."
        )
    for each in values:
        if each is not None and not isinstance(each, Mapping):
            raise VecEnvTypeError(
                f"Expected {name} to be a dict, or a list with one per copy, got {brief(each)}."
            )
    return [None if each is None else dict(each) for each in values]
