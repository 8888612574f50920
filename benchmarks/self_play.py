"""MaskablePPO learns a board game against its past selves: python -m benchmarks.self_play

One model takes both seats in turn. Its opponents are a pool that starts with random play and gains
a snapshot of the model now and then. At the end it plays each seat against random legal moves.
"""

import argparse
import time

import numpy as np
import torch
from sb3_contrib import MaskablePPO

import supersuit_next as sn

GAMES = {"connect_four": "classic/connect_four-v3", "tictactoe": "classic/tictactoe-v3"}
COPIES = 128
SNAPSHOTS = 8  # in a run
RIVALS = 3  # how many of the latest are played; each costs a call of its network per move
TEST_GAMES = 1000


def train(game, seed, steps):
    """Return the model, and the pool that it trained against."""
    pool = sn.OpponentPool([sn.RandomPolicy(seed=seed)], seed=seed)
    with sn.make_turn_based(game, COPIES, autoreset_mode="SameStep") as games:
        view = games.view(games.possible_agents, opponents=pool)
        model = MaskablePPO(
            "MultiInputPolicy",
            sn.sb3.SB3VecEnv(view),
            n_steps=16,
            batch_size=512,
            n_epochs=4,
            learning_rate=2e-3,
            gae_lambda=0.8,
            ent_coef=0.1,  # with less, it settles on a few lines and misses threats outside them
            policy_kwargs={"net_arch": [128, 128], "activation_fn": torch.nn.ReLU},
            seed=seed,
            device="cpu",
        )
        for _ in range(SNAPSHOTS):
            model.learn(steps // SNAPSHOTS, reset_num_timesteps=False)
            pool.add(model)  # a copy, as it is now
            # Random play keeps half of the games: it reaches positions that no past self does.
            latest = np.arange(1, len(pool)) >= len(pool) - RIVALS
            pool.weights = [latest.sum(), *latest]
    return model, pool


def test(game, model):
    """Play whole games against random legal moves, half of them from each seat."""
    with sn.make_turn_based(game, 100) as games:
        view = games.view(games.possible_agents, opponents=sn.RandomPolicy())
        return sn.evaluate(view, model, TEST_GAMES, seed=12345)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=160_000, help="the learner's moves in a run")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # the network is too small to gain from more

    print("| game | seed | seconds | wins | draws | losses | wins against its past selves |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.games:
        for seed in arguments.seeds:
            start = time.perf_counter()
            model, pool = train(GAMES[name], seed, arguments.steps)
            result = test(GAMES[name], model)
            seconds = time.perf_counter() - start
            shares = [each["learner"].mean for each in (result.wins, result.draws, result.losses)]
            shares += [pool.wins[1:].sum() / (pool.wins + pool.draws + pool.losses)[1:].sum()]
            cells = [name, seed, f"{seconds:.0f}", *(f"{share:.1%}" for share in shares)]
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
