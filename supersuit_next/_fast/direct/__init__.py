"""Direct drive: step the AEC env inside PettingZoo's wrappers, without their wasted work.

- `route` decides whether an env can be driven.
- `driver` has the drivers' base, the driver for parallel envs, and `install`, which puts one in.
- `turns` has the driver for turn-based games.
- `actions` does the work of the wrappers that check actions.
- `observers` makes some envs' observations more quickly.
- `check` lets a user compare direct drive with the plain path.
"""
