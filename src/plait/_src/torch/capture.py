"""One step of a cell, as a graph of PyTorch's core operators with a symbolic batch size."""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.traceback import preserve_node_meta
from torch.utils._pytree import TreeSpec, tree_flatten, tree_unflatten

from plait._src.base.errors import ArgumentError, GraphError, PlaitError, ShapeError, UnsupportedError
from plait._src.base.location import Location
from plait._src.torch import release_2_11 as _release_2_11
from plait._src.torch.guards import Guard
from plait._src.torch.operators import RULES
from plait._src.torch.operators.site import batch_axes, spelled
from plait._src.torch.supervision import Supervisor, batch_size_error, branching_error
from plait._src.torch.tensors import is_users


class Row(NamedTuple):
    """What a tensor holds for one sequence."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def __str__(self) -> str:
        return f"({', '.join(map(str, ('batch', *self.shape)))}) of {self.dtype}"


class Form(NamedTuple):
    """Tensors in nested tuples, each with the batch as its first axis."""

    structure: TreeSpec
    rows: tuple[Row, ...]


@dataclass(frozen=True)
class Step:
    """A graph's placeholders by their roles, and its results. `owned` follows the guard's tensors."""

    graph: fx.Graph
    inputs: list[fx.Node]
    states: list[fx.Node]
    owned: list[fx.Node]
    constants: dict[fx.Node, Tensor]
    results: list[fx.Node]
    form: Form
    """Of the new state."""
    unchanged: list[bool]
    """Which parts of the state the cell only hands on."""


def capture(
    cell: Callable[..., Any], guard: Guard, inputs: Form, state: Form | None, batch: int, caller: Location
) -> Step:
    """Export `cell(x, state)`. Without a form, the state is None."""
    if _release_2_11.IS_INSTALLED:
        _release_2_11.trace_first_on_a_lasting_thread()
    # A new thread is free of the caller's no_grad, inference_mode, autocast and torch.func transforms.
    with ThreadPoolExecutor(1, "plait-capture") as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pool.submit(_export, _Traced(cell, guard, inputs, state, caller), max(batch, 2)).result()


class _Traced:
    """The cell as a function of flat lists of tensors, among them its own."""

    def __init__(
        self, cell: Callable[..., Any], guard: Guard, inputs: Form, state: Form | None, caller: Location
    ) -> None:
        self.cell, self.guard, self.inputs, self.state, self.caller = cell, guard, inputs, state, caller
        self.reassigned: list[int] = []

    def __call__(self, inputs: list[Tensor], states: list[Tensor], owned: list[Tensor]) -> list[Tensor]:
        guard = self.guard
        # Copies, because a cell may change its arguments in place.
        inputs, states = [x.clone() for x in inputs], [x.clone() for x in states]
        versions, drawn = [x._version for x in states], guard.random_state()
        arguments = (
            tree_unflatten(inputs, self.inputs.structure),
            self.state and tree_unflatten(states, self.state.structure),
        )
        names = {id(tensor): place.name for tensor, place in zip(owned, guard.tensors, strict=True)}
        self.supervisor = Supervisor([x.shape[0] for x in (*inputs, *states)], names, self.caller)
        with guard.substituted(owned):
            try:
                with preserve_node_meta(), self.supervisor:
                    returned = self.cell(*arguments)
            except PlaitError:
                raise
            except Exception as error:
                raise self._failure(error) from error
            if name := guard.change():
                raise self.side_effect(name)
            self.reassigned = [n for n, tensor in enumerate(guard.fetch()) if tensor is not owned[n]]
        if drawn != guard.random_state():
            raise UnsupportedError(
                "the cell draws random numbers from Python or NumPy, which would be the same at every step",
                at=self.caller,
                hint="Use PyTorch's, such as torch.rand_like.",
            )
        results, structure = tree_flatten(returned)
        self.form = Form(structure, tuple(map(self._row, results)))
        self._check_state()
        self.unchanged = [
            n < len(states) and x is states[n] and x._version == versions[n] for n, x in enumerate(results)
        ]
        return results

    def side_effect(self, name: str) -> UnsupportedError:
        return UnsupportedError(
            f"the cell changes {name}, and may change nothing but its state",
            at=self.caller,
            hint="Its Python code runs once, and not at every step. Return what changes as a part of the state.",
        )

    def _failure(self, error: Exception) -> PlaitError:
        lines = [
            Location(f.f_code.co_filename, n)
            for f, n in traceback.walk_tb(error.__traceback__)
            if is_users(f.f_code.co_filename)
        ]
        at = lines[-1] if lines else self.caller
        if isinstance(error, torch._dynamo.exc.UncapturedHigherOrderOpError):  # torch.cond and its kin
            return branching_error(at)
        given = f"its state: {', '.join(map(str, self.state.rows))}" if self.state else "its state: None"
        return GraphError(
            f"the cell failed: {str(error).strip() or type(error).__name__}",
            at=at,
            notes=[f"its input: {', '.join(map(str, self.inputs.rows))}", given],
            hint="" if self.state else "Pass an initial state, or let the cell make one when it is given None.",
        )

    def _row(self, result: object) -> Row:
        if not isinstance(result, Tensor):
            raise ArgumentError(
                f"a cell returns its new state as tensors, and this one returned {result!r}", at=self.caller
            )
        if batch_axes(result) != [0] or spelled(result.shape[0]) != "batch":
            shape = spelled(tuple(result.shape))
            raise ShapeError(
                f"the cell returned a state of shape {shape}, without a row for each sequence",
                at=self.caller,
                hint="Each tensor of the state has the batch as its first axis, and as no other.",
            )
        return Row(tuple(map(int, result.shape[1:])), result.dtype)

    def _check_state(self) -> None:
        if not self.form.rows:
            raise ArgumentError("the cell returned no tensor", at=self.caller)
        if self.state and self.state.rows != self.form.rows:
            raise ShapeError(
                "the cell's new state is not like the one that it was given",
                at=self.caller,
                notes=[
                    f"{word}: {', '.join(map(str, x.rows))}" for word, x in [("given", self.state), ("new", self.form)]
                ],
                hint="A cell returns only its state. The first tensor of that is the output.",
            )


def _example(shape: Sequence[int], dtype: torch.dtype, is_learned: bool = True) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", requires_grad=is_learned and dtype.is_floating_point)


def _export(traced: _Traced, batch: int) -> Step:
    class Exported(nn.Module):
        def forward(self, inputs: list[Tensor], states: list[Tensor], owned: list[Tensor]) -> list[Tensor]:
            return traced(inputs, states, owned)

    inputs, states = (
        [_example((batch, *row.shape), row.dtype) for row in (form.rows if form else ())]
        for form in (traced.inputs, traced.state)
    )
    owned = [_example(x.shape, x.dtype, isinstance(x, nn.Parameter)) for x in traced.guard.fetch()]
    rows = {0: torch.export.Dim("batch")}
    shapes = [rows] * len(inputs), [rows] * len(states), [None] * len(owned)
    try:
        program = torch.export.export(Exported(), (inputs, states, owned), dynamic_shapes=shapes, strict=False)
    except torch._dynamo.exc.UserError as error:
        if error.error_type is not torch._dynamo.exc.UserErrorType.CONSTRAINT_VIOLATION:
            raise
        raise batch_size_error(traced.supervisor.line_of_assumption()) from None
    table = torch.export.default_decompositions()
    for operator in [operator for operator in table if operator.overloadpacket.__name__ in RULES]:
        if not operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            del table[operator]
    return _step(program.run_decompositions(table), traced, len(inputs), len(states))


def _step(program: torch.export.ExportedProgram, traced: _Traced, inputs: int, states: int) -> Step:
    graph, signature = program.graph, program.graph_signature
    given, constants = [], {}
    for node, role in zip(graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if role.kind is InputKind.USER_INPUT:
            given.append(node)
        elif role.kind is not InputKind.TOKEN:  # It only keeps checks, such as those of linalg, in their order.
            constants[node] = program.constants[role.target or ""]
    owned, places = given[inputs + states :], traced.guard.tensors
    names = {node.name: place.name for node, place in zip(owned, places, strict=True)}
    harmless = OutputKind.USER_OUTPUT, OutputKind.TOKEN
    changed = [names.get(x.target or "", "a tensor") for x in signature.output_specs if x.kind not in harmless]
    # Weight normalisation assigns a tensor anew at each step, which is harmless if the old one was not read.
    if changed := changed + [places[n].name for n in traced.reassigned if owned[n].users]:
        raise traced.side_effect(changed[0])
    results = list(graph.output_node().args[0][len(signature.output_tokens) :])
    return Step(
        graph, given[:inputs], given[inputs : inputs + states], owned, constants, results, traced.form, traced.unchanged
    )
