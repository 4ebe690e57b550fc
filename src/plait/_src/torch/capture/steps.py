"""From Dynamo's graph of PyTorch's functions to a `Step`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.utils import _disable_saved_tensors_hooks_during_tracing
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

from plait._src.base.errors import PlaitError, UnsupportedError
from plait._src.base.location import Location
from plait._src.torch.capture.expanding import Expansion
from plait._src.torch.capture.gradients import GradientRecorder
from plait._src.torch.capture.inner_graphs import GRAPHS, call_graph
from plait._src.torch.capture.prologue import Prologue
from plait._src.torch.capture.recording import blank_like, without_writes
from plait._src.torch.refusals import branching_error, hook_error
from plait._src.torch.tensors import is_users
from plait._src.torch.traces import ORIGIN, Origin, Trace, ancestors, is_assertion, operator_of

_FRAME = re.compile(r'^ *File "(.*)", line (\d+)', re.MULTILINE)
_CHOOSING_BY_DATA = ("cond", "while_loop")
_CHECKPOINTS = ("tag_activation_checkpoint", "wrap_activation_checkpoint")


@dataclass(frozen=True)
class Step:
    """A graph that has no writes in place. Each of its inputs and outputs is a node, or a `Pair` if it is complex.

    It takes the tensors that Dynamo's graph takes, and then the prologue's results. It gives what that graph gives, and
    then the new values of the inputs that are `written`.
    """

    trace: Trace
    prologue: Prologue
    written: list[int]
    statistics: set[int]
    """Those written by batch normalisation, which does not count that as a change that would spoil a backward pass."""
    starts_a_gradient: bool
    """Whether it gives one to a tensor that it writes to. Autograd would then treat the next step differently."""


def make_step(
    module: fx.GraphModule,
    examples: Sequence[Any],
    own: Collection[int],
    weights: Collection[int],
    varying: Collection[int],
    device: torch.device,
    caller: Location,
) -> Step:
    """`examples` are the graph's arguments.

    Of its tensors, those at `own` are frames and states, the `weights`
    are the same at every step unless they are written to, and those that are `varying` may have a derivative.
    """
    origin = Origin(caller, "the cell")
    mode = next(x.fake_mode for x in examples if isinstance(x, Tensor))  # type: ignore[attr-defined]
    # A checkpoint around the first call would count what the recording saves, and miss it the second time.
    with mode, _portable_operators(), _disable_saved_tensors_hooks_during_tracing():
        with _as_autocast_would(device):
            recorded = _record(module, examples, origin)
        with torch.autocast("cpu", enabled=False):
            trace, updates = without_writes(recorded, origin)
            updates = {position: node for position, node in updates.items() if position not in own}
            outputs = [*trace.outputs, *updates.values()]
            fixed = [trace.inputs[position] for position in weights if position not in updates]
            prologue = Prologue(trace, fixed, [*outputs, *filter(is_assertion, trace.graph.nodes)])
            expansion, moving = Expansion(), {trace.inputs[position] for position in varying}
            known = {
                node: expansion.add_input(node, varies=not moving.isdisjoint(ancestors([node])))
                for node in (*trace.inputs, *prologue.results)
            }
            outputs = expansion.inline(trace.graph, known, outputs)
    statistics = {n for n, new in updates.items() if any("batch_norm" in operator_of(x) for x in new.all_input_nodes)}
    gained = [n for n in updates if recorded.inputs[n].meta["val"].requires_grad and n not in varying]
    starts_a_gradient = bool(gained and varying)
    return Step(
        Trace(expansion.graph, list(known.values()), outputs), prologue, list(updates), statistics, starts_a_gradient
    )


@contextlib.contextmanager
def _portable_operators() -> Iterator[None]:
    """Have PyTorch keep sizes symbolic, and choose no fused kernels, which cannot be decomposed."""
    with (
        torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autograd.set_detect_anomaly(False),
        enable_python_dispatcher(),
        sdpa_kernel(SDPBackend.MATH),
    ):
        yield


def _as_autocast_would(device: torch.device) -> torch.autocast:
    is_enabled = torch.is_autocast_enabled(device.type)
    return torch.autocast("cpu", torch.get_autocast_dtype(device.type), is_enabled, cache_enabled=False)


def _record(module: fx.GraphModule, examples: Sequence[Any], origin: Origin) -> Trace:
    recorder, arguments = GradientRecorder(origin), []
    for x in examples:
        if isinstance(x, Tensor):
            # A leaf could not be changed in place.
            x = blank_like(x).requires_grad_(x.requires_grad).clone()
            recorder.add_input(x)
        arguments.append(x)
    with recorder:
        outputs = _Interpreter(module, recorder).run(*arguments)
    if any(x._backward_hooks for x in recorder.tensors):
        raise hook_error(origin.location)
    with torch.enable_grad():
        return recorder.finish(outputs)


def _make_differentiable(backward: Any) -> None:
    """Dynamo runs a Function's backward under `no_grad`, where autograd would follow it for a second derivative."""
    for node in backward.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        backward.graph.erase_node(node)


