"""Use each feature that needs an extra, in a venv that has none, and print what it says."""

import json
from functools import partial

from mpe2 import simple_spread_v4

import supersuit_next as sn

make = partial(simple_spread_v4.parallel_env, render_mode="rgb_array")


def pictures():
    return sn.reshape_v0(make(), (3, 6))


USES = {
    "sb3": [
        lambda: sn.sb3,
        lambda: sn.concat_vec_envs(make(), 2, base_class="stable_baselines3"),
        lambda: sn.concat_vec_envs_v1(
            sn.pettingzoo_env_to_vec_env_v1(make()), 2, base_class="stable_baselines3"
        ),
        lambda: sn.compat.SB3VecEnvWrapper,
    ],
    "skrl": [lambda: sn.skrl],
    "torchrl": [lambda: sn.torchrl],
    "image": [lambda: sn.resize_v1(pictures(), 2, 2)],
    "video": [
        lambda: sn.wrappers.RecordVideo(sn.make_vec(make), "game.gif"),
        lambda: sn.wrappers.RecordVideo(sn.make_vec(make), "game.mp4"),
    ],
    "ray": [lambda: sn.make_vec(make, num_workers=1, backend="ray")],
}


def complaint(use):
    try:
        use()
    except sn.VecEnvError as error:
        if isinstance(error, ImportError):
            return str(error)
        raise
    return "no error"


print(json.dumps({extra: [complaint(use) for use in uses] for extra, uses in USES.items()}))
