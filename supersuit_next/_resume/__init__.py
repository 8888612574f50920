"""All that is stored, and how games are brought back from it.

- `state_dict` saves and loads a vector env with its wrappers. `engine` does the games' part, with
  the `journal` and its `replay`, and `wrapper_memory` that of other people's wrappers.
- `fields` declares what is stored, `envelope` turns that into bytes and back, and `version_1`
  converts what the first release stored. `statistics` is the normalising wrappers' JSON file.
- `pickles` keeps users' pickles loadable.
"""
