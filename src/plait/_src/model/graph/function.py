"""`Function`: a graph, seen from its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from plait._src.base.errors import ArgumentError, GraphError, PlaitError, entry_point
from plait._src.engine.ir.types import DType
from plait._src.engine.runtime.batches import Batch
from plait._src.engine.runtime.devices import DeviceDescriptor, running_on
from plait._src.engine.runtime.foreign import foreign_array
from plait._src.engine.runtime.packing import BatchLike
from plait._src.engine.runtime.values import value_of
from plait._src.model.graph.cloning import CloneMethod, clone_graph, outside_values, replace_placeholders
from plait._src.model.graph.conveniences import Conveniences
from plait._src.model.graph.defaults import default_override_or, resolve_default
from plait._src.model.graph.describing import origin
from plait._src.model.graph.dimensions import as_real_dtype
from plait._src.model.graph.evaluation import BackwardState, Evaluator, arguments_of
from plait._src.model.graph.inference import infer_node
from plait._src.model.graph.needs import explain_too_few
from plait._src.model.graph.node import Node, placeholders_under
from plait._src.model.graph.operation import Combine, Operation
from plait._src.model.graph.parts import check_start_is_clear, explain_wiring, is_applied_alone
from plait._src.model.graph.positions import check_positions
from plait._src.model.graph.records import VariableType
from plait._src.model.graph.results import as_requests, keyed_as_asked
from plait._src.model.graph.signatures import bind, check_argument, input_for
from plait._src.model.graph.stored import new_literal
from plait._src.model.graph.tracing import trace
from plait._src.model.graph.upward import late
from plait._src.model.graph.variable import Variable, checked_name, new_uid

_STEP_HINT = "To run a step along a sequence, write Recurrence(step)(x)."


Feed: TypeAlias = Mapping[Any, BatchLike] | BatchLike
"""A batch for each input, in a dict by variable or by name. With only one input, its batch alone will do."""
ArgumentType: TypeAlias = int | tuple[int, ...] | VariableType | type | Variable | None
"""How an argument is declared: by a shape, a type such as `Tensor[3]` or `float`, or a variable; or not at all."""
Results: TypeAlias = Any
"""One variable's batch, as an array, a list of sequences or a `Value`; or for several variables, a dict of those."""


