"""Steering the network of a Stable-Baselines3 model for one call, and leaving it as it was.

The model's own `predict` still does the work, so its clipping, memory and any subclass's code hold.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supersuit_next._core.seeds import mix, mix_arrays, uniform

# What gives a score to each choice: in DQN, in QRDQN, and in PPO and its relatives.
_SCORING_LAYERS = ("q_net", "quantile_net", "action_net")
_RADIUS, _ANGLE = mix("noise", 0), mix("noise", 1)


def is_algorithm(model: Any) -> bool:
    """Whether it is one of SB3's algorithms, such as a `PPO`."""
    return is_instance(model, "stable_baselines3.common.base_class", "BaseAlgorithm")


def is_instance(thing: Any, module: str, name: str) -> bool:
    """`isinstance`, for a class that has no instances unless someone has imported its module."""
    return module in sys.modules and isinstance(thing, getattr(sys.modules[module], name))


def network_of(model: Any) -> Any:
    """The torch module of an SB3 algorithm or policy, or None for any other model."""
    network = model.policy if is_algorithm(model) else model
    is_policy = is_instance(network, "stable_baselines3.common.policies", "BasePolicy")
    return network if is_policy else None


def is_epsilon_greedy(model: Any) -> bool:
    """Whether its `predict` is that of DQN or QRDQN, which plays at random now and then."""
    name = getattr(model.predict, "__qualname__", "")
    return is_algorithm(model) and name in ("DQN.predict", "QRDQN.predict")


def noisy_part(network: Any) -> Any:
    """The part of a network that explores with gSDE, or None."""
    parts = () if network is None else network.modules()
    kind = "stable_baselines3.common.distributions", "StateDependentNoiseDistribution"
    return next((x for x in parts if is_instance(getattr(x, "action_dist", None), *kind)), None)


@contextmanager
def only_allowed(network: Any, allowed: NDArray[np.bool_]) -> Iterator[None]:
    """Within the block, the network gives the lowest score to each choice that is not allowed."""
    import torch

    def mask(layer: Any, inputs: Any, scores: Any) -> Any:
        barred = torch.as_tensor(~allowed, device=scores.device)
        if barred.shape[1] == 2 * scores.shape[-1]:  # MultiBinary: one score, of 1 against 0
            scores = scores.masked_fill(barred[:, 0::2], torch.inf)
            return scores.masked_fill(barred[:, 1::2], -torch.inf)
        has_quantiles = scores.ndim == 3
        return scores.masked_fill(barred[:, None] if has_quantiles else barred, -torch.inf)

    layers = [getattr(network, name) for name in _SCORING_LAYERS if hasattr(network, name)]
    hooks = [layer.register_forward_hook(mask) for layer in layers[:1]]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def own_noise(part: Any, seeds: NDArray[np.uint64]) -> Iterator[None]:
    """Within the block, each row has the gSDE noise of its seed.

    `predict` never draws new noise, and the noise that is there may be a learner's in mid-rollout.
    """
    import torch

    distribution = part.action_dist
    spread = distribution.get_std(part.log_std).detach()
    cells = mix_arrays(seeds[:, None], np.arange(spread.numel(), dtype=np.uint64))
    radius = np.sqrt(-2 * np.log1p(-uniform(mix_arrays(cells, _RADIUS))))
    normal = radius * np.cos(2 * np.pi * uniform(mix_arrays(cells, _ANGLE)))  # Box and Muller's
    noise = torch.as_tensor(normal).to(spread).reshape(-1, *spread.shape) * spread
    before = distribution.exploration_mat, distribution.exploration_matrices
    distribution.exploration_mat, distribution.exploration_matrices = noise[0], noise
    try:
        yield
    finally:
        distribution.exploration_mat, distribution.exploration_matrices = before
