"""The fast paths, which give the same bytes as an env's own `step`.

`direct/` steps one env past PettingZoo's wrappers. A family, such as `mpe2/`, steps many games in
arrays: `family.py` is its protocol, `families.py` lists them, and `instances.py` moves a game
through an env's wrappers. `verify/` checks that an env's source is the one that was tested.
"""
