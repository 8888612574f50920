"""mpe2's games, with all copies stepped in one set of NumPy operations and the same bytes.

`family.py` is the way in, `base.py` has what all scenarios share, and `scenarios/` their rules.

`raw` is always a real instance's `env.unwrapped`. Every array has the copies on its last axis, so
that NumPy's inner loops are long. Arithmetic keeps mpe2's order of operations, since any other
rounds differently: do not simplify it.
"""
