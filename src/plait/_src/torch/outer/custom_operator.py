"""The native loop as an operator of a compiled graph, and its gradient as another."""

from __future__ import annotations

import functools
import hashlib
import itertools
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, fx
from torch._guards import detect_fake_mode
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.types import Number
from torch.utils._python_dispatch import TorchDispatchMode

from plait._src.torch.outer.sketches import SketchedLoop
from plait._src.torch.tensors import random_seed

_NAME = "plait loop"
"""The key in a sketch's `meta`."""

_loops: dict[str, SketchedLoop] = {}
"""By the names that compiled graphs call them by. Nothing tells when such a graph has gone, so they stay."""

_drawing: set[str] = set()
"""The names of those that draw random numbers, which shows when they are first run without data."""

_passes: weakref.WeakValueDictionary[int, _Pass] = weakref.WeakValueDictionary()
"""By the number on the ticket that leads from the forward operator to the backward one, and keeps the pass alive."""

_tickets = itertools.count()


def call_loop(sketch: fx.GraphModule, *operands: Any) -> tuple[Tensor, ...]:
    """Run the loop of a sketch or, if the operands have no data, put the operator into the graph being made."""
    if _NAME not in sketch.meta:
        loop = SketchedLoop(sketch)
        # PyTorch keeps compiled graphs on disk, so another process must not mean another cell by the same name.
        sketch.meta[_NAME] = f"{hashlib.sha256(loop.code.encode()).hexdigest()[:16]}_{len(_loops)}"
        _loops[sketch.meta[_NAME]] = loop
    name = sketch.meta[_NAME]
    if detect_fake_mode(operands) is None:
        return tuple(_loops[name].run(operands))
    tensors = [x if isinstance(x, Tensor) else None for x in operands]
    numbers = [x for x in operands if not isinstance(x, Tensor)]
    wanted = [n for n, x in enumerate(tensors) if x is not None and x.requires_grad and torch.is_grad_enabled()]
    device = _device_type(operands)
    autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    with disable_proxy_modes_tracing(), torch.no_grad():  # This fills `_drawing`.
        _forward(name, tensors, numbers, wanted, autocast, None)
    # With its seed as an argument the operator is a pure function, which a compiler may repeat, move or merge.
    seed = random_seed() if name in _drawing else None
    return _Node.apply(name, numbers, wanted, autocast, seed, *tensors)


