"""Bringing games back: the journal, its replay, and the format of saved states."""
