"""Seeing through our wrappers that only pad or add an id, which batched code can do itself."""

from typing import Any, get_args

from supersuit_next._core.layout import Agent
from supersuit_next._fast.direct.driver import Driver
from supersuit_next._preprocess.plan import AgentPlan, Step
from supersuit_next._preprocess.transform import AgentSpec
from supersuit_next._preprocess.wrappers import runs


def beneath_padding(env: Any) -> Any:
    """The env inside the wrappers for `pad` and `agent_id`, and SuperSuit's that do the same."""
    return _split(env)[1]


def plan_of(env: Any, agents: tuple[Agent, ...]) -> dict[Agent, AgentPlan]:
    """The plan that those wrappers follow."""
    wrappers, inner = _split(env)
    return {
        name: AgentPlan(
            AgentSpec(name, position, inner.observation_space(name), inner.action_space(name)),
            [wrapper.transform_of(name) for wrapper in reversed(wrappers)],
        )
        for position, name in enumerate(agents)
    }


def _split(env: Any) -> tuple[list[Any], Any]:
    """Those wrappers, outermost first, and the env inside them without its direct driver."""
    wrappers = []
    while any(runs(env, kind) for kind in get_args(Step)):
        wrappers.append(env)
        env = env.env.env if isinstance(env.env, Driver) else env.env
    return wrappers, env
