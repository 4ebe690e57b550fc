"""Weighted graphs as users give them: one for all sequences, or one for each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from plait._src.base.arguments import real_number
from plait._src.base.errors import ArgumentError, DataError, entry_point
from plait._src.engine.ir.types import FLOAT32, FLOAT64, INDEX, Array
from plait._src.engine.runtime.foreign import dense_array
from plait._src.model.graph.dimensions import FREE, as_real_dtype
from plait._src.model.graph.function import Function, TensorLike, apply, as_variable
from plait._src.model.graph.stored import Constant
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.leaves import input_variable
from plait._src.model.ops.recurrent.paths import GraphLogLikelihood

MOST_STATES = 1 << 24


def _indices(given: Any, name: str) -> Array:
    indices = dense_array(given)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ArgumentError(f"the {name} must be a list of integers, not {indices.dtype} of shape {indices.shape}")
    if (wrong := indices[(indices < 0) | (indices >= MOST_STATES)]).size:
        raise ArgumentError(f"the {name} must be from 0 to {MOST_STATES - 1:,}, and one is {wrong[0]}")
    return indices.astype(INDEX)


def _logarithms(given: Any, name: str) -> Array | Variable:
    if isinstance(given, Variable | Function):
        return as_variable(given)
    logarithms = dense_array(given)
    if logarithms.ndim != 1 or logarithms.dtype.kind not in "fiu":
        raise ArgumentError(f"{name} must be a list of numbers, not {logarithms.dtype} of shape {logarithms.shape}")
    if not (logarithms < np.inf).all():
        raise ArgumentError(f"{name} are logarithms, which may be -inf, but not NaN or +inf")
    return logarithms.astype(FLOAT64)


class WeightedGraph:
    """States that are joined by arcs, each of which reads one frame's score for its label. For `graph_log_likelihood`.

    States and labels are counted from 0. All weights are natural logarithms, which a path adds up, and -inf rules a
    path out. They may be arrays, or values such as parameters. Each argument is kept as an attribute of its name.

    Args:
        sources: For each arc, the state that it leaves.
        targets: For each arc, the state that it enters.
        labels: For each arc, the element of a frame's scores that it reads.
        weights: A weight for each arc. None is zeros.
        initial: A weight for starting in each state. With None, paths start in state 0.
        final: A weight for ending in each state. With None, paths may end anywhere.

    Example:
        >>> P.WeightedGraph(sources=[0, 0, 1], targets=[0, 1, 1], labels=[0, 1, 1], final=[-np.inf, 0])
        <WeightedGraph of 2 states and 3 arcs>
    """

    @entry_point
    def __init__(
        self,
        sources: ArrayLike,
        targets: ArrayLike,
        labels: ArrayLike,
        weights: TensorLike | None = None,
        initial: TensorLike | None = None,
        final: TensorLike | None = None,
    ) -> None:
        self.sources = _indices(sources, "sources")
        self.targets = _indices(targets, "targets")
        self.labels = _indices(labels, "labels")
        self.weights = _logarithms(np.zeros(len(self.labels)) if weights is None else weights, "the weights")
        shapes = [x.shape for x in (self.sources, self.targets, self.labels, self.weights)]
        if len(set(shapes)) > 1:
            raise ArgumentError(f"the sources, targets, labels and weights must be equally many, and have {shapes}")
        used = 1 + int(max(self.sources.max(initial=0), self.targets.max(initial=0)))
        named = {"the initial weights": initial, "the final weights": final}
        given = {name: _logarithms(x, name) for name, x in named.items() if x is not None}
        states = max([used, *(x.shape[0] for x in given.values() if x.shape)])
        for name, logarithms in given.items():
            if logarithms.shape != (states,):
                raise ArgumentError(f"the graph has {states} states, and {name} have shape {logarithms.shape}")
        self.initial = given.get("the initial weights", np.where(np.arange(states) == 0, 0, -np.inf))
        self.final = given.get("the final weights", np.zeros(states))

    def __repr__(self) -> str:
        return f"<WeightedGraph of {self.initial.shape[0]} states and {len(self.labels)} arcs>"


class WeightedGraphInput:
    """Stands for a graph that each sequence has of its own, such as that of its transcript.

    Give it to `graph_log_likelihood`, and feed it with `data`. Its attributes `sources`, `targets`, `labels`,
    `weights`, `initial` and `final` are the inputs that hold the graphs.

    Args:
        name: The start of those inputs' names, as in "graph.sources".
        dtype: The element type of the weights: float32 or float64.

    Example:
        >>> scores, own = P.sequence.input_variable(2), P.WeightedGraphInput()
        >>> graphs = [P.WeightedGraph([0], [0], labels=[label]) for label in (0, 1)]  # Each repeats one label.
        >>> data = {scores: [[[1, 10], [2, 20]]] * 2} | own.data(graphs)
        >>> P.graph_log_likelihood(scores, own).eval(data).round(3).tolist()
        [3.0, 30.0]
    """

    @entry_point
    def __init__(self, name: str = "graph", dtype: DTypeLike = FLOAT32) -> None:
        def declared(part: str, element_type: Any) -> Variable:
            return input_variable((FREE,), element_type, name=f"{name}.{part}")

        self.sources, self.targets, self.labels = (declared(part, INDEX) for part in ("sources", "targets", "labels"))
        real = None if dtype is None else as_real_dtype(dtype)
        self.weights, self.initial, self.final = (declared(part, real) for part in ("weights", "initial", "final"))

    @entry_point
    def data(self, graphs: Sequence[WeightedGraph]) -> dict[Variable, Array]:
        """The entries to add to a minibatch's data, given a list of `graphs` with one for each of its sequences.

        They may differ in size. Their weights must be arrays.

        Example:
            >>> own = P.WeightedGraphInput()
            >>> data = own.data([P.WeightedGraph([0], [0], [0]), P.WeightedGraph([0, 1], [1, 1], [0, 1])])
            >>> data[own.weights].tolist()  # The smaller graph gets an arc that no path can take.
            [[0.0, -inf], [0.0, 0.0]]
        """
        graphs = list(graphs) if np.iterable(graphs) else []
        if not graphs or not all(isinstance(x, WeightedGraph) for x in graphs):
            raise DataError("the data must be a list with a WeightedGraph for each sequence")
        if any(isinstance(part, Variable) for graph in graphs for part in parts_of_graph(graph)):
            raise DataError("a graph that is given as data must be made of arrays")
        return {
            variable: padded_vectors(vectors, variable.dtype)
            for variable, *vectors in zip(parts_of_graph(self), *map(parts_of_graph, graphs), strict=True)
        }


def parts_of_graph(graph: WeightedGraph | WeightedGraphInput) -> list[Any]:
    return [graph.sources, graph.targets, graph.labels, graph.weights, graph.initial, graph.final]


def padded_vectors(vectors: Sequence[Array], dtype: Any) -> Array:
    """With arcs and states that no path can take."""
    matrix = np.full((len(vectors), max(1, *map(len, vectors))), 0 if dtype == INDEX else -np.inf, dtype)
    for row, vector in zip(matrix, vectors, strict=True):
        row[: len(vector)] = vector
    return matrix


@entry_point
def graph_log_likelihood(
    scores: TensorLike, graph: WeightedGraph | WeightedGraphInput, leak: float = 0.0, name: str = ""
) -> Function:
    """For each sequence, the logarithm of the sum over all paths through the graph that take one arc for each frame.

    A path counts as the exponential of its weights plus, at each frame, the element of `scores` for its arc's label.
    The gradient is each label's posterior probability at each frame. Without any path, the result is -inf and the
    gradient is zero.

    Args:
        scores: For each frame, a vector with a logarithm for each label. No softmax is applied.
        graph: A `WeightedGraph` that all the sequences share, or a `WeightedGraphInput` for one each.
        leak: The probability with which any state may also jump to the initial ones, between any two frames and at both
            ends.
        name: The name of the result.

    Example:
        >>> scores = P.sequence.input_variable(2)
        >>> anything = P.WeightedGraph(sources=[0, 0], targets=[0, 0], labels=[0, 1])
        >>> total = P.graph_log_likelihood(scores, anything).eval([np.zeros((3, 2))])
        >>> np.exp(total).round(3).tolist()  # Three frames have eight paths.
        [8.0]
    """
    if not isinstance(graph, WeightedGraph | WeightedGraphInput):
        raise ArgumentError(f"the graph must be a WeightedGraph or a WeightedGraphInput, not {type(graph).__name__}")
    ends = [x if isinstance(x, Variable) else Constant(x, dtype=INDEX) for x in parts_of_graph(graph)[:3]]
    operation = GraphLogLikelihood(real_number(leak, "leak"))
    return apply(operation, scores, *ends, graph.weights, graph.initial, graph.final, name=name)