class _DrawFinder(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Adds the name to `_drawing` if a random operator is called."""

    supports_higher_order_operators = True

    def __init__(self, name: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._name = name

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        # What a higher-order operator calls is not seen here.
        if not hasattr(op, "tags") or torch.Tag.nondeterministic_seeded in op.tags:
            _drawing.add(self._name)
        return op(*args, **(kwargs or {}))


def _device_type(operands: Sequence[Any]) -> str:
    return "cuda" if any(isinstance(x, Tensor) and x.is_cuda for x in operands) else "cpu"


def _autocast_to(dtype: torch.dtype | None, operands: Sequence[Any]) -> torch.autocast:
    return torch.autocast(_device_type(operands), dtype, enabled=dtype is not None)


def _operands(tensors: Sequence[Tensor | None], numbers: Sequence[Number]) -> list[Any]:
    remaining = iter(numbers)
    return [next(remaining) if x is None else x for x in tensors]


class _Pass:
    """One run of a loop, with what autograd has saved for the gradients of the operands at `wanted`."""

    def __init__(
        self, name: str, operands: list[Any], wanted: Sequence[int], autocast: torch.dtype | None, seed: Tensor | None
    ) -> None:
        self._operands = operands
        with _outside_the_dispatcher(bool(wanted)), _autocast_to(autocast, operands), _drawing_from(seed, operands):
            given = [x.detach() if isinstance(x, Tensor) else x for x in operands]
            self._leaves = [given[n].requires_grad_() for n in wanted]
            self.results = _loops[name].run(given)

    def has_read(self, operands: list[Any]) -> bool:
        """A compiler may overwrite a tensor that it means to compute again, and with it what autograd has saved."""
        return all(
            x.is_set_to(y) for x, y in zip(self._operands, operands, strict=True) if isinstance(x, Tensor) and x.numel()
        )

    def gradients(self, cotangents: Sequence[Tensor | None]) -> Sequence[Tensor]:
        seeded = [(x, y) for x, y in zip(self.results, cotangents, strict=True) if y is not None and x.requires_grad]
        if not seeded:
            return [torch.zeros_like(x) for x in self._leaves]
        roots, seeds = zip(*seeded, strict=True)
        with _outside_the_dispatcher(with_gradients=False):
            found = torch.autograd.grad(roots, self._leaves, seeds, retain_graph=True, allow_unused=True)
        return [torch.zeros_like(x) if y is None else y for x, y in zip(self._leaves, found, strict=True)]


@contextmanager
def _outside_the_dispatcher(with_gradients: bool) -> Iterator[None]:
    """An operator is called with autograd and much else switched off, below where `enable_grad` reaches."""
    included, excluded = _usual_dispatch_keys()
    included |= torch._C._dispatch_tls_local_include_set().remove(torch._C.DispatchKey.Functionalize)
    with torch._C._ForceDispatchKeyGuard(included, excluded), torch.set_grad_enabled(with_gradients):
        yield


@functools.cache
def _usual_dispatch_keys() -> tuple[Any, Any]:
    """Those that a new thread includes, and those that it excludes."""
    with ThreadPoolExecutor(1) as pool:
        included = pool.submit(torch._C._dispatch_tls_local_include_set)
        excluded = pool.submit(torch._C._dispatch_tls_local_exclude_set)
    return included.result(), excluded.result()


@contextmanager
def _drawing_from(seed: Tensor | None, operands: Sequence[Any]) -> Iterator[None]:
    if seed is None:
        yield
        return
    cards = list({x.get_device() for x in operands if isinstance(x, Tensor) and x.is_cuda})
    with torch.random.fork_rng(cards):
        for generator in (torch.default_generator, *(torch.cuda.default_generators[n] for n in cards)):
            generator.manual_seed(int(seed))
        yield


def _unshared(results: Sequence[Tensor], others: Sequence[Tensor | None]) -> list[Tensor]:
    """A compiler takes each result of an operator for contiguous memory that is the result's alone."""
    taken = {x.untyped_storage().data_ptr() for x in others if x is not None}
    own = []
    for x in results:
        is_own = x.is_contiguous() and not x.storage_offset() and x.untyped_storage().data_ptr() not in taken
        own.append(x.detach() if is_own else x.detach().clone(memory_format=torch.contiguous_format))
        taken.add(x.untyped_storage().data_ptr())
    return own


@torch.library.custom_op("plait::loop", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _forward(
    name: str,
    tensors: Sequence[Tensor | None],
    numbers: Sequence[Number],
    wanted: Sequence[int],
    autocast: torch.dtype | None,
    seed: Tensor | None,
) -> list[Tensor]:
    """The results, and a ticket for the backward pass."""
    run, number = _Pass(name, _operands(tensors, numbers), wanted, autocast, seed), next(_tickets)
    ticket = torch.tensor([number], device="cpu")
    if wanted:
        _passes[number] = vars(ticket.untyped_storage())["plait_pass"] = run
    return [*_unshared(run.results, tensors), ticket]


@_forward.register_fake
def _forward_without_data(name: str, tensors: Any, numbers: Any, wanted: Any, autocast: Any, seed: Any) -> list[Tensor]:
    with _outside_the_dispatcher(with_gradients=False), _autocast_to(autocast, tensors), _DrawFinder(name):
        results = _loops[name].outline(_operands(tensors, numbers))
    return [*results, torch.empty(1, dtype=torch.int64, device="cpu")]


@torch.library.custom_op("plait::loop_backward", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def _backward(
    name: str,
    tensors: Sequence[Tensor | None],
    numbers: Sequence[Number],
    wanted: Sequence[int],
    autocast: torch.dtype | None,
    seed: Tensor | None,
    ticket: Tensor,
    cotangents: Sequence[Tensor | None],
) -> list[Tensor]:
    operands, run = _operands(tensors, numbers), _passes.get(int(ticket))
    if run is None or not run.has_read(operands):
        run = _Pass(name, operands, wanted, autocast, seed)
    return _unshared(run.gradients(cotangents), [*tensors, *cotangents])


@_backward.register_fake
def _backward_without_data(name: str, tensors: Any, numbers: Any, wanted: Any, *others: Any) -> list[Tensor]:
    return [tensors[n].new_empty(tensors[n].shape) for n in wanted]


class _Node(torch.autograd.Function):
    """Joins the two operators. It runs only while PyTorch traces."""

    @staticmethod
    def forward(
        ctx: Any, name: str, numbers: Any, wanted: Any, autocast: Any, seed: Any, *tensors: Any
    ) -> tuple[Tensor, ...]:
        *results, ticket = _forward(name, tensors, numbers, wanted, autocast, seed)
        ctx.constants = name, numbers, wanted, autocast
        ctx.save_for_backward(seed, ticket, *tensors)
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        name, numbers, wanted, autocast = ctx.constants
        seed, ticket, *tensors = ctx.saved_tensors
        gradients = _backward(name, tensors, numbers, wanted, autocast, seed, ticket, cotangents)
        found = dict(zip(wanted, gradients, strict=True))
        return None, None, None, None, None, *(found.get(n) for n in range(len(tensors)))
