"""Graphs that Dynamo has made already, as parts of a cell. It cannot trace all of its own graphs a second time."""

from __future__ import annotations

from typing import Any

import torch
from torch import fx

GRAPHS: list[fx.GraphModule] = []


def keep_graph(module: fx.GraphModule) -> int:
    """The number by which `call_graph` finds it."""
    GRAPHS.append(module)
    return GRAPHS.index(module)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def call_graph(number: int, *arguments: Any) -> Any:
    return GRAPHS[number](*arguments)