class _Hooked(torch.autograd.Function):
    """A tensor whose gradient passes through a hook."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, hook: Any, *others: Any) -> Tensor:
        ctx.hook, ctx.others = hook, others
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        found = tree_leaves(ctx.hook(gradient, *ctx.others))
        return gradient if not found or found[0] is None else found[0], None, *[None] * len(ctx.others)


class _Interpreter(fx.Interpreter):
    """Runs Dynamo's graph, and tells the recorder which of the user's lines it is at."""

    def __init__(self, module: fx.GraphModule, recorder: GradientRecorder) -> None:
        super().__init__(module)
        self.extra_traceback, self._recorder = False, recorder

    def run_node(self, n: fx.Node) -> Any:
        title = str(getattr(n.target, "__name__", n.target)).split(".")[0].strip("_")
        lines = [Location(file, int(line)) for file, line in _FRAME.findall(n.stack_trace or "") if is_users(file)]
        at = lines[-1] if lines else self._recorder.meta[ORIGIN].location
        is_function = title == "autograd_function_apply"
        self._recorder.meta = {ORIGIN: Origin(at, "a torch.autograd.Function" if is_function else title)}
        if n.op == "call_function" and title in _CHOOSING_BY_DATA:
            raise branching_error(at)
        if n.op == "call_function" and title in _CHECKPOINTS:  # Plait decides for itself what to compute again.
            (body, *args), _ = self.fetch_args_kwargs_from_env(n)
            return _Interpreter(body, self._recorder).run(*args)
        if title == "dynamo_bypassing_wrapper":
            raise UnsupportedError("the cell has a loop of plait.torch inside it, and loops cannot be nested", at=at)
        if n.target is call_graph:
            (number, *args), _ = self.fetch_args_kwargs_from_env(n)
            return _Interpreter(GRAPHS[number], self._recorder).run(*args)
        if n.op == "call_function" and title == "register_hook":
            if len(n.all_input_nodes[0].users) > 1:  # It would have to see their gradients too.
                raise hook_error(at)
            return _Hooked.apply(*self.fetch_args_kwargs_from_env(n)[0])  # type: ignore[no-untyped-call,unused-ignore]
        if is_function:
            _make_differentiable(self.fetch_args_kwargs_from_env(n)[0][1])
        try:
            result = super().run_node(n)
        except PlaitError:
            raise
        except Exception as error:
            raise UnsupportedError(f"the cell uses {title}, which cannot be captured: {error}", at=at) from error
        if n.target is torch.nn.functional.one_hot:  # Without data, PyTorch 2.11 does not check the classes.
            torch._assert_async(
                result.any(-1).all(), "one_hot needs classes that are not negative and smaller than num_classes"
            )
        # The results of a Function are marked now, before anything can change its arguments.
        for x in tree_leaves(result):
            if isinstance(x, Tensor) and id(x) in self._recorder.nodes:
                self._recorder.node_of(x)
        return result
