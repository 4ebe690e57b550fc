"""`Module`: a Plait model as a PyTorch module."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from plait._src.base.errors import ArgumentError, GraphError, ShapeError, entry_point
from plait._src.engine.backends.stores import array_of
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.types import INDEX, NONE
from plait._src.engine.runtime.program_cache import ProgramCache
from plait._src.engine.runtime.values import value_of
from plait._src.formats.dictionary import encode
from plait._src.formats.models import load_model, model_dictionary
from plait._src.model.graph.editing import make_changeable
from plait._src.model.graph.facts import kind_of, number_of, store_of
from plait._src.model.graph.feeding import Feeder, Situation
from plait._src.model.graph.function import Function, whole_graph
from plait._src.model.graph.lowering import InputForm, Lowering
from plait._src.model.graph.positions import check_positions
from plait._src.model.graph.signatures import bind
from plait._src.model.graph.stored import Constant, Stored
from plait._src.model.graph.variable import Variable
from plait._src.torch.autograd import Differentiable
from plait._src.torch.feeding import as_sequences, feed
from plait._src.torch.forms import Nest
from plait._src.torch.tensors import TORCH_TYPES, as_tensor, calling_line, check_tensor, random_seed, widened
from plait._src.torch.weights import lend, reconcile_modules

if TYPE_CHECKING:
    from plait._src.kaldi import Network


class Module(nn.Module):
    """A Plait or CNTK `Function`, or a Kaldi network, as a trainable PyTorch module.

    The model always has the values of the module's parameters, even of those that were moved, replaced or parametrized,
    so it saves what PyTorch has trained. Constants, such as running statistics, are the module's buffers. `train` and
    `eval` switch dropout and batch normalisation. The model keeps the element type that it was built with.

    Args:
        model: A function that has been applied to inputs, such as one from `load_model`, or a network from
            `kaldi.load`. For subsampling or another output of a Kaldi network, pass the result of its `as_function`.

    Example:
        >>> import torch
        >>> from plait.torch import Module
        >>> model = P.layers.Dense(1, init=0)(P.input_variable(2))
        >>> module = Module(model)
        >>> module(torch.tensor([[1.0, 2.0]])).sum().backward()
        >>> torch.optim.SGD(module.parameters(), lr=0.5).step()
        >>> model.W.value.tolist()
        [[-0.5], [-1.0]]
    """

    @entry_point
    def __init__(self, model: Function | Network) -> None:
        super().__init__()
        function = _as_function(model)
        self._attach(function)
        self._signature: list[Variable] = list(whole_graph(function).signature)
        self._stored: list[Stored] = [*function.parameters, *filter(_is_buffer, function.constants)]
        self._names: list[str] = []
        for variable in self._stored:
            self._names.append(name := self._free_name(variable))
            if variable.is_parameter:
                self.register_parameter(name, nn.Parameter(lend(variable, self, name)))
            else:
                self.register_buffer(name, lend(variable, self, name))

    def _attach(self, model: Function) -> None:
        self._model, self._feeder = model, Feeder(model.arguments)
        self._plans: ProgramCache[_Plan] = ProgramCache()

    def _free_name(self, variable: Stored) -> str:
        """The variable's own, with a number if need be, so that equal models have equal keys in their `state_dict`."""
        name = stem = re.sub(r"\W", "_", variable.name) or kind_of(variable).value.lower()
        number = 0
        while hasattr(self, name):
            name = f"{stem}_{(number := number + 1)}"
        return name

    @property
    def model(self) -> Function:
        """The model, whose values are this module's. A copy of the module has a model of its own."""
        return self._model

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        del state["_feeder"], state["_plans"]
        uids = {key: [x.uid for x in state[key]] for key in ("_signature", "_stored")}
        return {**state, **uids, "_model": b"".join(encode(model_dictionary(self._model)))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._attach(model := load_model(state["_model"]))
        by_uid: dict[str, Any] = {x.uid: x for x in (*model.arguments, *model.parameters, *model.constants)}
        self._signature, self._stored = ([by_uid[uid] for uid in state[key]] for key in ("_signature", "_stored"))
        for variable, name in zip(self._stored, self._names, strict=True):
            ours = lend(variable, self, name)
            theirs: Any = self._parameters.get(name, self._buffers.get(name))
            # Other processes may be training a tensor in shared memory, so it stays there.
            if theirs is not None and theirs.is_cpu and theirs.dtype is ours.dtype and not theirs.is_shared():
                theirs.data = ours.copy_(theirs.detach())

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        """A parametrization gives the module a class that would copy it without `__getstate__`."""
        twin = memo[id(self)] = type(self).__new__(type(self))
        pickled_class: Any = parametrize.type_before_parametrizations(self)
        twin.__setstate__(copy.deepcopy(pickled_class.__getstate__(self), memo))
        return twin

    def forward(self, *args: Tensor | PackedSequence, **kwargs: Tensor | PackedSequence) -> Nest:
        """The model's output, or a tuple of several, for inputs in order as `args` or by name as `kwargs`.

        An input takes a tensor of shape (batch, ...), or with a sequence axis (steps, batch, ...) or a
        `PackedSequence`. A sparse input also takes class numbers, as integers without the last axis. An output sequence
        is packed if an input was, or if its lengths differ.

        Example:
            >>> import torch
            >>> from plait.torch import Module
            >>> words = P.sequence.input_variable(3, is_sparse=True, name="words")
            >>> counts = Module(P.sequence.reduce_sum(P.times(words, np.eye(3))))
            >>> counts(words=torch.tensor([[2], [0], [2]])).tolist()  # 3 steps of 1 sequence
            [[1.0, 0.0, 2.0]]
        """
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._run)(args, kwargs)  # type: ignore[no-untyped-call]
        return self._run(args, kwargs)

    @entry_point
    def _run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        given, variables = bind(self._signature, args, kwargs), self._feeder.variables
        check_positions(self._model, dict(zip(self._signature, args, strict=False)), feed)
        fed = [feed(x, given[x]) for x in variables]
        _, situation = self._feeder.feed({x: value_of(batch) for x, (_, batch) in zip(variables, fed, strict=True)})
        plan = self._plans.get((id(situation.forms), self.training), self._compile, situation)
        tensors = [self._tensor(*pair) for pair in zip(self._names, self._stored, strict=True)]
        results, geometry = plan([rows for rows, _ in fed], tensors, situation.geometry)
        if results[0].grad_fn is not None:
            results[0].grad_fn.register_prehook(_check_unchanged_from_now(self._stored))
        packed = any(isinstance(x, PackedSequence) for x in given.values())
        outputs = [
            as_sequences(x, geometry.layout(space), packed) if space.is_sequence else x[0] if space == NONE else x
            for x, space in zip(results, plan.spaces, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _compile(self, situation: Situation) -> _Plan:
        return _Plan(self._model.outputs, self._feeder.forms(situation), self._stored, self.training)

    def _tensor(self, name: str, variable: Stored) -> Tensor:
        reconcile_modules(variable)
        tensor: Tensor = getattr(self, name)
        if not isinstance(tensor, nn.Parameter) and name not in self._buffers:
            tensor = widened(tensor)  # Under autocast, a parametrization may compute in half precision.
        check_tensor(tensor, name)
        if tensor.shape != variable.shape or tensor.dtype is not TORCH_TYPES[store_of(variable).dtype]:
            has_shape = tensor.shape == variable.shape
            raise ShapeError(
                f"{name} is {tuple(tensor.shape)} of {tensor.dtype}, but the model needs {variable.shape} of"
                f" {store_of(variable).dtype}",
                at=calling_line(),
                hint="A model keeps the element type that it was built with." if has_shape else "",
            )
        return tensor


def _as_function(model: Any) -> Function:
    function = model.as_function() if hasattr(type(model), "as_function") else model
    if not isinstance(function, Function):
        raise ArgumentError(f"Module needs a Plait function or a Kaldi network, not {type(model).__name__}")
    return function


def _check_unchanged_from_now(stored: Sequence[Stored]) -> Callable[[object], None]:
    """PyTorch notices its own writes between a forward and a backward pass, but not Plait's."""
    counts = [store_of(x).changes for x in stored]

    def check(_: object) -> None:
        for variable, count in zip(stored, counts, strict=True):
            if store_of(variable).changes != count:
                raise GraphError(
                    f"{variable!r} was changed between the module's forward pass and its backward pass",
                    at=calling_line(),
                    hint="Call backward first, or run the module again.",
                )

    return check


def _is_buffer(constant: Constant) -> bool:
    """A plain number in a formula has no name, and is compiled in. A saved array no longer shows that it is uniform."""
    if number_of(constant) is not None and not constant.name and store_of(constant).size == 1:
        return False
    make_changeable(constant)
    return True


class _Plan:
    """The program for one mode and one form of data.

    What the model assigns comes back as further outputs. A derivative can then run the program again from the same
    inputs, without assigning twice.
    """

    def __init__(
        self, outputs: Sequence[Variable], forms: Mapping[Variable, InputForm], stored: Sequence[Stored], training: bool
    ) -> None:
        lowering = Lowering(outputs, forms, training)
        values, positions = [lowering[x] for x in outputs], {id(store_of(x)): n for n, x in enumerate(stored)}
        self.spaces = [value.space for value in values]
        self._arrays = lowering.arrays[len(forms) :]
        self._sources = [positions.get(id(array)) for array in self._arrays]
        # Counters of random draws are replaced by seeds from PyTorch.
        updates = {n - len(forms): x for n, x in lowering.updates.items() if x.dtype != INDEX}
        self._assigned = list(updates)
        self._function = Differentiable(lowering.build.finish([*values, *updates.values()]), len(updates))

    def __call__(
        self, data: Sequence[Any], tensors: Sequence[Tensor], geometry: Geometry
    ) -> tuple[Sequence[Tensor], Geometry]:
        held = [
            tensors[source]
            if source is not None
            else random_seed()
            if array.dtype == INDEX
            else as_tensor(array_of(array))
            for source, array in zip(self._sources, self._arrays, strict=True)
        ]
        read = [x.clone() if n in self._assigned else x for n, x in enumerate(held)]
        results, geometry = self._function([*data, *read], geometry)
        with torch.no_grad():
            for n, new in zip(self._assigned, results[len(self.spaces) :], strict=True):
                held[n].copy_(new.view(held[n].shape))
        return results[: len(self.spaces)], geometry
