"""A network's values as a safetensors file, for exchange with other toolkits."""

from __future__ import annotations

from collections import Counter

from plait._src.base.errors import ArgumentError, DataError, UnsupportedError, entry_point
from plait._src.base.files import FilePath, damaged, existing_file, reading
from plait._src.base.outputs import replacing
from plait._src.model.graph.facts import kind_of, location_of, node_of, store_of
from plait._src.model.graph.function import Function, whole_graph
from plait._src.model.graph.node import Block, Node, nodes_under
from plait._src.model.graph.operation import source_of
from plait._src.model.graph.variable import Stored, Variable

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
    """Write a network's parameters and running statistics to a safetensors file.

    A tensor has its variable's name, after those of the named layers around it: "encoder.W". Equal names are numbered
    in the order of `function.parameters`: "W.0", "W.1".
    """
    import safetensors.numpy

    data = safetensors.numpy.save({name: store_of(weight).read() for name, weight in named_weights(function).items()})
    with replacing(path) as file:
        file.write(data)


@entry_point
def load_weights(function: Function, path: FilePath) -> None:
    """Overwrite a network's parameters and running statistics from a safetensors file.

    The file must have exactly the names and shapes that `save_weights` would write. If not, nothing is changed.
    """
    import safetensors.numpy

    weights, file = named_weights(function), existing_file(path)
    with reading(path, "load weights from"):
        try:
            tensors = safetensors.numpy.load_file(file)
        except safetensors.SafetensorError as error:
            raise damaged(str(error)) from None
        except (TypeError, AttributeError) as error:
            raise UnsupportedError(f"NumPy lacks one of its element types ({error})") from None
        missing, unused = _listed(weights.keys() - tensors.keys()), _listed(tensors.keys() - weights.keys())
        if missing or unused:
            notes = [f"only in the network: {missing}"] * bool(missing) + [f"only in the file: {unused}"] * bool(unused)
            raise DataError("its tensors do not have the names of this network's weights", notes=notes)
        for name, weight in weights.items():
            if (tensor := tensors[name]).shape != store_of(weight).shape:
                raise DataError(
                    f"its tensor {name!r} has shape {tensor.shape}, and the network's has {weight.shape}",
                    at=location_of(weight),
                    hint="Transpose it: a weight here is (inputs, outputs)." * (tensor.shape == weight.shape[::-1]),
                )
    for name, weight in weights.items():
        weight.set_value(tensors[name])


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, sorted(names)[:_MOST_LISTED])) + more
