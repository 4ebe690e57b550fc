"""`Function`: a graph, seen from its outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from plait.graph.cloning import CloneMethod, clone_graph, replace_placeholders
from plait.graph.dimensions import as_dtype
from plait.graph.evaluation import BackwardState, Evaluator
from plait.graph.inference import infer_node
from plait.graph.node import Block, Node, leaves_under
from plait.graph.operation import Combine, Operation
from plait.graph.operators import Operators
from plait.graph.variable import Constant, Parameter, Variable
from plait.ir.errors import ArgumentError, GraphError, entry_point
from plait.ir.types import FLOAT64, DType
from plait.runtime.batches import Batch
from plait.runtime.devices import DeviceDescriptor, check_device
from plait.runtime.values import Value


class Function(Operators):
    """A graph of operations. Where a variable is expected, a function with one output stands for that output."""

    _node: Node
    _is_composite: bool
    _evaluator: Evaluator | None

    @staticmethod
    def _of(node: Node, composite: bool = True) -> Function:
        function = object.__new__(Function)
        function._node, function._is_composite, function._evaluator = node, composite, None
        return function

    # Structure

    @property
    def name(self) -> str:
        """The name that the user gave, or the empty string."""
        return self._node.name

    @property
    def uid(self) -> str:
        """An identifier that is unique within a model."""
        return self._node.uid

    @property
    def op_name(self) -> str:
        """The kind of operation."""
        return "CompositeFunctionOpName" if self._is_composite else self._node.operation.op_name

    @property
    def is_composite(self) -> bool:
        """Whether this is a whole graph, and not one operation within it."""
        return self._is_composite

    @property
    def is_primitive(self) -> bool:
        """Whether this is one operation within a graph."""
        return not self._is_composite

    @property
    def is_block(self) -> bool:
        """Whether the last operation is a block."""
        return isinstance(self._node.operation, Block)

    @property
    def root_function(self) -> Function:
        """The last operation."""
        return self._node.function

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that the function computes."""
        return tuple(self._node.outputs)

    @property
    @entry_point
    def output(self) -> Variable:
        """The only output."""
        if len(self._node.outputs) != 1:
            raise GraphError(
                f"this function has {len(self._node.outputs)} outputs where one is needed",
                hint="Choose from its `outputs`.",
            )
        return self._node.outputs[0]

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The leaves of a whole graph, or the operands of one operation."""
        return tuple(leaves_under(self._node) if self._is_composite else self._node.inputs)

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that need data or a replacement."""
        return tuple(x for x in self.inputs if not (x.is_parameter or x.is_constant))

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The placeholders that are not replaced yet."""
        return tuple(x for x in self.inputs if x.is_placeholder)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The learned values."""
        return tuple(x for x in self._stored() if isinstance(x, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The values that are not learned."""
        return tuple(x for x in self._stored() if isinstance(x, Constant))

    def _stored(self) -> Iterable[Variable]:
        return leaves_under(self._node, stored_order=True) if self._is_composite else self._node.inputs

    def __getattr__(self, name: str) -> Any:
        """The properties of the only output, such as `shape`."""
        if not name.startswith("_") and hasattr(Variable, name):
            return getattr(self.output, name)
        raise AttributeError(f"a Function has no attribute {name!r}")

    # Making new graphs

    @entry_point
    def clone(self, method: CloneMethod | str, substitutions: Mapping[Any, Any] | None = None) -> Function:
        """A copy of the graph, in which each key of `substitutions` is replaced by its value."""
        return Function._of(clone_graph(self._node, CloneMethod(method), _variable_pairs(substitutions or {})))

    @entry_point
    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> Function:
        """Replace placeholders in this very graph, and return it. This is how a recurrence is closed."""
        replace_placeholders(self._node, _variable_pairs(substitutions))
        self._evaluator = None
        return self

    @entry_point
    def replace_placeholder(self, substitution: Any) -> Function:
        """Replace the only placeholder in this very graph, and return it."""
        if len(placeholders := self.placeholders) != 1:
            raise GraphError(
                f"replace_placeholder needs a function with one placeholder, and this has {len(placeholders)}"
            )
        return self.replace_placeholders({placeholders[0]: substitution})

    @entry_point
    def __call__(self, *args: Any) -> Any:
        """Apply the function to variables, sharing its parameters, or evaluate it on data."""
        if len(args) != len(arguments := self.arguments):
            raise ArgumentError(f"the function takes {len(arguments)} arguments, and got {len(args)}")
        bound = dict(zip(arguments, args, strict=True))
        is_symbolic = any(isinstance(x, Variable | Function) for x in args)
        return self.clone(CloneMethod.share, bound) if is_symbolic else self.eval(bound)

    # Evaluation

    @entry_point
    def forward(
        self,
        arguments: Any,
        outputs: Iterable[Any] | None = None,
        keep_for_backward: Iterable[Any] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackwardState | None, dict[Variable, Any]]:
        """Evaluate `outputs`. Returns a state for `backward`, and their values.

        Naming outputs in `keep_for_backward` also switches dropout and batch normalisation to training.
        """
        check_device(device)
        wanted = self.outputs if outputs is None else as_variables(outputs)
        self._evaluator = self._evaluator or Evaluator([x for x in leaves_under(self._node) if x.is_input])
        batches, state = self._evaluator.forward(arguments, wanted, as_variables(keep_for_backward or ()))
        return state, _results(wanted, batches, as_numpy)

    @entry_point
    def backward(
        self, state: BackwardState, root_gradients: Mapping[Any, Any], variables: Iterable[Any], as_numpy: bool = True
    ) -> dict[Variable, Any]:
        """The gradients for `variables`, given those for the outputs that `forward` kept."""
        if not isinstance(state, BackwardState):
            raise ArgumentError("backward needs the state from a forward call with keep_for_backward")
        wanted = as_variables(variables)
        return _results(
            wanted, state.gradients({as_variable(k): v for k, v in root_gradients.items()}, wanted), as_numpy
        )

    @entry_point
    def eval(
        self,
        arguments: Any = None,
        outputs: Iterable[Any] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> Any:
        """The value of the output, or a dict if there are several. A sequence output is a list of arrays."""
        return _only_or_all(self.forward(arguments, outputs, None, device, as_numpy)[1])

    @entry_point
    def grad(
        self,
        at: Any,
        wrt: Iterable[Any] | None = None,
        outputs: Iterable[Any] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Any = None,
    ) -> Any:
        """The gradient of the output's sum for `wrt` (default: the inputs that need one), and any `outputs`."""
        root = as_variable(self if grad_root is None else grad_root)
        variables = [x for x in self.arguments if x.needs_gradient] if wrt is None else wrt
        state, values = self.forward(at, outputs or (), [root], device, as_numpy)
        assert state is not None
        if not (gradients := self.backward(state, {root: 1.0}, variables, as_numpy)):
            raise GraphError(
                "no input needs a gradient", hint="Declare one with needs_gradient=True, or name parameters in wrt."
            )
        return (_only_or_all(gradients), _only_or_all(values)) if values else _only_or_all(gradients)


def _results(variables: Iterable[Variable], batches: Iterable[Batch], as_numpy: bool) -> dict[Variable, Any]:
    return {x: batch.unpacked() if as_numpy else Value._of(batch) for x, batch in zip(variables, batches, strict=True)}


def _only_or_all(values: dict[Variable, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values


def _variable_pairs(substitutions: Mapping[Any, Any]) -> dict[Variable, Variable]:
    return {as_variable(old): as_variable(new) for old, new in substitutions.items()}


def as_variable(operand: Any, dtype: DType | None = None) -> Variable:
    """A variable, a function's only output, or a new constant for a number or an array."""
    if isinstance(operand, Function):
        return operand.output
    return operand if isinstance(operand, Variable) else Constant(operand, dtype=dtype)


def as_variables(operands: Any) -> tuple[Variable, ...]:
    """Like `as_variable` for several, where a function stands for all its outputs."""
    listed = [operands] if isinstance(operands, Variable | Function) else operands
    return tuple(
        x for operand in listed for x in (operand.outputs if isinstance(operand, Function) else [as_variable(operand)])
    )


def apply(operation: Operation, *operands: Any, name: str = "") -> Function:
    """Add an operation to the graph, and check it as far as its operands are known."""
    symbolic = [as_variable(x)._dtype for x in operands if isinstance(x, Variable | Function)]
    concrete = [as_dtype(x.dtype) for x in operands if isinstance(x, np.ndarray)]
    known = [dtype for dtype in symbolic or concrete if dtype is not None]
    dtype = FLOAT64 if FLOAT64 in known else known[0] if known else None
    node = Node(operation, [as_variable(x, dtype) for x in operands], name)
    if not isinstance(operation, Combine):
        infer_node(node)
    return Function._of(node)
