"""Preprocessing of single envs: parallel, AEC or Gymnasium.

A `Transform` changes one agent's observations, actions or rewards, and `wrap` gives each agent of
an env its own. Frame skipping and black death change when agents act, so they are wrappers.

`plan.py` says what `pad` and `agent_id` do, for single envs, batched envs and frozen policies
alike. `stages.py` has the arithmetic that vector wrappers and frozen policies share.
"""
