"""Derivatives of Python functions and of graphs, and what is built on them. `plait` exports the public names."""
