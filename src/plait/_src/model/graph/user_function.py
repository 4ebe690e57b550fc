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
from plait._src.model.graph.function import Function, as_variable, function_of
from plait._src.model.graph.inference import infer_node
from plait._src.model.graph.node import Node
from plait._src.model.graph.user_operation import UserDefined, running
from plait._src.model.graph.variable import Variable


class UserFunction(Function):
    """The base class of operations written in Python. Subclasses define `infer_outputs`, `forward` and `backward`.

    With `as_numpy`, these see NumPy arrays, and a sequence input as a list of them. Otherwise they see `Value`s.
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
        self, inputs: Sequence[Any], as_numpy: bool = True, attributes: Mapping[str, Any] | None = None, name: str = ""
    ) -> None:
        self.as_numpy, self._attributes = as_numpy, dict(attributes or {})
        self._own_node = Node(UserDefined(self), [as_variable(x) for x in inputs], name)
        self._first_inputs = tuple(self._own_node.inputs)
        self._own_node.location = _where_made(self)

    def __getstate__(self) -> dict[str, Any]:
        # The node comes first, since it hands over the graph without recursion, and `_made_from` leads there too.
        return {"_own_node": self._own_node, **super().__getstate__()}

    # For subclasses to define

    def infer_outputs(self) -> Sequence[Variable]:
        """An `output_variable` for each output, worked out from `self.inputs`."""
        raise NotImplementedError("a UserFunction must define infer_outputs")

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`forward(arguments, device, outputs_to_retain)` returns a state for `backward`, and the result.

        `arguments` is a tuple if there are several inputs. With several outputs, the second parameter is a dict
        to fill with the value of each, and only the state is returned.
        """
        raise NotImplementedError("a UserFunction must define forward")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """`backward(state, root_gradients)` returns the input's gradient.

        `root_gradients` is a dict if there are several outputs. With several inputs, a third parameter is a dict
        to fill with the gradient of each input that it holds.
        """
        raise NotImplementedError("a UserFunction must define backward before a gradient can pass through it")

    def clone(self, cloned_inputs: Sequence[Variable]) -> Function:  # type: ignore[override]
        """The same function on other inputs. By default the constructor is called again, with them in place."""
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

    def serialize(self) -> Any:
        """A dict of numbers, strings, arrays, lists and dicts, which is saved with the model."""
        return {}

    @staticmethod
    @entry_point
    def deserialize(inputs: Sequence[Variable], name: str, state: Any) -> UserFunction:
        """Rebuild the function when a model is loaded. `state` is what `serialize` returned."""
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
    """The whole graph that ends in a `UserFunction`, to evaluate, train or save like any other."""
    return function_of(user_func._node)
