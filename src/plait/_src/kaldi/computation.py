"""A compiled request: the forward and backward passes over given indexes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.errors import ArgumentError, DataError, GraphError, entry_point
from plait._src.engine.ir.types import FLOAT32, Array
from plait._src.engine.runtime.foreign import dense_array
from plait._src.engine.runtime.gradient_plans import Tape
from plait._src.kaldi.programs import Feeder, Programs
from plait._src.kaldi.wiring import Plan

Shapes = Mapping[str, tuple[int, int]]


def as_matrix(data: Any, what: str, rows: int | None, columns: int) -> Array:
    try:
        matrix = np.ascontiguousarray(dense_array(data), FLOAT32)
    except (TypeError, ValueError):
        raise DataError(f"{what} must be a matrix of numbers, not {type(data).__name__}") from None
    if matrix.ndim != 2 or matrix.shape[1] != columns or rows not in (None, len(matrix)):
        wanted = f"{columns} columns" if rows is None else f"shape {(rows, columns)}"
        raise DataError(f"{what} must be a matrix with {wanted}, and has shape {matrix.shape}")
    return matrix


def expect_node(name: str, known: Mapping[str, int], role: str) -> None:
    if name not in known:
        raise GraphError(f"the network has no {role} node named {name!r}; it has {', '.join(map(repr, known))}")


def checked_indexes(named: Any, known: Mapping[str, int], role: str) -> dict[str, Array]:
    if not isinstance(named, Mapping):
        raise ArgumentError(f"the {role}s are a dict from each node's name to its indexes, not {type(named).__name__}")
    request = {}
    for name, indexes in named.items():
        expect_node(name, known, role)
        rows = np.asarray(
            indexes, object if isinstance(indexes, list) and len(set(map(np.shape, indexes))) > 1 else None
        )
        if rows.ndim != 2 or rows.shape[1] != 3 or rows.dtype.kind not in "iu" or not len(rows):
            raise ArgumentError(
                f"the indexes of {name!r} must be rows of integers (n, t, x), not {rows.dtype} of shape {rows.shape}"
            )
        request[name] = rows = rows.astype(np.int64)
        if np.abs(rows).max() >= 2**31:
            raise ArgumentError(f"the indexes of {name!r} do not fit in 32 bits")
    return request


def _matrices(given: Any, shapes: Shapes, role: str) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise ArgumentError(
            f"each {role} is passed by name, in a dict such as {{{next(iter(shapes), 'input')!r}: matrix}}"
        )
    if strangers := [name for name in given if name not in shapes]:
        raise DataError(f"the request has no {role} {strangers[0]!r}; it has {', '.join(map(repr, shapes))}")
    return {name: as_matrix(data, f"the {role} {name!r}", *shapes[name]) for name, data in given.items()}


class Computation:
    """The forward and backward passes for a request, as `Network.compile` returns them.

    Matrices have a row for each index of the request, in its order. It reads the network's parameters anew in each
    forward pass. The backward pass is taken at those same values.

    It is not made directly: the constructor's `plan`, `programs`, `inputs`, `outputs` and `rng` are internal.
    """

    def __init__(
        self, plan: Plan, programs: Programs, inputs: Shapes, outputs: Shapes, rng: np.random.Generator
    ) -> None:
        self._programs, self._inputs, self._outputs, self._rng = programs, inputs, outputs, rng
        self._feeder = Feeder(plan, programs.arguments)
        self._tape: Tape | None = None

    @entry_point
    def forward(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """A matrix for each output, by name, from `inputs`: a matrix for each input, with a row for each index."""
        given = _matrices(inputs, self._inputs, "input")
        if missing := [name for name in self._inputs if name not in given]:
            raise DataError(f"no matrix was given for the input {missing[0]!r}")
        data, geometry = self._feeder.data(given, self._rng)
        results, self._tape = self._programs.passes.forward(data + self._programs.arrays, geometry)
        return dict(zip(self._outputs, results, strict=True))

    @entry_point
    def backward(self, output_derivatives: Mapping[str, ArrayLike]) -> tuple[dict[str, Array], Array]:
        """The derivatives of the last forward pass, as Kaldi takes them: clipping and the limits on times alter them.

        Args:
            output_derivatives: By name, a matrix like each output. The objective is the sum of each output times its
                derivative. An output that is left out counts as zero.

        Returns:
            The derivative of each input, by name, and that of the network's `parameter_vector`.

        Example:
            >>> from plait import kaldi
            >>> net = kaldi.from_config('''
            ...     input-node name=input dim=2
            ...     component name=final type=AffineComponent input-dim=2 output-dim=1
            ...     component-node name=final component=final input=input
            ...     output-node name=output input=final''')
            >>> run = net.compile({"input": [(0, 0, 0)]}, {"output": [(0, 0, 0)]})
            >>> _ = run.forward({"input": [[2, 3]]})
            >>> input_derivatives, gradient = run.backward({"output": [[1]]})
            >>> gradient.tolist()  # Of two weights and a bias
            [2.0, 3.0, 1.0]
        """
        if self._tape is None:
            raise GraphError("backward needs a forward pass before it")
        given, programs = _matrices(output_derivatives, self._outputs, "output"), self._programs
        found = self._tape.gradients([given.get(name) for name in self._outputs])
        by_input = dict(zip(programs.arguments.given, found, strict=False))
        gradient = np.concatenate([np.zeros(0, FLOAT32), *(part.reshape(-1) for part in found[len(by_input) :])])
        return {name: by_input.get(name, np.zeros(shape, FLOAT32)) for name, shape in self._inputs.items()}, gradient
