"""Printing a model's structure."""

from __future__ import annotations

from plait._src.model.graph.describing import signature
from plait._src.model.graph.facts import kind_of, location_of, node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.search import depth_first_search
from plait._src.model.graph.variable import Variable


def dump_signature(root: Function, tag: str | None = None) -> None:
    """Print the arguments and results of the function `root` with their types, after `tag` if there is one.

    Example:
        >>> P.debugging.dump_signature(P.layers.Dense(3)(P.input_variable(2, name="x")), "model")
        model: Dense(x: Tensor[2]) -> Tensor[3]
    """
    print(f"{tag}: {root}" if tag else root)


def dump_function(root: Function, tag: str | None = None) -> None:
    """Print every operation and leaf of the function `root`, also within blocks, with its shapes and source line.

    The signature comes first, after `tag` if there is one. In a shape, `#` is the batch axis and `*` the default
    sequence axis.

    Example:
        >>> P.debugging.dump_function(P.exp(P.input_variable(2, name="x"), name="y"))
        y: Exp(x: Tensor[2]) -> Tensor[2]
          Exp                  (x: [#](2,)) -> y: [#](2,)  # ...
          Input                x: [#](2,)  # ...
    """
    dump_signature(root, tag)
    for item in depth_first_search(root, lambda item: True, depth=-1):
        if isinstance(item, Function):
            operands, results = (", ".join(map(_typed, each)) for each in (item.inputs, item.outputs))
            print(f"  {item.op_name:20} ({operands}) -> {results}  # {node_of(item).location}")
        else:
            print(f"  {kind_of(item).value:20} {_typed(item)}  # {location_of(item)}")


def _typed(variable: Variable) -> str:
    return f"{variable.name or variable.uid}: {signature(variable)}"
