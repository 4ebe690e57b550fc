"""What a function tells about itself."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from plait._src.base.errors import ArgumentError, GraphError, entry_point
from plait._src.base.messages import similar_names
from plait._src.model.graph import search
from plait._src.model.graph.defaults import get_global_option
from plait._src.model.graph.node import Block, Node, draws_made, leaves_under, placeholders_under
from plait._src.model.graph.operators import Operators
from plait._src.model.graph.records import VariableType
from plait._src.model.graph.signatures import Signature
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.tracing import being_traced
from plait._src.model.graph.variable import Variable

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function

_METHODS_THAT_YIELD = ("T", "reshape")
"""These attributes of a variable give way to a part with the same name."""


class Structure(Operators):
    """A view of a node: either as the whole graph under it (a composite), or as that one operation."""

    _node: Node
    _is_composite = False
    _own_name: str | None = None
    _own_uid: str | None = None
    _signature: Signature | None = None

    @property
    def name(self) -> str:
        """The name that the user gave, or the empty string. A function without one can be assigned one."""
        return self._node.name if self._own_name is None else self._own_name

    @name.setter
    @entry_point
    def name(self, name: str) -> None:
        if self.name and not get_global_option("allow_renaming_functions", False):
            raise GraphError(f"this function is named {self.name!r} already", hint="alias gives it a second name.")
        if self._own_name is None:
            self._node.rename(name)
        else:
            self._own_name = name

    @property
    def uid(self) -> str:
        """An identifier that is unique within a model."""
        return self._own_uid or self._node.uid

    @property
    def op_name(self) -> str:
        """The kind of operation, such as "Plus" or "Dense". Of a whole graph, ask its `root_function`.

        Example:
            >>> P.tanh(P.input_variable(2)).root_function.op_name
            'Tanh'
        """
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
        """Whether this is one operation, and that is a block. Of a whole graph, ask its `root_function`."""
        return not self._is_composite and isinstance(self._node.operation, Block)

    @property
    def root_function(self) -> Function:
        """The last operation by itself, whose `inputs` are its operands."""
        return self._node.function

    @property
    @entry_point
    def block_root(self) -> Function:
        """The last operation inside a block."""
        return self._block().body.function

    @property
    @entry_point
    def block_arguments_mapping(self) -> tuple[tuple[Variable, Variable], ...]:
        """Each placeholder inside a block, with the value outside that it stands for."""
        self._block()
        return tuple(self._node.bindings)

    def _block(self) -> Block:
        if not isinstance(operation := self._node.operation, Block):
            raise GraphError(f"{operation.title} is not a block")
        return operation

    # Variables

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The variables that the function computes.

        Example:
            >>> lstm = P.layers.Recurrence(P.layers.LSTM(3, cell_shape=5), return_full_state=True)
            >>> h, c = lstm(P.sequence.input_variable(2)).outputs
            >>> h.shape, c.shape
            ((3,), (5,))
        """
        return tuple(self._node.outputs)

    @property
    @entry_point
    def output(self) -> Variable:
        """The only output, as a variable. For a function with several it is a `GraphError`."""
        if len(self._node.outputs) != 1:
            raise GraphError(
                f"this function has {len(self._node.outputs)} outputs where one is needed",
                notes=[f"it is {self._node.operation.title} at {self._node.location}"],
                hint="Choose from its `outputs`, as in f.outputs[0].",
            )
        return self._node.outputs[0]

    @property
    def type(self) -> VariableType:
        """The type of the only output, in the form that `input_variable(**type)` and `update_signature` take."""
        return self.output._type

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The leaves of a whole graph, with its parameters and constants, or the operands of one operation."""
        return tuple(leaves_under(self._node) if self._is_composite else self._node.inputs)

    @property
    def arguments(self) -> tuple[Variable, ...]:
        """The inputs that need data and the placeholders that need a replacement, in the order of their use.

        A loaded or cloned model has inputs of its own, which are found here.

        Example:
            >>> x, y = P.input_variable(2, name="x"), P.input_variable(2, name="y")
            >>> [each.name for each in (2 * y + x).arguments]
            ['y', 'x']
        """
        inputs = self.inputs if get_global_option("python_operand_order", True) else self._in_stored_order()
        return tuple(dict.fromkeys(x for x in inputs if not (x.is_parameter or x.is_constant)))

    @property
    def signature(self) -> tuple[Variable, ...]:
        """The arguments that a call takes, in order. Values that a definition took from outside are not among them."""
        arguments = self.arguments
        if self._signature is not None and self._signature.describes(arguments):
            return self._signature.parameters
        return tuple(x for x in arguments if x not in being_traced.get())

    @property
    def placeholders(self) -> tuple[Variable, ...]:
        """The placeholders that are not replaced yet."""
        found = placeholders_under(self._node) if self._is_composite else self._node.inputs
        return tuple(dict.fromkeys(x for x in found if x.is_placeholder))

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """The learned values, each once, as a learner takes them.

        Example:
            >>> model = P.layers.Dense(3)(P.input_variable(4))
            >>> [(each.name, each.shape) for each in model.parameters]
            [('W', (4, 3)), ('b', (3,))]
        """
        return tuple(x for x in self._in_stored_order() if isinstance(x, Parameter))

    @property
    def constants(self) -> tuple[Constant, ...]:
        """The stored values that are not learned, such as the running statistics of batch normalisation."""
        return tuple(x for x in self._in_stored_order() if isinstance(x, Constant))

    def _in_stored_order(self) -> Iterable[Variable]:
        return leaves_under(self._node, stored_order=True) if self._is_composite else dict.fromkeys(self._node.inputs)

    # Attributes

    @property
    def attributes(self) -> dict[str, Any]:
        """The settings of one operation, under CNTK's names. A whole graph has none: ask its `root_function`.

        Example:
            >>> P.dropout(P.input_variable(2), 0.25).root_function.attributes["dropoutRate"]
            0.25
        """
        return {} if self._is_composite else self._node.operation.attributes_given(*self._node.inputs)

    @entry_point
    def set_attribute(self, name: str, value: float) -> None:
        """Change a setting of the last operation, in place. For a layer such as `Dropout`, call it on the `block_root`.

        Args:
            name: "dropoutRate", or the "rngSeed" of a random operation, whose series of draws then starts afresh.
            value: The new rate or seed.

        Example:
            >>> y = P.dropout(P.input_variable(2), 0.25)
            >>> y.set_attribute("dropoutRate", 0.5)
            >>> y.root_function.attributes["dropoutRate"]
            0.5
        """
        operation: Any = self._node.operation
        if (field := operation.settable.get(name)) is None:
            raise GraphError(f"{operation.title} has no attribute {name!r} that can be changed")
        self._node.change_settings(**{field: value})
        if name == "rngSeed":
            draws_made(self._node).write(0)

    @property
    def custom_attributes(self) -> dict[str, Any]:
        """A dict for the user's own notes on the last operation. It is cloned and saved with the function."""
        return self._node.custom_attributes

    @custom_attributes.setter
    @entry_point
    def custom_attributes(self, values: dict[str, Any] | None) -> None:
        if not isinstance(values, dict | None):
            raise ArgumentError(f"custom_attributes must be a dict, not {values!r}")
        self._node.custom_attributes = dict(values or {})

    # Searching

    def find_all_with_name(self, name: str, depth: int = 0) -> list[Function | Variable]:
        """Every operation and leaf with this `name`, outputs first.

        `depth` is how many levels of blocks, such as layers, to look into; -1 means all.

        Example:
            >>> model = P.layers.Dense(1)(P.layers.Dense(3)(P.input_variable(2)))
            >>> [W.shape for W in model.find_all_with_name("W")]
            [(3, 1), (2, 3)]
        """
        return search.find_all_with_name(self.root_function, name, depth)

    def find_by_name(self, name: str, depth: int = 0) -> Function | Variable | None:
        """The one operation or leaf with this `name`, or None. `model.<name>` is a shorter way.

        `depth` is how many levels of blocks, such as layers, to look into; -1 means all.

        Raises:
            GraphError: If several parts have the name.

        Example:
            >>> model = P.exp(P.layers.Dense(3, name="hidden")(P.input_variable(2)))
            >>> model.find_by_name("hidden").W.shape
            (2, 3)
        """
        return search.find_by_name(self.root_function, name, depth)

    @entry_point
    def __getattr__(self, name: str) -> Any:
        """A property of the only output, such as `shape`, or the part with this name, such as a layer's `W`."""
        if name.startswith("_") or hasattr(type(self), name):
            raise AttributeError(f"this function has no attribute {name!r}")
        scope: Any = self.block_root if self.is_block else self
        may_be_part = name in _METHODS_THAT_YIELD or not hasattr(Variable, name)
        if may_be_part and (part := search.find_by_name(scope, name, depth=1)) is not None:
            return part
        if len(outputs := self._node.outputs) == 1 and hasattr(outputs[0], name):
            return getattr(outputs[0], name)
        if hasattr(Variable, name):
            raise AttributeError(f"this function has {len(outputs)} outputs, so ask one of its `outputs` for {name!r}")
        names = list(dict.fromkeys(x.name for x in search.depth_first_search(scope, lambda x: x.name, depth=1)))
        listed = ", ".join(map(repr, similar_names(name, [*dir(self), *names], most=3) or names[:12]))
        hint = f"; it has {listed}" if listed else ""
        raise AttributeError(f"this function has no attribute {name!r}, and no part with that name{hint}")

    # Printing

    def __repr__(self) -> str:
        kind = self._node.operation.op_name
        arguments, outputs = (", ".join(map(repr, variables)) for variables in (self.arguments, self.outputs))
        return f"{f'Composite({kind})' if self._is_composite else kind}: {arguments} -> {outputs}"

    def __str__(self) -> str:
        is_one_operation = all(x is y for x, y in zip(self.inputs, self._node.inputs, strict=False))
        kind = self._node.operation.op_name if is_one_operation else "Composite"
        arguments = ", ".join(f"{x.name}: {x._type}" if x.name else str(x._type) for x in map(_bound, self.signature))
        results = ", ".join(str(x._certain_type) for x in self.outputs)
        name = f"{self.name}: " if self.name else ""
        return f"{name}{kind}({arguments}) -> {results if len(self.outputs) == 1 else f'Tuple[{results}]'}"


def _bound(variable: Variable) -> Variable:
    """For a block's placeholder, the value that it stands for."""
    while variable.is_placeholder and variable._alias is not None:
        variable = variable._alias
    return variable
