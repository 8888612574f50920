"""Where the copies run. A backend only moves commands and bytes; `_shard` does the work."""
