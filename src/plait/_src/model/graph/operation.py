"""The protocol that operations implement."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from plait._src.base.errors import AxisError, GraphError
from plait._src.base.location import user_location
from plait._src.engine.ir.types import DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.axis import Axes
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.promotion import Keeps, is_discrete, promoted
from plait._src.model.graph.upward import late
from plait._src.model.graph.variable import Variable
from plait._src.model.graph.variable import source_of as source_of

if TYPE_CHECKING:
    from plait._src.model.graph.function import Function
    from plait._src.model.graph.lowering import Lowering
    from plait._src.model.graph.node import Node


class Operand:
    """An operation's view of one input while its shape rule runs."""

    def __init__(self, variable: Variable, may_settle: bool) -> None:
        self.variable, self.shape, self._may_settle = variable, variable.shape, may_settle

    @property
    def is_unsettled(self) -> bool:
        """Whether this is a leaf that waits for its first use to complete its shape."""
        return INFERRED in self.shape and not source_of(self.variable).is_output

    def settle(self, shape: Dims) -> None:
        """Complete an unsettled leaf's shape. While the other operands are only guesses, the leaf stays as it is."""
        if self.is_unsettled:
            self.shape = shape
            variable: Variable | None = self.variable
            while variable is not None and self._may_settle:
                variable._settle(shape)
                variable._settled_at = user_location()
                variable = variable._alias


class UnpairedFrames(AxisError):
    """From a rule, for operands on two sequence axes. `inference` words it again, with what made each axis."""


class Operation:
    """An operation's shape rule, errors and lowering. Subclasses are frozen dataclasses of its attributes.

    A rule raises `ShapeError` or `AxisError` with the facts that only it knows. The line, and a note on where each
    operand came from, are added for it.
    """

    output_count: ClassVar[int] = 1
    keeps: ClassVar[Keeps] = Keeps.NOTHING
    """By default integers and bools are converted, and `lower` sees only floating point."""
    assigns: ClassVar[tuple[int, ...]] = ()
    """The positions of the parameters or constants that it overwrites."""
    delays: ClassVar[bool] = False
    """Whether it reads its first operand only at other steps, and so may close a cycle."""
    stored_reversed: ClassVar[bool] = False
    """Whether files, and the order of a model's parameters, have its operands last to first."""
    assigns_last: ClassVar[bool] = False
    """Whether, when a gradient is taken in a separate call, it overwrites them only in that call."""
    observes_gradients: ClassVar[bool] = False
    """Whether its gradient is code that may have effects, and so must run wherever an operand needs a gradient."""
    settable: ClassVar[Mapping[str, str]] = {}
    """The attributes that `Function.set_attribute` may change, each with the field that holds it."""
    advice_for_cells: ClassVar[str] = "Apply it before or after the recurrence, or carry a running value as a state."
    """For an operation that spans a sequence, and was applied to a state."""

    @property
    def op_name(self) -> str:
        """The name in `Function.op_name` and in identifiers."""
        return type(self).__name__

    @property
    def uid_prefix(self) -> str:
        return self.op_name

    @property
    def title(self) -> str:
        """The name that users write, for messages."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", self.op_name).lower()

    def shape(self, *operands: Operand) -> Dims:
        return operands[0].shape

    def shapes(self, *operands: Operand) -> Sequence[Dims]:
        return [self.shape(*operands)]

    def refuse_mistakes(self, *operands: Variable) -> None:
        """Raise for what would run, but is never meant. It is called once the shapes are known, and not for CNTK."""

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        """The likely shape when some operands' are unknown. A guess is what gets a cycle's inference started."""
        return None

    def seed_shape(self, *shapes: Dims | None) -> Dims | None:
        """The shape to assume in a cycle where nothing gives a guess."""
        return None

    def axes(self, *operands: Axes) -> Axes:
        """The dynamic axes of every output. By default the operands broadcast along each other's."""
        sequences = list(dict.fromkeys(axes[1] for axes in operands if len(axes) > 1))
        if len(sequences) > 1:
            raise UnpairedFrames(f"{self.title} cannot pair frames of two axes")
        return max(operands, key=len, default=())

    def dynamic_axes(self, *operands: Variable) -> Axes:
        """Like `axes`, for an operation that needs the variables themselves."""
        return self.axes(*(x._axes or () for x in operands))

    def dtype(self, *operands: Variable) -> DType | None:
        """The element type of every output."""
        return promoted(self, operands, self.keeps)

    def dtypes(self, *operands: Variable) -> Sequence[DType | None]:
        return [self.dtype(*operands)] * self.output_count

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        """What each operand is converted to before `lower` sees it, given the type of the first output."""
        return [result if is_discrete(x) or source_of(x).is_constant else None for x in operands]

    def is_sparse(self, *operands: Variable) -> bool:
        return False

    def needs_gradient(self, *operands: Variable) -> bool:
        return any(x.needs_gradient for x in operands)

    def lower(self, context: Lowering, *operands: Value) -> Value | Sequence[Value]:
        raise GraphError(f"{self.title} cannot be evaluated")

    def declared_outputs(self, node: Node, is_guess: bool) -> Sequence[Variable] | None:
        """In place of all the rules above: a variable that describes each output."""
        return None

    def marks(self, operand_count: int) -> Sequence[int]:
        """The positions of the operands that it differentiates with respect to."""
        return ()

    def for_clone(self) -> Operation:
        return self

    def view(self, node: Node) -> Function:
        """What users see of a node with this operation."""
        function: Function = late("model.graph.function").function_of(node, composite=False)
        return function

    def attributes(self) -> dict[str, Any]:
        """The settings that `Function.attributes` shows."""
        return dict(vars(self))

    def attributes_given(self, *operands: Variable) -> dict[str, Any]:
        """Like `attributes`, for settings that are shown in terms of the operands' shapes."""
        return self.attributes()


class Combine(Operation):
    """Gathers variables as the outputs of one function. It computes nothing."""


@dataclass(frozen=True)
class NoOp(Operation):
    """Its operand, under another name."""

    keeps = Keeps.ELEMENTS

    @property
    def title(self) -> str:
        return "alias"

    def is_sparse(self, *operands: Variable) -> bool:
        return operands[0].is_sparse

    def lower(self, context: Lowering, *operands: Value) -> Value:
        return operands[0]
