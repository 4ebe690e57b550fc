"""`UserFunction`: an operation whose value and gradient are Python code."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, Self

from plait._src.base.errors import GraphError, UnsupportedError, entry_point
from plait._src.base.location import NOWHERE, Location, is_internal
from plait._src.model.graph.function import Function, TensorLike, as_variable, function_of
from plait._src.model.graph.inference import infer_node
from plait._src.model.graph.node import Node
from plait._src.model.graph.user_operation import UserDefined, running
from plait._src.model.graph.variable import Variable


class UserFunction(Function):
    """The base class of operations written in Python. Subclasses define `infer_outputs`, `forward` and `backward`.

    It is for what arithmetic cannot say, such as a call into another library. The methods see a whole minibatch, and
    within a recurrence one step of it. `backward` is the only derivative, so second derivatives and forward mode are
    refused. Test it with `check_gradients`.

    Args:
        inputs: The operands. Numbers and arrays become constants.
        as_numpy: If true, the methods see NumPy arrays, a sequence input as a list of them, and sparse data as CSR
            matrices. Otherwise they see a `Value` for each.
        attributes: Settings to show in the operation's `attributes`.
        name: The operation's name, by which `model.<name>` finds it.

    Example:
        >>> class Cube(P.ops.functions.UserFunction):
        ...     def infer_outputs(self):
        ...         return [P.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]
        ...     def forward(self, x, device=None, outputs_to_retain=None):
        ...         return x, x**3  # A state for backward, and the result.
        ...     def backward(self, x, root_gradients):
        ...         return 3 * x**2 * root_gradients
        >>> y = P.user_function(Cube([P.input_variable(1, needs_gradient=True)]))
        >>> y.eval([[2]]).tolist(), y.grad([[2]]).tolist()
        ([[8.0]], [[12.0]])
    """

    _own_node: Node | None = None
    _has_outputs = False
    _made_from: tuple[tuple[Any, ...], dict[str, Any]]

    @entry_point
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        function = super().__new__(cls)
        function._made_from = args, kwargs
        return function

    @entry_point
    def __init__(
        self,
        inputs: Sequence[TensorLike],
        as_numpy: bool = True,
        attributes: Mapping[str, Any] | None = None,
        name: str = "",
    ) -> None:
        self.as_numpy = as_numpy
        self._attributes = dict(attributes or {})
        self._own_node = Node(UserDefined(self), [as_variable(x) for x in inputs], name)
        self._first_inputs = tuple(self._own_node.inputs)
        self._own_node.location = _where_made(self)

    def __getstate__(self) -> dict[str, Any]:
        # The node comes first, since it hands over the graph without recursion, and `_made_from` leads there too.
        return {"_own_node": self._own_node, **super().__getstate__()}

    # For subclasses to define

    def infer_outputs(self) -> Sequence[Variable]:
        """A list with an `output_variable` for each output, worked out from `self.inputs`. A subclass must define it.

        An output may have a `FreeDimension` or a new sequence axis, whose size `forward` then sets.
        """
        raise NotImplementedError("a UserFunction must define infer_outputs")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. A subclass defines it with named parameters in place of `args` and `kwargs`.

        With one output, `forward(arguments, device, outputs_to_retain)` returns a pair: any state for `backward`, and
        the result. With several, `forward(arguments, outputs, device, outputs_to_retain)` fills the dict `outputs` with
        the value of each, and returns only the state.

        `arguments` is the input's batch, or a tuple of them if there are several inputs. `device` is the CPU.
        `outputs_to_retain` is the set of the outputs in training, and is otherwise empty.
        """
        raise NotImplementedError("a UserFunction must define forward")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the inputs' gradients. A subclass defines it with named parameters in place of `args` and `kwargs`.

        With one input, `backward(state, root_gradients)` returns its gradient. With several,
        `backward(state, root_gradients, variables)` fills the dict `variables` with the gradient of each input that it
        holds, where None means zero.

        `state` is what `forward` returned. `root_gradients` is the output's gradient, summed over its uses, or a dict
        of them if several outputs have one.
        """
        raise NotImplementedError("a UserFunction must define backward before a gradient can pass through it")

    def clone(self, cloned_inputs: Sequence[Variable]) -> Function:  # type: ignore[override]
        """The same function on `cloned_inputs`, which has a variable for each of `inputs`. Applying a layer calls it.

        By default the constructor is called again, with the new inputs in place of the old. Define it if the
        constructor makes an input itself, such as a parameter.
        """
        pairs, found = dict(zip(self._first_inputs, cloned_inputs, strict=True)), set()

        def replaced(argument: Any) -> Any:
            if type(argument) in (list, tuple):
                parts = [replaced(part) for part in argument]
                return argument if all(map(operator.is_, parts, argument)) else type(argument)(parts)
            key = argument.outputs[0] if isinstance(argument, Function) else argument
            if not (isinstance(key, Variable) and key in pairs):
                return argument
            found.add(key)
            return pairs[key]

        args, kwargs = self._made_from
        args, kwargs = replaced(args), {key: replaced(value) for key, value in kwargs.items()}
        if len(found) < len(pairs):  # The constructor made some of the inputs, so they go first, before the settings.
            args = (*cloned_inputs, *args[len(cloned_inputs) :])
            positional = list(inspect.signature(type(self).__init__).parameters)[1 : 1 + len(args)]
            kwargs = {key: value for key, value in ({"name": self.name} | kwargs).items() if key not in positional}
        return type(self)(*args, **kwargs)

    def serialize(self) -> dict[str, Any]:
        """A dict of numbers, strings, arrays, lists and dicts, to save with the model. By default it is empty."""
        return {}

    @staticmethod
    @entry_point
    def deserialize(inputs: Sequence[Variable], name: str, state: dict[str, Any]) -> UserFunction:
        """Rebuild the function when a model is loaded. A subclass defines it, and must be imported before the loading.

        Args:
            inputs: The operands, in the loaded graph.
            name: The name that the function had.
            state: What `serialize` returned.
        """
        raise UnsupportedError(
            "a UserFunction must define the static method deserialize(inputs, name, state) before it can be loaded",
            hint="Or pass a function that does so to Function.register_udf_deserialize_callback.",
        )

    @property
    def op_name(self) -> str:
        """The name under which a callback can be registered for loading: by default the class's full name."""
        return self._op_name()

    @classmethod
    def _op_name(cls) -> str:
        return f"{cls.__module__}.{cls.__name__}"

    # The outputs are made on first use, because `infer_outputs` may need what the subclass's constructor sets last.

    @property
    def _bare_node(self) -> Node:
        if self._own_node is None:
            raise GraphError(f"the constructor of {type(self).__name__} must call super().__init__(inputs)")
        return self._own_node

    @property
    def _node(self) -> Node:  # type: ignore[override]
        node = self._bare_node
        if not self._has_outputs:
            self._has_outputs = True
            try:
                count = len(self._declare_outputs(any(x._shape_is_guess or x._axes_are_guess for x in node.inputs)))
                node.operation = UserDefined(self, max(count, 1))
                node.make_outputs()
                infer_node(node)
            except BaseException:
                self._has_outputs = False
                raise
        return node

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The operands."""
        return tuple(self._bare_node.inputs)

    @property
    def name(self) -> str:
        """The name that the user gave, or the empty string."""
        return self._bare_node.name

    @name.setter
    def name(self, name: str) -> None:
        self._bare_node.rename(name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Variable, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return super().__getattr__(name)

    def _declare_outputs(self, is_guess: bool) -> Sequence[Variable]:
        """Empty if the user's rule cannot cope with inputs that are not known yet."""
        node = self._bare_node
        try:
            with running(node, "infer_outputs"):
                declared = self.infer_outputs()
        except GraphError:
            if is_guess:
                return ()
            raise
        if not (isinstance(declared, list | tuple) and declared and all(isinstance(x, Variable) for x in declared)):
            raise GraphError(
                f"{type(self).__name__}.infer_outputs must return a list of output_variable, not {declared!r}",
                at=node.location,
            )
        return declared

    def _clone_for(self, node: Node) -> UserFunction:
        hint = "Define clone(self, cloned_inputs) if the constructor is not given every input."
        with running(node, "clone", hint):
            made = getattr(twin := self.clone(list(node.inputs)), "_own_node", None) or twin._node
        if not isinstance(made.operation, UserDefined) or made.operation.function is self:
            raise GraphError(f"{type(self).__name__}.clone must return a new UserFunction", at=node.location)
        function = made.operation.function
        function._own_node, function._has_outputs = node, True
        return function

    def _found_as(self, node: Node) -> Function:
        found = object.__new__(_Found)
        found._node = node
        return found


