"""A network's values as a safetensors file, for exchange with other toolkits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError, PlaitError, entry_point
from plait._src.base.files import FilePath, as_path, damaged, read_bytes, reading
from plait._src.base.outputs import replacing
from plait._src.engine.ir.types import Array
from plait._src.formats.stored_numbers import check_survives, decode_elements
from plait._src.model.graph.facts import kind_of, location_of, node_of, store_of
from plait._src.model.graph.function import Function, whole_graph
from plait._src.model.graph.node import Block, Node, nodes_under
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.stored import Stored
from plait._src.model.graph.variable import Variable

_MOST_LISTED = 5


def named_weights(function: Function) -> dict[str, Stored]:
    """The parameters, and the constants that training changes, each under a name that is the same in every run."""
    if not isinstance(function, Function):
        raise ArgumentError(f"weights belong to a Function, not to {type(function).__name__}")
    function = whole_graph(function)
    prefixes: dict[Variable, str] = {}
    assigned: set[Variable] = set()
    scopes: list[tuple[Node, str]] = [(node_of(function), "")]
    for root, prefix in scopes:
        for node in nodes_under(root):
            assigned.update(source_of(node.inputs[position]) for position in node.operation.assigns)
            if isinstance(node.operation, Block):
                scopes.append((node.operation.body, f"{prefix}{node.name}." if node.name else prefix))
            else:
                prefixes |= {x: prefix for x in node.inputs if x not in prefixes}
    weights = [*function.parameters, *(x for x in function.constants if x in assigned)]
    names = [prefixes.get(x, "") + (x.name or kind_of(x).value.lower()) for x in weights]
    totals, named = Counter(names), dict[str, Stored]()
    counts = Counter[str]()
    for name, weight in zip(names, weights, strict=True):
        key = name
        while key in named or totals[key] > (key == name):
            key = f"{name}.{counts[name]}"
            counts[name] += 1
        named[key] = weight
    return named


@entry_point
def save_weights(function: Function, path: FilePath) -> None:
    """Write the parameters and running statistics of the network `function` to the safetensors file `path`.

    A tensor has its variable's name, after those of the named layers around it: "encoder.W". Equal names are numbered
    in the order of `function.parameters`: "W.0", "W.1". The file holds neither the graph nor other constants, such as
    frozen layers: `Function.save` keeps those.

    Example:
        >>> import safetensors.numpy
        >>> model = P.layers.Dense(3, name="tags")(P.input_variable(4))
        >>> P.save_weights(model, "tagger.safetensors")
        >>> sorted((name, x.shape) for name, x in safetensors.numpy.load_file("tagger.safetensors").items())
        [('tags.W', (4, 3)), ('tags.b', (3,))]
    """
    import safetensors.numpy

    if not (weights := named_weights(function)) and any(math.prod(x.shape) > 1 for x in function.constants):
        raise ArgumentError(
            "the network has no parameters, only constants, which a file of weights leaves out",
            hint="Keep a frozen network with its `save` method.",
        )
    data = safetensors.numpy.save({name: store_of(weight).read() for name, weight in weights.items()})
    with replacing(path) as file:
        file.write(data)


@entry_point
def load_weights(function: Function, path: FilePath) -> None:
    """Overwrite the parameters and running statistics of the network `function` from the safetensors file `path`.

    The file's elements may be floats of 8 to 64 bits, bfloat16, integers or bools.

    Raises:
        DataError: Unless the file has exactly the names and shapes that `save_weights` would write, and its numbers
            fit the network's type. Nothing is changed then.

    Example:
        >>> trained, fresh = (P.layers.Dense(2, init=value)(P.input_variable(1)) for value in (7, 0))
        >>> P.save_weights(trained, "dense.safetensors")
        >>> P.load_weights(fresh, "dense.safetensors")
        >>> fresh.W.value.tolist()
        [[7.0, 7.0]]
    """
    import safetensors

    weights, data = named_weights(function), read_bytes(as_path(path))
    with reading(path, "load weights from"):
        try:
            tensors = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call, unused-ignore]
        except safetensors.SafetensorError as error:
            raise damaged(str(error)) from None
        del data  # The tensors are copies.
        _check_names(weights.keys(), tensors.keys())
        arrays = {name: _array_for(weight, name, tensors.pop(name)) for name, weight in weights.items()}
    for name, weight in weights.items():
        weight.set_value(arrays[name])


def _check_names(wanted: Set[str], found: Set[str]) -> None:
    differences = {"the network": wanted - found, "the file": found - wanted}
    if notes := [f"only in {place}: {_listed(names)}" for place, names in differences.items() if names]:
        raise DataError("its tensors do not have the names of this network's weights", notes=notes)


def _array_for(weight: Stored, name: str, tensor: Mapping[str, Any]) -> Array:
    if (shape := tuple(tensor["shape"])) != store_of(weight).shape:
        raise DataError(
            f"its tensor {name!r} has shape {shape}, and the network's has {weight.shape}",
            at=location_of(weight),
            hint="Transpose it: a weight here is (inputs, outputs)." if shape == weight.shape[::-1] else "",
        )
    try:
        array = decode_elements(tensor["data"], tensor["dtype"]).reshape(shape)
        check_survives(array, np.dtype(weight.dtype))
    except PlaitError as error:
        error.message, error.at = f"its tensor {name!r} does not fit: {error.message}", location_of(weight)
        raise
    return array


def _listed(names: Set[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, sorted(names)[:_MOST_LISTED])) + more
