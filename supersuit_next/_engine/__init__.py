"""The caller's side of a vector env, whatever the backend and however many teams there are."""
