"""The one operation that calls any function of the tensor library, by its name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plait._src import tensor
from plait._src.base.errors import ArgumentError, InvalidProgram, PlaitError, ShapeError, UnsupportedError
from plait._src.base.memos import cached_property
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.sizes import Extent, Symbol, atoms_in
from plait._src.engine.ir.types import BATCH, FLOAT32, INT32, DType, Type
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import FREE, INFERRED
from plait._src.model.graph.facts import known_dtype, known_shape, shape_is_guess
from plait._src.model.graph.function import Function, as_variable, function_of
from plait._src.model.graph.inference import infer_node
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node
from plait._src.model.graph.operation import Operand
from plait._src.model.graph.operators import Operators
from plait._src.model.graph.promotion import is_literal, is_real
from plait._src.model.graph.stored import literal_of_own_kind
from plait._src.model.graph.variable import Variable
from plait._src.model.ops.broadcasting import Elementwise
from plait._src.model.ops.library_arguments import filled, read_arguments, slots_in, write_arguments
from plait._src.tensor.traits import is_elementwise, result_count

_REMEMBERED = 4096

_Types = tuple[tuple[DType, Dims], ...]


@dataclass(frozen=True)
class LibraryCall(Elementwise):
    """`arguments` is the text that `library_arguments` describes. Types come from a trial of the function."""

    function: str
    arguments: str

    def __post_init__(self) -> None:
        _bound(self.function, self.arguments)

    @property
    def op_name(self) -> str:
        return self.function

    @property
    def title(self) -> str:
        return self.function

    @cached_property
    def output_count(self) -> int:  # type: ignore[override]
        return result_count(tensor.BY_NAME[self.function])

    @cached_property
    def is_elementwise(self) -> bool:
        return is_elementwise(tensor.BY_NAME[self.function])

    def attributes(self) -> dict[str, Any]:
        return {"function": self.function, "arguments": self.arguments}

    def guess_shape(self, *shapes: Dims | None) -> Dims | None:
        return super().guess_shape(*shapes) if self.is_elementwise else None

    def shapes(self, *operands: Operand) -> Sequence[Dims]:
        if self.is_elementwise:
            return [self.shape(*operands)] * self.output_count
        variables = [x.variable for x in operands]
        return [shape for _, shape in self._tried(variables, [x.shape for x in operands])]

    def dtypes(self, *operands: Variable) -> Sequence[DType | None]:
        unknown = [None] * self.output_count
        if all(known_dtype(x) is None for x in operands):
            return unknown
        if not self.is_elementwise and any(known_shape(x) is None for x in operands):
            return unknown
        try:
            shapes = [() if self.is_elementwise else x.shape for x in operands]
            return [dtype for dtype, _ in self._tried(operands, shapes)]
        except PlaitError:
            if any(shape_is_guess(x) or known_dtype(x) is None for x in operands):
                return unknown
            raise

    def operand_dtypes(self, result: DType | None, *operands: Variable) -> Sequence[DType | None]:
        """A real number or array takes the precision of the variables beside it. All else is left to the function."""
        if not any(map(is_literal, operands)):
            return [None] * len(operands)
        reals = [known_dtype(x) or FLOAT32 for x in operands if is_real(x) and not is_literal(x)]
        widest = max(reals, key=lambda dtype: dtype.itemsize, default=None)
        return [widest if is_literal(x) and is_real(x) else None for x in operands]

    def _tried(self, operands: Sequence[Variable], shapes: Sequence[Dims]) -> _Types:
        # An unknown type stands in as the narrowest number, which any other operand outranks.
        converted = self.operand_dtypes(None, *operands)
        dtypes = [new or known_dtype(x) or INT32 for x, new in zip(operands, converted, strict=True)]
        return _trial(self.function, self.arguments, tuple(zip(dtypes, shapes, strict=True)))

    def lower(self, context: Lowering, *operands: Value) -> Sequence[Value]:
        return _results(self.function, self.arguments, operands)


@functools.lru_cache(_REMEMBERED)
def _bound(name: str, arguments: str) -> inspect.BoundArguments:
    return read_arguments(_function(name), arguments)


def _function(name: str) -> Any:
    if name not in tensor.BY_NAME:
        raise UnsupportedError(f"there is no operation called {name!r:.60}", hint="A later Plait may have it.")
    return tensor.BY_NAME[name]


def _results(name: str, arguments: str, operands: Sequence[Value]) -> Sequence[Value]:
    bound = _bound(name, arguments)
    slots = slots_in(tuple(bound.arguments.values()))
    if not operands or sorted(slots) != list(range(len(operands))):
        raise ArgumentError(f"the arguments of {name} have {len(slots)} operands, and it is given {len(operands)}")
    options = {key: filled(argument, operands) for key, argument in bound.kwargs.items()}
    try:
        results = tensor.BY_NAME[name](*filled(bound.args, operands), **options)
    except PlaitError:
        raise
    except (ArithmeticError, IndexError, InvalidProgram, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} cannot take these arguments: {error}") from None
    return [results] if isinstance(results, Value) else results


@functools.lru_cache(_REMEMBERED)
def _trial(name: str, arguments: str, types: _Types) -> _Types:
    """The types of the results. Each size that is not known yet stands in as a symbol."""
    build, inferred = Builder(), set()

    def extent(operand: int, axis: int, size: int) -> Extent:
        symbol = Symbol(f"free{operand}.{axis}")
        if size == INFERRED:
            inferred.add(symbol)
        return size if size >= 0 else symbol.size

    def declared(size: Extent) -> int:
        if isinstance(size, int):
            return size
        return FREE if inferred.isdisjoint(atoms_in(size)) else INFERRED

    stand_ins = [
        build.input(Type(dtype, BATCH, tuple(extent(n, axis, size) for axis, size in enumerate(shape))))
        for n, (dtype, shape) in enumerate(types)
    ]
    results = _results(name, arguments, stand_ins)
    if any(isinstance(size, int) and size < 0 for x in results for size in x.shape):
        raise ShapeError(f"{name} cannot give an axis a negative size")
    return tuple((x.dtype, tuple(map(declared, x.shape))) for x in results)


_operation = functools.lru_cache(_REMEMBERED)(LibraryCall)


def operation_of(function: str, /, *arguments: Any, **options: Any) -> LibraryCall:
    """The operation alone. None stands for each argument that can only be an operand."""
    return _operation(function, write_arguments(_function(function), arguments, options)[0])


def call(function: str, /, *arguments: Any, name: str = "", **options: Any) -> Function:
    """A function of the library on variables, as in `call("take", x, ids, axis=1)`.

    Arrays of integers or bools stay that. Real ones take the precision of the variables beside them, or float32.
    """
    text, given = write_arguments(_function(function), arguments, options)
    if not given and arguments:  # Numbers alone have no program to belong to.
        return call(function, _as_operand(arguments[0], []), *arguments[1:], name=name, **options)
    node = Node(_operation(function, text), [_as_operand(x, given) for x in given], name)
    infer_node(node)
    return function_of(node)


def _as_operand(operand: Any, everything: Sequence[Any]) -> Variable:
    if isinstance(operand, Operators) or operand is None:
        return as_variable(operand)
    dtypes = [known_dtype(as_variable(x)) for x in everything if isinstance(x, Operators)]
    # Beside a placeholder it keeps all its digits, until it is known how many are needed.
    needs_digits = any(dtype is None or (dtype.kind == "f" and dtype != FLOAT32) for dtype in dtypes)
    return literal_of_own_kind(operand, needs_digits)
