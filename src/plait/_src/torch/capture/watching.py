"""TorchDynamo as the judge of which capture of a cell is valid, and the finder of the tensors that it reads.

The cell is compiled with a back end whose graphs compute nothing. When Dynamo's guards have chosen one and called it,
it hands its arguments over, or returns tensors that it was given.
"""

from __future__ import annotations

import itertools
import threading
import types
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch._dynamo
from torch import Tensor, fx, nn
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._dynamo import exc
from torch._guards import TracingContext
from torch.utils._pytree import tree_leaves, tree_map

from plait._src.base.errors import PlaitError, UnsupportedError
from plait._src.base.location import Location
from plait._src.torch.capture.adjustments import adjusted_dynamo
from plait._src.torch.capture.forgetting import forget_captures
from plait._src.torch.capture.side_effects import assigned_places
from plait._src.torch.capture.steps import Step, make_step
from plait._src.torch.refusals import (
    CellFailed,
    Untraceable,
    branching_error,
    hook_error,
    python_randomness_error,
)
from plait._src.torch.tensors import calling_line, check_tensor, is_transformed, is_users, outside_transforms

_CAPTURES_KEPT = 64
_CAPTURES_BEFORE_WARNING = 8
"""For one set of shapes. Training and evaluation are two versions of a cell that has dropout."""

_capturing = threading.RLock()
_answers: ContextVar[Sequence[Tensor] | None] = ContextVar("answers", default=None)
_numbers = itertools.count()


@dataclass(eq=False)
class Capture:
    """A graph of the cell. Positions count its tensor arguments alone."""

    step: Step
    own: list[int]
    """The position of each tensor of the frame, and then of the state."""
    frame_count: int
    tensors: list[int]
    """Where the tensors are among all the arguments."""
    symbols: dict[Any, int]
    """Where the value of each symbolic size is among them."""
    results: list[Tensor]
    """Without data."""
    assigned: list[str]
    notes: dict[object, Any] = field(default_factory=dict)
    """What later stages have found out about it."""

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if (answers := _answers.get()) is None:
            sizes = {symbol: arguments[n] for symbol, n in self.symbols.items()}
            raise _Chosen(Sighting(self, [arguments[n] for n in self.tensors], sizes))
        return answers


class Sighting(NamedTuple):
    """The capture that is valid now, with its arguments."""

    capture: Capture
    tensors: Sequence[Tensor]
    sizes: dict[Any, int]
    """The value of each symbol."""


class _Chosen(Exception):
    """Leaves the compiled function before it carries out the cell's assignments."""


def _copy(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) else x


def _copied(tree: Any) -> Any:
    return tree if isinstance(tree, int | float | str) else tree_map(_copy, tree)


def _one_step(cell: Callable[..., Any], x: Any, state: Any) -> Any:
    """With copies, the cell may change its arguments, and whatever it returns or stores is a result of the graph."""
    if not torch.compiler.is_dynamo_compiling():
        return None  # No capture is valid.
    return _copied(cell(_copied(x), _copied(state)))


