"""A program as one node of PyTorch's autograd, with derivatives of every order.

An ordinary backward pass runs the second half of a split gradient, on values that the first half saved. Those values
are no constants, so a derivative that is itself differentiated is another program, of the original inputs.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from plait._src.base.errors import UnsupportedError
from plait._src.base.memos import cached_property
from plait._src.engine.autodiff import jvp, vjp
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.compiler.variants import Chooser
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.sizes import Size
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime import watching
from plait._src.engine.runtime.devices import running_on
from plait._src.engine.runtime.executable import Executable, forced_backend
from plait._src.engine.runtime.gradient_plans import Positions, SplitGradient, inputs_read, split_gradient
from plait._src.torch.tensors import as_input, as_pytorch_would, as_result, device_for, is_transformed

Shapes: TypeAlias = Sequence[Sequence[int] | None]
"""One for each tensor that a program returns. None leaves it with an axis for its rows."""

_SAVED = "plait_saved"


class _Runner:
    """A program that takes tensors in any shape of the right size, and runs on PyTorch's threads.

    The results that it has `shapes` for are returned as tensors, and the others as it made them.
    """

    def __init__(self, program: Program) -> None:
        self._program, read = program, inputs_read(program)
        self._extents = [(x.space.rows, *x.shape) if n in read else None for n, x in enumerate(program.inputs)]
        self._varying = [(n, x) for n, x in enumerate(self._extents) if x and any(isinstance(e, Size) for e in x)]
        self._executables: dict[tuple[int, str | None], Executable] = {}
        self._input_shapes: tuple[Geometry | None, list[Any]] = None, []

    def __call__(self, inputs: Sequence[Any], geometry: Geometry, shapes: Shapes) -> tuple[list[Any], Geometry]:
        threads, backend = key = torch.get_num_threads(), forced_backend()
        device = device_for(inputs)
        if (executable := self._executables.get(key)) is None:
            options = replace(Options.from_environment(), threads=threads, openmp=torch._C.__file__)
            with running_on(device):
                executable = self._executables[key] = Executable(self._program, recurring=True, options=options)
        known, input_shapes = self._input_shapes
        if known is not geometry:
            input_shapes = list(self._extents)
            for position, extents in self._varying:
                input_shapes[position] = geometry.sizes(extents)
            self._input_shapes = geometry, input_shapes
        arrays = [
            shape and (as_input(x, shape, device) if isinstance(x, Tensor) else x)
            for x, shape in zip(inputs, input_shapes, strict=True)
        ]
        with running_on(device), as_pytorch_would(device):
            results, geometry = executable.start(arrays, geometry)
        if backend == "reference" or watching.is_enabled:  # An interpreter's results may be views of its inputs.
            results = [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in results]
        for n, shape in enumerate(shapes):
            results[n] = as_result(results[n], shape, device)
        return results, geometry


def _inputs_at(build: Builder, positions: Positions) -> list[Value]:
    return [build.apply(Input(n, build.inputs[n])) for n in positions]


class _Passes:
    """The runners of a split gradient. PyTorch keeps what lies between them."""

    def __init__(self, programs: SplitGradient) -> None:
        self._programs, self.forward = programs, _Runner(programs.forward)
        self._backward: dict[Positions, _Runner] = {}

    def backward(self, seeded: Positions) -> _Runner:
        if seeded not in self._backward:
            self._backward[seeded] = _Runner(self._programs.backward(seeded))
        return self._backward[seeded]


class Differentiable:
    """A program without updates, as a function of tensors. Its last `constant` outputs have no derivative.

    For each other one, `sources` may list the inputs that autograd would reach from it. The rest get no gradient,
    which to an optimiser is not the same as zeros.
    """

    def __init__(self, program: Program, constant: int = 0, sources: Sequence[Set[int]] | None = None) -> None:
        self.program, self.varying = program, len(program.outputs) - constant
        self.sources = [set(range(len(program.inputs)))] * self.varying if sources is None else sources
        self._reached = sorted(set[int]().union(*self.sources))
        self.run = _Runner(program)
        self._splits: dict[Positions, Chooser[_Passes]] = {}
        self._gradients: dict[tuple[Positions, Positions], Differentiable] = {}
        self._tangents: dict[Positions, Differentiable] = {}

    def __call__(
        self, inputs: Sequence[Any], geometry: Geometry, shapes: Shapes | None = None
    ) -> tuple[Sequence[Tensor], Geometry]:
        """The outputs, and the geometry with the axes that the program defined."""
        shapes = shapes or [None] * len(self.program.outputs)
        wanted: Positions = ()
        node: Any = _TransformedNode
        if not is_transformed():
            if torch.is_grad_enabled():
                wanted = tuple([n for n in self._reached if isinstance(inputs[n], Tensor) and inputs[n].requires_grad])
            if not wanted:
                return self.run(inputs, geometry, shapes)
            node = _Node
        call = _LoopCall(self, geometry, shapes, wanted)
        return node.apply(call, *inputs), call.geometry

    @cached_property
    def _optimized(self) -> Program:
        return optimize(self.program, Options.from_environment())

    def split(self, wanted: Positions, inputs: Sequence[Any]) -> Chooser[_Passes]:
        if wanted not in self._splits:
            copy = reopen(self._optimized)
            roots, wrt = copy.outputs[: self.varying], _inputs_at(copy.build, wanted)
            with running_on(device_for(inputs)):
                self._splits[wanted] = split_gradient(copy, copy.outputs, roots, wrt, _Passes)
        return self._splits[wanted]

    def gradient(self, wanted: Positions, seeded: Positions) -> Differentiable:
        """From the inputs and the cotangents of the outputs `seeded`, to the gradients of the inputs `wanted`."""
        if (wanted, seeded) not in self._gradients:
            copy = reopen(self._optimized)
            seeds = [(copy.outputs[n], copy.build.input(copy.outputs[n].type)) for n in seeded]
            gradients = vjp(copy.build, seeds, _inputs_at(copy.build, wanted))
            self._gradients[wanted, seeded] = Differentiable(copy.build.finish(gradients))
        return self._gradients[wanted, seeded]

    def tangent(self, moved: Positions) -> Differentiable:
        """From the inputs and the tangents of those at `moved`, to the tangents of the outputs."""
        if moved not in self._tangents:
            copy = reopen(self._optimized)
            seeds = [(x, copy.build.input(x.type)) for x in _inputs_at(copy.build, moved)]
            tangents = jvp(copy.build, copy.outputs[: self.varying], seeds)
            self._tangents[moved] = Differentiable(copy.build.finish(tangents))
        return self._tangents[moved]


@dataclass
class _LoopCall:
    """`wanted` lists the inputs for whose gradients values are saved."""

    function: Differentiable
    geometry: Geometry
    shapes: Shapes
    wanted: Positions


class _Node(torch.autograd.Function):
    """It has no `setup_context`, for which PyTorch would inspect the signature of `forward` in every call."""

    @staticmethod
    def forward(ctx: Any, call: _LoopCall, *inputs: Any) -> tuple[Tensor, ...]:
        function, count = call.function, len(call.shapes)
        passes = function.split(call.wanted, inputs)[call.geometry]
        results, call.geometry = passes.forward(inputs, call.geometry, call.shapes)
        outputs = tuple(results[:count])
        # The saved values ride on one empty tensor. If a hook of PyTorch's drops them, they are computed again.
        carrier = outputs[0].new_empty(0)
        vars(carrier)[_SAVED] = results[count:]
        _keep(ctx, call, inputs, carrier)
        unreached = [x for x, found in zip(outputs, function.sources, strict=False) if found.isdisjoint(call.wanted)]
        ctx.mark_non_differentiable(*outputs[function.varying :], *unreached)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Tensor | None, ...]:
        call, function, (inputs, saved) = ctx.call, ctx.call.function, _kept(ctx)
        seeds = cotangents[: function.varying]
        seeded = tuple([n for n, seed in enumerate(seeds) if seed is not None])
        gradients: list[Tensor | None] = [None] * len(inputs)
        if not seeded:
            return None, *gradients
        if torch._C._functorch.is_legacy_batchedtensor(seeds[seeded[0]]):
            raise UnsupportedError(
                "a layer of plait.torch cannot take is_grads_batched or vectorize=True", hint="Use torch.func.jacrev."
            )
        run: _Runner | Differentiable
        if saved is not None and not (torch.is_grad_enabled() or is_transformed()):
            wanted = call.wanted
            run, given = function.split(wanted, inputs)[call.geometry].backward(seeded), [*inputs, *seeds, *saved]
        else:
            wanted = tuple(n for n, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
            run, given = function.gradient(wanted, seeded), [*inputs, *(seeds[n] for n in seeded)]
        found, _ = run(given, call.geometry, [inputs[n].shape for n in wanted])
        reached = set().union(*[function.sources[n] for n in seeded])
        for position, gradient in zip(wanted, found, strict=True):
            if position in reached:
                # A tensor on the CPU may be among those of a GPU.
                gradients[position] = gradient.cpu() if gradient.is_cuda and inputs[position].is_cpu else gradient
        return None, *gradients


class _TransformedNode(torch.autograd.Function):
    """The same under `torch.func` or in forward mode. It saves only its inputs."""

    @staticmethod
    def forward(call: _LoopCall, *inputs: Any) -> tuple[Tensor, ...]:
        results, call.geometry = call.function.run(inputs, call.geometry, call.shapes)
        return tuple(results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_forward(*_keep(ctx, inputs[0], inputs[1:], None))
        ctx.mark_non_differentiable(*output[inputs[0].function.varying :])

    backward = staticmethod(_Node.backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, function = ctx.call, ctx.call.function
        moved = tuple(n for n, tangent in enumerate(tangents) if tangent is not None)
        given = [*_kept(ctx)[0], *(tangents[n] for n in moved)]
        found, _geometry = function.tangent(moved)(given, call.geometry, call.shapes[: function.varying])
        real = [x if x.is_floating_point() else None for x in found]
        return *real, *[None] * (len(function.program.outputs) - len(real))

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _LoopCall, *inputs: Any) -> tuple[tuple[Tensor, ...], int]:
        runs = []
        for n in range(info.batch_size):
            chosen = [x if axis is None else x.select(axis, n) for x, axis in zip(inputs, axes[1:], strict=True)]
            outputs, call.geometry = call.function(chosen, call.geometry, call.shapes)
            runs.append(outputs)
        return tuple(map(torch.stack, zip(*runs, strict=True))), 0


def _keep(ctx: Any, call: _LoopCall, inputs: Sequence[Any], carrier: Tensor | None) -> list[Tensor | None]:
    """PyTorch is given the tensors: it frees them after the backward pass, and notices changes in place."""
    tensors = [*inputs, carrier]
    ctx.call, ctx.others = call, {n: x for n, x in enumerate(inputs) if not isinstance(x, Tensor)}
    for n in ctx.others:
        tensors[n] = None
    ctx.save_for_backward(*tensors)
    ctx.set_materialize_grads(False)
    return tensors


def _kept(ctx: Any) -> tuple[list[Any], Sequence[Any] | None]:
    """The inputs, and the saved values if there are any."""
    *inputs, carrier = ctx.saved_tensors
    for n, other in ctx.others.items():
        inputs[n] = other
    return inputs, None if carrier is None else vars(carrier).get(_SAVED)
