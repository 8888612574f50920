"""Pickles one of each kind of result to the path given. `released_results.pkl` came from it."""

import pickle
import sys
from pathlib import Path

import numpy as np

import supersuit_next as sn
from tests.toys import Toy


class Broken(Toy):
    def reset(self, seed=None, options=None):
        raise KeyError("broken")


def results():
    envs = sn.make_vec(Toy, 2, reseed_episodes=True)
    teams = sn.make_teams(Toy, reseed_episodes=False)
    made = {"InfoBatch": envs.reset(seed=0)[1]}
    envs.send([0] * 6)
    made["ReadyBatch"] = envs.recv(2)
    teams.reset(seed=0)
    teams.send({"agent": [0] * 3})
    made["ReadyTeams"] = teams.recv()
    made["Evaluation"] = sn.evaluate(envs, lambda batch: np.zeros(6, int), 3, seed=0)
    made["Estimate"] = made["Evaluation"].mean_return
    difference = sn.DirectDriveDifference(
        episode=0, step=1, agent="a", field="reward", plain=1.0, direct=2.0
    )
    made["DirectDriveReport"] = sn.DirectDriveReport(
        difference=difference, steps=0, finished_episodes=0
    )
    try:
        sn.make_vec(Broken).reset()
    except sn.EnvError as error:
        error.args, error.original_traceback = ("Copy 0 raised",), ""  # they hold local paths
        made["EnvError"] = error
    return made


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(pickle.dumps(results(), protocol=4))