def _where_made(function: UserFunction) -> Location:
    """The line that called the subclass, and not its constructor's call of ours."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and (is_internal(frame) or frame.f_locals.get("self") is function):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE


class _Found(Function):
    """A user function as a search finds it: an operation like any other, which also has the object's attributes."""

    @property
    def _function(self) -> UserFunction:
        assert isinstance(self._node.operation, UserDefined)
        return self._node.operation.function

    def serialize(self) -> dict[str, Any]:
        """What a file holds of the function."""
        function, kind = self._function, type(self._function)
        with running(self._node, "serialize"):
            state = function.serialize()
        return {"class": kind.__name__, "module": kind.__module__, "op_name": function.op_name, "state": state}

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._function, name):
            return getattr(self._function, name)
        return super().__getattr__(name)


@entry_point
def user_function(user_func: Function) -> Function:
    """The whole graph that ends in `user_func`, a `UserFunction`, to evaluate, train or save like any other.

    Example:
        >>> class Sort(P.ops.functions.UserFunction):
        ...     def infer_outputs(self):
        ...         return [P.output_variable(x.shape, x.dtype, x.dynamic_axes) for x in self.inputs]
        ...     def forward(self, x, device=None, outputs_to_retain=None):
        ...         return None, np.sort(x)
        >>> P.user_function(Sort([P.input_variable(3)])).eval([[3, 1, 2]]).tolist()
        [[1.0, 2.0, 3.0]]
    """
    return function_of(user_func._node)