class Watcher:
    """The captures of the cells that share their code, for one structure of arguments."""

    def __init__(self) -> None:
        self.skips_first_steps = False
        """Whether a cell has been untraceable at its first step alone."""
        self.start_afresh(set())

    def start_afresh(self, contexts: set[int]) -> None:
        """Forget all captures. `contexts` are the arguments whose every size should be free from now on."""
        self.contexts = contexts
        # Dynamo keeps its captures on the code object, and its record of the sizes that vary under the code's name.
        code = _one_step.__code__.replace(co_name=f"one_step_{next(_numbers)}")
        self._function = types.FunctionType(code, dict(globals()))
        weakref.finalize(self._function, forget_captures, code).atexit = False
        self._counts: Counter[object] = Counter()

    def look(self, cell: Callable[..., Any], x: Any, state: Any) -> Sighting | None:
        """The capture that is valid for these arguments, if there is one."""
        try:
            self._run_known(cell, x, state)
        except _Chosen as chosen:
            return chosen.args[0]
        return None

    def finish(self, cell: Callable[..., Any], x: Any, state: Any, results: Sequence[Tensor]) -> Any:
        """What the cell returns if its valid graph gives these results. Its assignments are carried out."""
        token = _answers.set(results)
        try:
            return self._run_known(cell, x, state)
        finally:
            _answers.reset(token)

    def _run_known(self, cell: Callable[..., Any], x: Any, state: Any) -> Any:
        """As `torch._dynamo.run` would, whose preparations take longer than the guards."""
        with outside_transforms():
            earlier = set_eval_frame(False)
            try:
                return self._function(cell, x, state)
            finally:
                set_eval_frame(earlier)

    def capture(self, cell: Callable[..., Any], x: Any, state: Any, batched: Sequence[Tensor]) -> Sighting:
        """Capture the cell anew. The first axes of the tensors `batched` are the batch."""
        caller, sighting = calling_line(), None
        own = [leaf for leaf in tree_leaves((x, state)) if isinstance(leaf, Tensor)]

        has_tangents = is_transformed()
        shape_envs: list[Any] = []

        def backend(module: fx.GraphModule, arguments: Sequence[Any]) -> Capture:
            shape_envs.append(TracingContext.get().fake_mode.shape_env)  # type: ignore[union-attr]
            return _make_capture(module, arguments, own, len(tree_leaves(x)), batched, has_tangents, caller)

        with _capturing:
            if self._counts.total() >= _CAPTURES_KEPT:
                self.start_afresh(self.contexts)
            try:
                with adjusted_dynamo(has_tangents), outside_transforms():
                    torch.compile(self._function, backend=backend, fullgraph=True)(cell, x, state)
            except _Chosen as chosen:
                sighting = chosen.args[0]
            except Exception as error:
                raise _translated(error, caller) from error
            finally:
                own.clear()
                while shape_envs:  # With their tensors they form a cycle through C++, which only the guards needed.
                    shape_envs.pop().tracked_fakes = None
        if sighting is None:
            raise UnsupportedError(
                "plait.torch captures a cell with TorchDynamo, which is switched off",
                at=caller,
                hint="Unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE, and leave torch.compiler's default stance.",
            )
        self._count(sighting, caller)
        return sighting

    def _count(self, sighting: Sighting, caller: Location) -> None:
        shapes = torch.is_grad_enabled(), *((x.shape, x.dtype, x.requires_grad) for x in sighting.tensors)
        owner = tuple(id(x) for x in sighting.tensors if isinstance(x, nn.Parameter))
        self._counts[shapes, owner, caller] += 1
        if self._counts[shapes, owner, caller] > _CAPTURES_BEFORE_WARNING:
            warnings.warn_explicit(
                "the cell keeps being compiled anew, since a Python value that it reads keeps changing. Keep such a"
                " number in a tensor, such as a buffer. TORCH_LOGS=recompiles_verbose shows which it is.",
                RuntimeWarning,
                caller.file,
                caller.line,
            )


def _make_capture(
    module: fx.GraphModule,
    arguments: Sequence[Any],
    own: Sequence[Tensor],
    frame_count: int,
    batched: Sequence[Tensor],
    has_tangents: bool,
    caller: Location,
) -> Capture:
    assigned = assigned_places(caller)
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    places = [n for n, x in enumerate(examples) if isinstance(x, Tensor)]
    positions = {id(arguments[n]): position for position, n in enumerate(places)}
    for n in places:
        check_tensor(arguments[n], "a tensor that the cell reads")
    batch_sizes = [examples[places[positions[id(x)]]].shape[0] for x in batched]
    for size in batch_sizes[1:]:
        bool(size == batch_sizes[0])  # It holds, so the two become one symbol, under a guard.
    ours = [positions[id(x)] for x in own]
    # A cell that assigns may read what an earlier step assigned, but it cannot assign to a parameter.
    weights = [
        position
        for position, n in enumerate(places)
        if position not in ours and (not assigned or isinstance(arguments[n], nn.Parameter))
    ]
    results = [node.meta["example_value"] for node in tree_leaves(module.graph.output_node().args)]
    if not all(isinstance(x, Tensor) for x in results):
        raise UnsupportedError("the cell returns or stores a size, and may hand on only tensors", at=caller)
    varying = [
        position
        for position, n in enumerate(places)
        if has_tangents or (torch.is_grad_enabled() and examples[n].requires_grad)
    ]
    step = make_step(module, examples, ours, weights, varying, own[0].device, caller)
    symbols = {x.node.expr: n for n, x in enumerate(examples) if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol}
    return Capture(step, ours, frame_count, places, symbols, results, assigned)


def _translated(error: Exception, caller: Location) -> PlaitError:
    if isinstance(error, exc.BackendCompilerFailed):
        raise error.inner_exception from error.inner_exception.__cause__
    frames = getattr(error, "real_stack", None) or ()
    lines = [Location(frame.filename, frame.lineno) for frame in frames if is_users(frame.filename)]
    at, text = lines[-1] if lines else caller, str(error).split("from user code:")[0].strip()
    words = " ".join(text.splitlines()[:2]).lower()
    if "data-dependent" in words or "data dependent" in words or "tensor.item" in words:
        return branching_error(at)
    if "random" in words:
        return python_randomness_error(at)
    if any(phrase in words for phrase in ("backward hook", "backwards hook", "register_hook")):
        return hook_error(at)
    headline, *others = (line.strip() for line in text.splitlines() or [type(error).__name__])
    notes = [line for line in others if line.startswith(("Explanation", "Developer"))]
    if isinstance(error, exc.TorchRuntimeError) or "observed exception" in words or "fake tensor call" in words:
        return CellFailed(f"the cell fails at its second step: {headline}", at=at, notes=notes)
    kind = CellFailed if isinstance(error, exc.InternalTorchDynamoError) else Untraceable
    return kind(f"TorchDynamo cannot follow the cell: {headline}", at=at, notes=notes)
