"""Spaces, rows and infos, and the arrays that hold them."""
