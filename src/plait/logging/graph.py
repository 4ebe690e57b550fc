"""Searching a graph, and drawing it.

These find a model's parts by name, by uid or by a test of your own. `plait.logging` has the same functions.
"""

from plait._src.model.debugging.graphs import (
    depth_first_search,
    find_all_with_name,
    find_by_name,
    find_by_uid,
    get_node_outputs,
    plot,
)

__all__ = ["depth_first_search", "find_all_with_name", "find_by_name", "find_by_uid", "get_node_outputs", "plot"]