class Function(Conveniences):
    """A graph of operations. Where a variable is expected, a function with one output stands for that output.

    Every operation and every layer returns one. Call it on variables to apply it, sharing its parameters, or on data to
    evaluate it. `f >> g` applies f and then g. It has the properties of its only output, such as `shape`, and
    `f.<name>` finds the part with that name, such as a layer or its `W`.

    `Function(f, make_block=False, op_name=None, name=None)`, or `@Function`, makes one from the Python function `f`, by
    calling it once. A parameter that is annotated with a type such as `Tensor[3]` becomes an input, and any other a
    placeholder. One with a default keeps it. With `make_block`, the graph appears as one operation of the kind
    `op_name`.

    Args:
        *args: `f`, and any of the others by position.
        **kwargs: `make_block`, `op_name` and `name`, by name.

    Example:
        >>> @P.Function
        ... def affine(x: P.layers.Tensor[2]):
        ...     return 2 * x + 1
        >>> affine([[1, 2]]).tolist()
        [[3.0, 5.0]]
        >>> (affine >> P.square)([[1, 2]]).tolist()
        [[9.0, 25.0]]
    """

    _evaluator: Evaluator | None = None

    @entry_point
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._define(*args, **kwargs)

    def _define(self, f: Any, make_block: bool = False, op_name: str | None = None, name: str | None = None) -> None:
        if op_name is not None and not make_block:
            raise ArgumentError("op_name is the kind of a block, so it needs make_block=True")
        if isinstance(f, Function) and make_block:
            raise ArgumentError(
                "a block is made from a Python function, and this is a graph already",
                hint="Wrap it, as in lambda x: layer(x).",
            )
        if name and not make_block:
            self._own_name = checked_name(name)
        if isinstance(f, Function):
            self._node, self._signature = f._node, f._signature
        elif callable(f):
            self._node, self._signature = trace(f, (op_name or "Block") if make_block else None, name or "")
        else:
            raise ArgumentError(f"Function makes a graph from a Python function, not from {f!r}")
        self._is_composite = True
        self._own_uid = new_uid("CompositeFunction")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_evaluator": None}

    @staticmethod
    def with_signature(*args: VariableType, **kwargs: VariableType) -> Callable[[Callable[..., Any]], Function]:
        """A decorator like `@Function` that also gives the parameters' types: `args` by position, and `kwargs` by name.

        Example:
            >>> @P.Function.with_signature(P.layers.Tensor[2])
            ... def double(x):
            ...     return 2 * x
            >>> double([[1, 2]]).tolist()
            [[2.0, 4.0]]
        """
        return lambda f: Function(late("model.layers.typing").Signature(*args, **kwargs)(f))

    # Making new graphs

    @entry_point
    def clone(
        self, method: CloneMethod | Literal["share", "clone", "freeze"], substitutions: Mapping[Any, Any] | None = None
    ) -> Function:
        """A copy of the graph, with inputs of its own, which are in its `arguments`.

        Args:
            method: What becomes of the parameters: "share" them, "clone" them, or "freeze" copies of them as constants.
            substitutions: A dict from variables or functions of this graph to what takes their places in the copy. To
                keep an input, map it to itself. To cut a model, map a layer within it to a placeholder or a new input.

        Example:
            >>> x = P.input_variable(1)
            >>> model = P.layers.Dense(1, init=2)(x)
            >>> frozen = model.clone("freeze", {x: x})
            >>> model.W.value = [[5]]
            >>> frozen.parameters, frozen.eval({x: [[1]]}).tolist()
            ((), [[2.0]])
        """
        if method not in (*CloneMethod, *CloneMethod.__members__):
            raise ArgumentError(f"the method of cloning must be 'share', 'clone' or 'freeze', not {method!r}")
        pairs = _variable_pairs(substitutions)
        # An input that a replacement is computed from stays one input, wherever else the graph reads it.
        shared = {x: x for x in arguments_of(list(pairs.values()))}
        node, new = clone_graph(self._node, CloneMethod(method), shared | pairs)
        result = function_of(node)
        result._own_name = self._own_name
        result._signature = self._signature and self._signature.renamed(new)
        return result

    @entry_point
    def replace_placeholders(self, substitutions: Mapping[Any, Any]) -> Function:
        """Replace placeholders in this very graph, and return it. This is how a recurrence is closed.

        Args:
            substitutions: A dict from placeholders to the variables or functions that take their places.

        Example:
            >>> x, later = P.sequence.input_variable(1), P.placeholder()
            >>> total = x + P.sequence.past_value(later)
            >>> total.replace_placeholders({later: total}).eval([[[1], [2], [3]]])[0].tolist()
            [[1.0], [3.0], [6.0]]
        """
        pairs, placeholders = _variable_pairs(substitutions), set(placeholders_under(self._node))
        for old in pairs:
            if old not in placeholders:
                raise GraphError(
                    f"{old!r} is not a placeholder of this function",
                    notes=[f"it is {origin(old)}"],
                    hint="" if old.is_placeholder else "To replace any other variable, use clone with substitutions.",
                )
        return self._replace(pairs)

    def _replace(self, pairs: Mapping[Variable, Variable]) -> Function:
        replace_placeholders(self._node, pairs)
        self._evaluator = None
        self._signature = self._signature and self._signature.renamed(pairs)
        return self

    @entry_point
    def replace_placeholder(self, substitution: Variable | Function) -> Function:
        """Put `substitution` in the place of the only placeholder, in this very graph, and return the graph.

        Example:
            >>> y = 2 * P.placeholder()
            >>> y.replace_placeholder(P.input_variable(1)).eval([[3]]).tolist()
            [[6.0]]
        """
        if len(placeholders := whole_graph(self).placeholders) != 1:
            raise GraphError(
                f"replace_placeholder needs a function with one placeholder, and this has {len(placeholders)}"
            )
        return self.replace_placeholders({placeholders[0]: substitution})

    @entry_point
    def update_signature(self, *arg_types: ArgumentType, **kwarg_types: ArgumentType) -> None:
        """Turn the placeholders into inputs, in place, which settles the parameters' shapes.

        Args:
            *arg_types: For each argument in `signature`, a shape, a type such as `Tensor[3]`, a variable, or None to
                leave it as it is.
            **kwarg_types: The same, by the arguments' names.

        Example:
            >>> layer = P.layers.Dense(3)
            >>> layer.update_signature(4)
            >>> layer.W.shape, layer(np.ones((2, 4))).shape
            ((4, 3), (2, 3))
        """
        self._declare(bind(self.signature, arg_types, kwarg_types))

    @entry_point
    def declare_args(self, *arg_types: ArgumentType) -> None:
        """Turn the `placeholders` into inputs, in place. `arg_types` has a shape, type or variable for each.

        Example:
            >>> y = P.tanh(P.placeholder())
            >>> y.declare_args(5)
            >>> y.shape
            (5,)
        """
        self._declare(bind(self.placeholders, arg_types, {}))

    def _declare(self, types: Mapping[Variable, Any]) -> None:
        pairs = {x: input_for(type, x.name) for x, type in types.items() if type is not None}
        for parameter, declared in pairs.items():
            check_argument(parameter, declared)
        self._replace({x: declared for x, declared in pairs.items() if x.is_placeholder})

    # Calling

    @entry_point
    def argument_map(self, *args: Any, **kwargs: Any) -> dict[Variable, Any]:
        """A dict from the variables in `signature` to `args`, by position, and to `kwargs`, by name.

        Example:
            >>> x, y = P.input_variable(1, name="x"), P.input_variable(1, name="y")
            >>> difference = x - y
            >>> difference.eval(difference.argument_map([[5]], y=[[2]])).tolist()
            [[3.0]]
        """
        return self._bind(self.signature, args, kwargs)

    def _bind(
        self, parameters: Sequence[Variable], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> dict[Variable, Any]:
        is_step = len(args) == 1 and not kwargs and len(parameters) == len(self.outputs) + 1
        bound = bind(parameters, args, kwargs, _STEP_HINT if is_step else "")
        check_positions(self, dict(zip(parameters, args, strict=False)))
        return bound

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the function to variables, sharing its parameters, or evaluate it on data.

        A function with several outputs, or a tuple of variables, counts as that many arguments.
        A layer with weights that was found in a model is applied by itself. Data always goes to the model's inputs.
        """
        given = [x for arg in args for x in _spread(arg)]
        try:
            if not any(isinstance(x, Variable | Function) for x in (*given, *kwargs.values())):
                return self._on_data(given, kwargs)
            result = self._on_variables(given, kwargs)
        except PlaitError as error:
            explain_wiring(error, self)
            raise
        if len(args) == 1 and not kwargs and isinstance(args[0], Function):
            result._signature = args[0]._signature
        return result

    def _on_data(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        parameters = whole_graph(self).signature
        try:
            bound = self._bind(parameters, args, kwargs)
        except ArgumentError as error:
            if len(self.outputs) > 1:
                explain_too_few(error, self._node, self.outputs, len(args) + len(kwargs))
            raise
        _, values = self._evaluate(bound, None, None, None, True)
        results = tuple(values[x] for x in self.outputs)
        return results if len(results) > 1 else results[0]

    def _on_variables(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Function:
        is_alone = not self._is_composite and is_applied_alone(self, args)
        if not self._is_composite and not is_alone:
            check_start_is_clear(self._node)
        parameters = self.signature if is_alone else whole_graph(self).signature
        pairs = {x: as_variable(value, x._dtype) for x, value in self._bind(parameters, args, kwargs).items()}
        for parameter, argument in pairs.items():
            check_argument(parameter, argument)
        shared = {x: x for x in (self.arguments if is_alone else outside_values(self._node, pairs))}
        result = function_of(clone_graph(self._node, CloneMethod.share, shared | pairs)[0])
        result._own_name = self._own_name
        return result

    @entry_point
    def __rshift__(self, other: Any) -> Any:
        """`f >> g` is the function that applies f, then g. A tuple of functions gives an output for each."""
        outputs = self.outputs
        if isinstance(other, tuple):
            if len(outputs) not in (1, len(other)):
                raise ArgumentError(f"cannot pass {len(outputs)} outputs to a tuple of {len(other)} functions")
            parts = [part(outputs[n % len(outputs)]) for n, part in enumerate(other)]
            result = apply(Combine(), *as_variables(parts))
        else:
            result = other(*outputs) if len(outputs) > 1 else other(self)
        if isinstance(result, Function) and result is not self and self._signature is not None:
            result._signature = self._signature
        return result

    @entry_point
    def __lshift__(self, other: Any) -> Any:
        """`g << f` is `g(f)`."""
        return self(other)

    @entry_point
    def __getitem__(self, index: Any) -> Any:
        """A slice of the only output; or of a function with several outputs, one or some of them."""
        if len(outputs := self.outputs) > 1 and isinstance(index, int | slice):
            return outputs[index]
        if len(outputs) > 1:
            raise _NoSuchOutput(f"a function with {len(outputs)} outputs takes one index, not {index!r}")
        return super().__getitem__(index)

    # Evaluation

    @entry_point
    def forward(
        self,
        arguments: Feed,
        outputs: Iterable[Variable | Function] | None = None,
        keep_for_backward: Iterable[Variable | Function] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> tuple[BackwardState | None, dict[Variable, BatchLike]]:
        """Evaluate the function, and keep what `backward` needs if asked to.

        Args:
            arguments: A batch for each input, in a dict by variable or by name. With only one input, its batch alone
                will do. A batch is an array with the samples along its first axis, or a list with an array for each
                sequence.
            outputs: The variables or functions to evaluate, from anywhere in the graph. None is the function's outputs.
            keep_for_backward: The outputs whose gradients `backward` will be given. Naming any also switches dropout
                and batch normalisation to training.
            device: Where to run. None is the default device.
            as_numpy: If false, each result is a `Value`.

        Returns:
            A state for `backward`, which is None if nothing was kept, and a dict from each of `outputs` to its value.

        Example:
            >>> y = P.square(P.input_variable(2))
            >>> state, values = y.forward([[3, 4]])
            >>> state, values[y.output].tolist()
            (None, [[9.0, 16.0]])
        """
        return self._evaluate(arguments, outputs, keep_for_backward, device, as_numpy)

    def _evaluate(
        self, arguments: Any, outputs: Any, keep_for_backward: Any, device: DeviceDescriptor | None, as_numpy: bool
    ) -> tuple[BackwardState | None, dict[Variable, Any]]:
        requests = () if outputs is None else as_requests(outputs)
        wanted = self.outputs if outputs is None else as_variables(requests)
        self._evaluator = self._evaluator or Evaluator(self._node)
        if as_numpy and device is None and keep_for_backward is None:
            values = dict(zip(wanted, self._evaluator.values(arguments, wanted), strict=True))
            return None, keyed_as_asked(values, requests)
        with running_on(device):
            batches, state = self._evaluator.forward(arguments, wanted, as_variables(keep_for_backward or ()))
        return state, keyed_as_asked(_results(wanted, batches, as_numpy), requests)

    @entry_point
    def backward(
        self,
        state: BackwardState,
        root_gradients: Feed,
        variables: Iterable[Variable | Function],
        as_numpy: bool = True,
    ) -> dict[Variable, BatchLike]:
        """A dict of the gradients for `variables`, given those for the outputs that `forward` kept.

        Args:
            state: What `forward` returned first, when it was given `keep_for_backward`.
            root_gradients: A dict from kept outputs to their gradients, each like its value or one number for all of
                it. For a function with one output, the gradient alone will do.
            variables: Parameters, and inputs that were declared with `needs_gradient`. A parameter's gradient is the
                sum over the batch.
            as_numpy: If false, each result is a `Value`.

        Example:
            >>> x = P.input_variable(2, needs_gradient=True)
            >>> y = P.square(x)
            >>> state, _ = y.forward([[3, 4]], keep_for_backward=[y])
            >>> y.backward(state, {y: [[1, 10]]}, [x])[x].tolist()
            [[6.0, 80.0]]
        """
        if not isinstance(state, BackwardState):
            raise ArgumentError("backward needs the state from a forward call with keep_for_backward")
        if not isinstance(root_gradients, Mapping):
            root_gradients = {self.output: root_gradients}
        wanted = as_variables(variables)
        return _results(
            wanted, state.gradients({as_variable(k): v for k, v in root_gradients.items()}, wanted), as_numpy
        )

    @entry_point
    def eval(
        self,
        arguments: Feed | None = None,
        outputs: Iterable[Variable | Function] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
    ) -> Results:
        """The value of the output for some data, or a dict of values if there are several outputs.

        A value is an array with the samples along its first axis, or a list with an array for each sequence. Dropout is
        off, and batch normalisation uses its running statistics.

        Args:
            arguments: A batch for each input, in a dict by variable or by name. With only one input, its batch alone
                will do. A batch is an array with the samples along its first axis, or a list with an array for each
                sequence. A pair of such a dict and a list of flags says which sequences start here; the others continue
                those of the last call.
            outputs: The variables or functions to evaluate, from anywhere in the graph. None is the function's outputs.
            device: Where to run. None is the default device.
            as_numpy: If false, each result is a `Value`.

        Example:
            >>> x, y = P.input_variable(2), P.input_variable(2, name="y")
            >>> (x * y).eval({x: [[1, 2]], "y": [[3, 4]]}).tolist()
            [[3.0, 8.0]]
            >>> frames = P.sequence.input_variable(2)
            >>> [each.shape for each in P.tanh(frames).eval([np.ones((5, 2)), np.ones((3, 2))])]
            [(5, 2), (3, 2)]
        """
        return _only_or_all(self._evaluate(arguments, outputs, None, device, as_numpy)[1])

    @entry_point
    def grad(
        self,
        at: Feed,
        wrt: Iterable[Variable | Function] | None = None,
        outputs: Iterable[Variable | Function] | None = None,
        device: DeviceDescriptor | None = None,
        as_numpy: bool = True,
        grad_root: Variable | Function | None = None,
    ) -> Results:
        """The gradient of the sum of the output, over all its elements and the whole batch.

        It runs as training does: dropout is on, and batch normalisation uses the minibatch's statistics.

        Args:
            at: A batch for each input, in a dict by variable or by name. With only one input, its batch alone will do.
                A batch is an array with the samples along its first axis, or a list with an array for each sequence.
            wrt: The parameters and inputs whose gradients are wanted. None is the inputs that were declared with
                `needs_gradient`.
            outputs: Variables or functions whose values are also wanted.
            device: Where to run. None is the default device.
            as_numpy: If false, each result is a `Value`.
            grad_root: The output to differentiate, which a function with several must name.

        Returns:
            The gradient, or for several variables a dict of them. With `outputs`, a pair of that and their value or
                dict of values.

        Example:
            >>> x, w = P.input_variable(1, needs_gradient=True), P.parameter(1, init=10)
            >>> (w * x).grad([[2], [3]]).tolist()
            [[10.0], [10.0]]
            >>> (w * x).grad([[2], [3]], wrt=[w]).tolist()
            [5.0]
        """
        root = as_variable(self if grad_root is None else grad_root)
        variables = [x for x in whole_graph(self).arguments if x.needs_gradient] if wrt is None else wrt
        if not (variables := as_variables(variables)):
            raise GraphError(
                "no input needs a gradient", hint="Declare one with needs_gradient=True, or name parameters in wrt."
            )
        state, values = self._evaluate(at, () if outputs is None else outputs, [root], device, as_numpy)
        assert state is not None
        gradients = Function.backward(self, state, {root: 1.0}, variables, as_numpy)
        return (_only_or_all(gradients), _only_or_all(values)) if values else _only_or_all(gradients)

    def print_node_timing(self) -> None:
        """Prints nothing: operations are fused, so none has a time of its own."""

    def _repr_html_(self) -> str:
        html: str = late("model.debugging.summaries").summary_html(self)
        return html


def function_of(node: Node, composite: bool = True, name: str | None = None) -> Function:
    """The graph under a node, or else that one operation. Without a name of its own it shows the node's."""
    function = object.__new__(Function)
    function._node, function._is_composite = node, composite
    function._own_uid = new_uid("CompositeFunction") if composite else None
    if name is not None:
        function._own_name = name
    return function


def whole_graph(function: Function) -> Function:
    """The graph under a function, even if it stands for one operation."""
    return function if function._is_composite else function_of(function._node)


def _spread(argument: Any) -> Sequence[Any]:
    if isinstance(argument, Function):
        return argument.outputs
    is_symbolic = isinstance(argument, tuple) and any(isinstance(x, Variable | Function) for x in argument)
    return argument if is_symbolic else [argument]


def _results(variables: Iterable[Variable], batches: Iterable[Batch], as_numpy: bool) -> dict[Variable, Any]:
    return {x: batch.unpacked() if as_numpy else value_of(batch) for x, batch in zip(variables, batches, strict=True)}


def _only_or_all(values: dict[Variable, Any]) -> Any:
    return next(iter(values.values())) if len(values) == 1 else values


def _variable_pairs(substitutions: Mapping[Any, Any] | None) -> dict[Variable, Variable]:
    if not isinstance(substitutions, Mapping | None):
        raise ArgumentError(
            f"the substitutions must be a dict from variables to their replacements, not {substitutions!r}"
        )
    pairs = {}
    for old, new in (substitutions or {}).items():
        if old is None or new is None:
            raise _MissingVariable(
                f"cannot replace {old!r} by {new!r}", hint="find_by_name gives None if nothing has the name."
            )
        if wrong := [x for x in (old, new) if not isinstance(x, Variable | Function)]:
            raise ArgumentError(
                f"a substitution pairs variables or functions, and got {wrong[0]!r}",
                hint="To put a number or an array in a variable's place, wrap it in constant.",
            )
        pairs[as_variable(old)] = as_variable(new)
    return pairs


class _MissingVariable(ArgumentError, AttributeError):
    """CNTK's users catch this as an `AttributeError`."""


class _NoSuchOutput(ArgumentError, KeyError):
    """CNTK's users catch this as a `KeyError`."""


TensorLike: TypeAlias = Variable | Function | ArrayLike
"""An operand: a variable, a function with one output, or a number or an array, which becomes a constant."""
LayerLike: TypeAlias = Callable[..., Any]
"""A layer, or a Python function that builds on its arguments, such as `relu`."""


def as_variable(operand: Any, dtype: DType | None = None) -> Variable:
    """A variable, a function's only output, or a new constant for a number or an array."""
    if isinstance(operand, Function):
        return operand.output
    if operand is None:
        raise ArgumentError("an operand is None", hint="A function that builds part of a network must return it.")
    return operand if isinstance(operand, Variable) else new_literal(operand, dtype)


def as_variables(operands: Any) -> tuple[Variable, ...]:
    """Like `as_variable` for several, where a function stands for all its outputs."""
    listed = [operands] if isinstance(operands, Variable | Function) else operands
    return tuple(
        x for operand in listed for x in (operand.outputs if isinstance(operand, Function) else [as_variable(operand)])
    )


def _dtype_for_data(operands: Sequence[Any]) -> DType | None:
    """Numbers and arrays take the variables' floating type; without any, the default option's, or the arrays' own."""
    types = [as_variable(x)._dtype for x in operands if isinstance(x, Variable | Function)]
    if not types and (option := resolve_default(None, "dtype", default_override_or(None))) is not None:
        return as_real_dtype(option)
    types = types or [as_real_dtype(x.dtype) for x in map(foreign_array, operands) if isinstance(x, np.ndarray)]
    return max((x for x in types if x is not None and x.kind == "f"), key=lambda x: x.itemsize, default=None)


def _as_operands(operands: Sequence[Any]) -> list[Variable]:
    is_data = [not isinstance(x, Variable | Function | None) for x in operands]
    if not any(is_data):
        return list(map(as_variable, operands))
    dtype = _dtype_for_data(operands)
    may_meet_integers = dtype is None and not all(is_data)
    return [
        new_literal(x, dtype, may_meet_integers=may_meet_integers) if is_literal else as_variable(x)
        for x, is_literal in zip(operands, is_data, strict=True)
    ]


def apply(operation: Operation, *operands: Any, name: str = "") -> Function:
    """Add an operation to the graph, and check it as far as its operands are known."""
    node = Node(operation, _as_operands(operands), name)
    if not isinstance(operation, Combine):
        infer_node(node)
    return function_of(node)
