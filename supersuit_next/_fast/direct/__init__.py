"""Direct drive: step the AEC env inside a `parallel_env` without the wrappers' waste.

`route` decides whether an env can be driven, `driver` drives it, `actions` stands in for the
checking wrappers, `observers` shares work between agents, and `check` compares the result with the
plain path. `turns` drives a turn-based game, and `boards` observes two of those.
"""
