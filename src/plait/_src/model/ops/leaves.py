"""Making the leaves of a graph, and grouping its outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from plait._src.base.errors import ArgumentError, UnsupportedError, entry_point
from plait._src.engine.ir.types import FLOAT64, DType
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.batches import Dims
from plait._src.engine.runtime.devices import DeviceDescriptor
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.cloning import make_block
from plait._src.model.graph.defaults import resolve_default
from plait._src.model.graph.dialects import speaking, spoken_dialect
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE, ShapeLike, as_dims, as_dtype_in, as_real_dtype
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function, TensorLike, apply, as_variable, as_variables, function_of
from plait._src.model.graph.initializers import InitLike
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.node import Node, placeholders_under
from plait._src.model.graph.operation import Combine, NoOp, Operand, Operation
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import DEFAULT_DTYPE, Kind, Variable, as_axes, checked_name, new_variable


@entry_point
def input_variable(
    shape: ShapeLike,
    dtype: DTypeLike = DEFAULT_DTYPE,
    needs_gradient: bool = False,
    is_sparse: bool = False,
    dynamic_axes: Sequence[Axis] = (Axis.default_batch_axis(),),
    name: str = "",
) -> Variable:
    """An input that takes a batch of samples, each of one shape. For sequences, use `sequence.input_variable`.

    For ids, give it `dtype=np.int64`. `input` is an older name of this function.

    Args:
        shape: The shape of one sample, or its size; `()` for a scalar. A size may be `FreeDimension`, which each call
            settles anew, or `InferredDimension`, which the first use settles.
        dtype: The element type. Unless it is given here or in `default_options`, it is float32.
        needs_gradient: Whether `grad` and `backward` can give a gradient for this input.
        is_sparse: Whether the data is mostly zeros, as one-hot vectors are. Products then read only the other elements.
        dynamic_axes: The batch axis, perhaps followed by a sequence axis. With `[]`, the input is one tensor for the
            whole batch.
        name: The input's name, which may stand for it in a dict of data.

    Example:
        >>> x = P.input_variable(2, name="x")
        >>> (x * 10).eval({"x": [[1, 2], [3, 4], [5, 6]]}).tolist()
        [[10.0, 20.0], [30.0, 40.0], [50.0, 60.0]]
    """
    dtype = resolve_default(input_variable, "dtype", dtype)
    with speaking(spoken_dialect()):
        return Variable(shape, dtype, needs_gradient, is_sparse, dynamic_axes, name)


input = input_variable


def _known_dims(shape: Any) -> Dims | None:
    return None if shape is None or (isinstance(shape, tuple) and shape == UNKNOWN_SHAPE) else as_dims(shape)


@entry_point
def output_variable(
    shape: ShapeLike | None,
    dtype: DTypeLike | None,
    dynamic_axes: Sequence[Axis],
    needs_gradient: bool = True,
    name: str = "",
) -> Variable:
    """The description of an output, for `UserFunction.infer_outputs` to return.

    Args:
        shape: The shape of one sample or frame, or None if it is not known yet.
        dtype: The element type, or None if it is not known yet.
        dynamic_axes: Its batch and sequence axes, which are usually those of an input.
        needs_gradient: Whether gradients flow back through it.
        name: The output's name.

    Example:
        >>> x = P.sequence.input_variable(3)
        >>> y = P.output_variable((1,), x.dtype, x.dynamic_axes)
        >>> y.shape, y.is_output, y.dynamic_axes == x.dynamic_axes
        ((1,), True, True)
    """
    element_type = None if dtype is None else as_dtype_in(spoken_dialect(), dtype)
    dims, axes = _known_dims(shape), as_axes(dynamic_axes)
    return new_variable(Kind.OUTPUT, name, dims, element_type, axes, needs_gradient=bool(needs_gradient))


@entry_point
def placeholder(
    shape: ShapeLike | str | None = None, dynamic_axes: Sequence[Axis] | None = None, name: str = ""
) -> Variable:
    """A stand-in for a value that is supplied later, by `Function.replace_placeholders` or by a call.

    Args:
        shape: The shape of that value, or None to leave it open. A string here is taken as the name.
        dynamic_axes: Its batch and sequence axes, or None to leave them open.
        name: The placeholder's name, by which a call may give it.

    Example:
        >>> double = 2 * P.placeholder()
        >>> y = double(P.input_variable(2))
        >>> y.eval([[1, 2]]).tolist()
        [[2.0, 4.0]]
    """
    if isinstance(shape, str) and not name:
        name = shape
        shape = None
    return new_variable(Kind.PLACEHOLDER, name, _known_dims(shape), None, as_axes(dynamic_axes))


@entry_point
def parameter(
    shape: ShapeLike | None = None,
    init: InitLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Parameter:
    """A learned value, which a learner changes. It has no batch axis.

    Args:
        shape: Its shape or size. None takes that of `init`. A size of `InferredDimension` is settled by the first use.
        init: Its first values: one number for all, an array, or an initializer such as `glorot_uniform()`. None is
            zeros.
        dtype: float32 or float64. None is float32 unless `init` is an array of float64. `default_options`
            does not change that.
        device: It has no effect: the values go to the device that computes with them.
        name: The parameter's name, by which `model.<name>` finds it.

    Example:
        >>> weights = P.parameter((P.InferredDimension, 2), init=P.glorot_uniform())
        >>> y = P.input_variable(5) @ weights
        >>> weights.value.shape, y.parameters == (weights,)
        ((5, 2), True)
    """
    with speaking(spoken_dialect()):
        return Parameter(_shape_beside(init, shape), init, dtype, device, name)


@entry_point
def constant(
    value: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceDescriptor | None = None,
    name: str = "",
) -> Constant:
    """A value that is not learned. It has no batch axis, and can be changed through its `value` or by `assign`.

    Args:
        value: An array, or one number for all the elements. None is zeros.
        shape: Its shape or size. None takes that of `value`.
        dtype: The element type. None is float32 unless `value` is an array of float64. `default_options`
            does not change that.
        device: It has no effect: the values go to the device that computes with them.
        name: The constant's name, by which `model.<name>` finds it.

    Example:
        >>> P.constant(7, shape=(2, 2)).value.tolist()
        [[7.0, 7.0], [7.0, 7.0]]
    """
    with speaking(spoken_dialect()):
        return Constant(value, _shape_beside(value, shape), dtype, device, name)


def _shape_beside(value: Any, shape: Any) -> Any:
    """In CNTK an array keeps its own shape, whatever is stated. Keras states () for every list."""
    is_array = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return None if is_array and spoken_dialect().is_cntk else shape


def _listed(operands: Sequence[Any]) -> tuple[Variable, ...]:
    return as_variables(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)


@entry_point
def combine(*operands: TensorLike | Sequence[Any], **kw_name: str) -> Function:
    """One function with the outputs of all the operands, so that one call computes them all.

    Args:
        operands: Functions and variables, one by one or as one list.
        kw_name: Only `name`, the name of the result.

    Example:
        >>> x = P.input_variable(1)
        >>> twice, squared = 2 * x, x * x
        >>> results = P.combine(twice, squared).eval([[3]])
        >>> results[twice.output].item(), results[squared.output].item()
        (6.0, 9.0)
    """
    return apply(Combine(), *_listed(operands), **kw_name)


@entry_point
def alias(x: TensorLike, name: str = "") -> Function:
    """The value of `x` under another `name`, by which a model that is built on it can find it.

    Example:
        >>> x = P.input_variable(2)
        >>> model = P.reduce_sum(P.alias(x * 10, name="scaled"))
        >>> model.scaled.eval([[1, 2]]).tolist()
        [[10.0, 20.0]]
    """
    return apply(NoOp(), x, name=name)


@entry_point
def as_composite(root_function: Function, name: str = "") -> Function:
    """The whole graph under the one operation `root_function`, such as one that a search found.

    Example:
        >>> x = P.input_variable(2)
        >>> model = P.reduce_sum(P.relu(x - 1, name="hidden"))
        >>> hidden = P.as_composite(model.find_by_name("hidden"))
        >>> hidden.arguments == (x,), hidden.eval([[0, 3]]).tolist()
        (True, [[0.0, 2.0]])
    """
    if not isinstance(root_function, Function | Variable):
        raise ArgumentError(f"as_composite takes a Function, not {type(root_function).__name__}")
    return function_of(node_of(root_function), name=checked_name(name))


@entry_point
def as_block(
    composite: Function,
    block_arguments_map: Sequence[tuple[Variable, TensorLike]],
    block_op_name: str,
    block_instance_name: str = "",
) -> Function:
    """Wrap a graph so that it appears as one operation. `BlockFunction` does so for a Python function.

    Args:
        composite: The graph, built on placeholders.
        block_arguments_map: A list of pairs: each of its placeholders, and the value that it stands for.
        block_op_name: The kind of operation that the block shows as.
        block_instance_name: The block's own name, by which `model.<name>` finds it.

    Example:
        >>> x, inner = P.input_variable(1), P.placeholder()
        >>> y = P.as_block(inner * inner + 1, [(inner, x)], "SquarePlusOne")
        >>> y.root_function.op_name, y.eval([[3]]).item()
        ('SquarePlusOne', 10.0)
    """
    if isinstance(block_arguments_map, Mapping):
        raise ArgumentError("as_block takes a list of pairs, not a dict", hint="Pass list(mapping.items()).")
    arguments = [(placeholder, as_variable(value)) for placeholder, value in block_arguments_map]
    # A value may be its own placeholder, or be computed from it. Bound as it is, that would stand for itself.
    outside = set(placeholders_under(Node(Combine(), [value for _, value in arguments])))
    in_use = any(placeholder in outside for placeholder, _ in arguments)
    block = make_block(node_of(composite), arguments, block_op_name, block_instance_name, body_is_in_use=in_use)
    return function_of(block)


@dataclass(frozen=True)
class CustomProxyOp(Operation):
    """Stands for an operation that another runtime implements."""

    custom_op: str
    output_shape: Dims
    output_dtype: DType

    def shape(self, *operands: Operand) -> Dims:
        return self.output_shape

    def dtype(self, *operands: Variable) -> DType:
        return self.output_dtype

    def lower(self, context: Lowering, *operands: Value) -> Value:
        raise UnsupportedError(
            f"custom_proxy_op {self.custom_op!r} only marks a place for another runtime, and cannot be evaluated",
            hint="To compute it here, write a UserFunction.",
        )

    def attributes(self) -> dict[str, Any]:
        code = 2 if self.output_dtype == FLOAT64 else 1
        return {"customOp": self.custom_op, "outputShape": self.output_shape, "newDataType": code}


@entry_point
def custom_proxy_op(
    custom_op: str,
    output_shape: ShapeLike,
    output_data_type: DTypeLike,
    *operands: TensorLike | Sequence[TensorLike],
    **kw_name: str,
) -> Function:
    """A stand-in for an operation that another runtime implements. It can be saved, and not evaluated.

    Args:
        custom_op: The name that the other runtime knows the operation by.
        output_shape: The shape of one sample of its result.
        output_data_type: The element type of its result: float32 or float64.
        operands: What it reads, one by one or as one list.
        kw_name: Only `name`, the name of the result.
    """
    operation = CustomProxyOp(custom_op, as_dims(output_shape), as_real_dtype(output_data_type))
    return apply(operation, *_listed(operands), **kw_name)


def associative_multi_arg(f: Callable[..., Function]) -> Callable[..., Function]:
    """A decorator that extends an associative operation `f(left, right, name)` to any number of operands.

    They are combined in a balanced tree, in their order. The last operation gets the name, which may be given by
    keyword or as a string after the operands.

    Example:
        >>> @P.associative_multi_arg
        ... def hypotenuse(left, right, name=""):
        ...     return P.sqrt(P.square(left) + P.square(right), name)
        >>> round(hypotenuse(2, 3, 6).eval().item(), 3)
        7.0
    """

    def combined(operands: Sequence[Any], name: str) -> Any:
        if len(operands) == 1:
            return operands[0]
        half = len(operands) // 2
        return f(combined(operands[:half], ""), combined(operands[half:], ""), name=name)

    signature = inspect.signature(f)

    @entry_point
    @functools.wraps(f)
    def operation(*operands: Any, name: str = "", **named: Any) -> Any:
        if not name and len(operands) > 2 and isinstance(operands[-1], str):
            operands, name = operands[:-1], operands[-1]
        return combined(signature.bind(*operands, **named).args if named or len(operands) < 2 else operands, name)

    vars(operation)["__signature__"] = _with_other_operands(signature)
    return operation


def _with_other_operands(signature: inspect.Signature) -> inspect.Signature:
    """What `help` shows: `(left, right, *others, name)`."""
    pair = list(signature.parameters.values())[:2]
    if len(pair) < 2 or any(x.kind is x.VAR_POSITIONAL or x.name in ("others", "name") for x in pair):
        return signature
    others = inspect.Parameter("others", inspect.Parameter.VAR_POSITIONAL, annotation=pair[1].annotation)
    name = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default="", annotation="str")
    return signature.replace(parameters=[*pair, others, name])


__all__ = [
    "alias",
    "as_block",
    "as_composite",
    "associative_multi_arg",
    "combine",
    "constant",
    "custom_proxy_op",
    "input",
    "input_variable",
    "output_variable",
    "parameter",
    "placeholder",
]
