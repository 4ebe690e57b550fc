"""A program as one node of PyTorch's autograd, with derivatives of every order.

An ordinary backward pass runs the second half of a split gradient, on values that the first half saved. Those values
are no constants, so a derivative that is itself differentiated is another program, of the original inputs.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plait._src.base.errors import UnsupportedError
from plait._src.engine.autodiff import jvp, vjp
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import optimize
from plait._src.engine.compiler.variants import Chooser
from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime import watching
from plait._src.engine.runtime.devices import running_on
from plait._src.engine.runtime.executable import Executable, forced_backend
from plait._src.engine.runtime.gradient_plans import Positions, SplitGradient, inputs_read, split_gradient
from plait._src.torch.tensors import as_input, as_result, device_for, is_transformed

_SAVED = "plait_saved"


class _Runner:
    """A program that takes tensors in any shape of the right size, and runs on PyTorch's threads.

    Its first `tensors` results are returned as tensors, and the others as it made them.
    """

    def __init__(self, program: Program, tensors: int | None = None) -> None:
        self._program, self._tensors = program, len(program.outputs) if tensors is None else tensors
        read = inputs_read(program)
        self._extents = [(x.space.rows, *x.shape) if n in read else None for n, x in enumerate(program.inputs)]
        self._executables: dict[tuple[int, str | None], Executable] = {}
        self._shapes: tuple[Geometry | None, list[Any]] = None, []

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Geometry]:
        threads, backend = key = torch.get_num_threads(), forced_backend()
        device = device_for(inputs)
        if (executable := self._executables.get(key)) is None:
            options = replace(Options.from_environment(), threads=threads, openmp=torch._C.__file__)
            with running_on(device):
                executable = self._executables[key] = Executable(self._program, recurring=True, options=options)
        known, shapes = self._shapes
        if known is not geometry:
            shapes = [extents and geometry.sizes(extents) for extents in self._extents]
            self._shapes = geometry, shapes
        arrays = [
            shape and (as_input(x, shape) if isinstance(x, Tensor) else x)
            for x, shape in zip(inputs, shapes, strict=True)
        ]
        with running_on(device):
            results, geometry = executable.start(arrays, geometry)
        if backend == "reference" or watching.is_enabled:  # An interpreter's results may be views of its inputs.
            results = [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in results]
        return [*(as_result(x, device) for x in results[: self._tensors]), *results[self._tensors :]], geometry


def _inputs_at(build: Builder, positions: Positions) -> list[Value]:
    return [build.apply(Input(n, build.inputs[n])) for n in positions]


class _Passes:
    """The runners of a split gradient. PyTorch keeps what lies between them."""

    def __init__(self, programs: SplitGradient) -> None:
        self._programs, self.forward = programs, _Runner(programs.forward, programs.result_count)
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

    def __call__(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[Sequence[Tensor], Geometry]:
        """The outputs, each with an axis for its rows, and the geometry with the axes that the program defined."""
        wanted: Positions = ()
        if not is_transformed():
            if torch.is_grad_enabled():
                wanted = tuple(n for n in self._reached if isinstance(inputs[n], Tensor) and inputs[n].requires_grad)
            if not wanted:
                return self.run(inputs, geometry)
        call = _Call(self, geometry, wanted)
        return _Node.apply(call, *inputs), call.geometry  # type: ignore[no-untyped-call,unused-ignore]

    @cached_property
    def _optimized(self) -> Program:
        return optimize(self.program, Options.from_environment())

    def split(self, wanted: Positions) -> Chooser[_Passes]:
        if wanted not in self._splits:
            copy = reopen(self._optimized)
            roots, wrt = copy.outputs[: self.varying], _inputs_at(copy.build, wanted)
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
class _Call:
    """`wanted` lists the inputs for whose gradients values are saved."""

    function: Differentiable
    geometry: Geometry
    wanted: Positions
    saved: Sequence[Any] = ()


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *inputs: Any) -> tuple[Tensor, ...]:
        function, count = call.function, len(call.function.program.outputs)
        run = function.split(call.wanted)[call.geometry].forward if call.wanted else function.run
        results, call.geometry = run(inputs, call.geometry)
        call.saved = results[count:]
        return tuple(results[:count])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        # PyTorch is given the tensors: it frees them after the backward pass, and notices changes in place.
        ctx.call = call = inputs[0]
        ctx.others = [None if isinstance(x, Tensor) else x for x in inputs[1:]]
        # The saved values ride on one empty tensor. If a hook of PyTorch's drops them, they are computed again.
        tensors = [*(x if isinstance(x, Tensor) else None for x in inputs[1:]), carrier := output[0].new_empty(0)]
        if call.wanted:
            vars(carrier)[_SAVED], call.saved = call.saved, ()
        else:
            ctx.save_for_forward(*tensors)
        ctx.save_for_backward(*tensors)
        varying = call.function.varying
        unreached = [
            x for x, sources in zip(output, call.function.sources, strict=False) if sources.isdisjoint(call.wanted)
        ]
        ctx.mark_non_differentiable(*output[varying:], *(unreached if call.wanted else ()))
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        call, function, (inputs, saved) = ctx.call, ctx.call.function, _kept(ctx)
        seeds = cotangents[: function.varying]
        seeded = tuple(n for n, seed in enumerate(seeds) if seed is not None)
        gradients: list[Tensor | None] = [None] * len(inputs)
        if not seeded:
            return None, *gradients
        if torch._C._functorch.is_legacy_batchedtensor(next(x for x in seeds if x is not None)):
            raise UnsupportedError(
                "a layer of plait.torch cannot take is_grads_batched or vectorize=True", hint="Use torch.func.jacrev."
            )
        found: Sequence[Tensor]
        if saved is not None and not (torch.is_grad_enabled() or is_transformed()):
            wanted = call.wanted
            found, _ = function.split(wanted)[call.geometry].backward(seeded)([*inputs, *seeds, *saved], call.geometry)
        else:
            wanted = tuple(n for n, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
            found, _ = function.gradient(wanted, seeded)([*inputs, *(seeds[n] for n in seeded)], call.geometry)
        for position, gradient in zip(wanted, found, strict=True):
            if any(position in function.sources[n] for n in seeded):
                gradients[position] = gradient.view(inputs[position].shape)
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        function, moved = ctx.call.function, tuple(n for n, tangent in enumerate(tangents) if tangent is not None)
        found, _geometry = function.tangent(moved)([*_kept(ctx)[0], *(tangents[n] for n in moved)], ctx.call.geometry)
        real = [x if x.is_floating_point() else None for x in found]
        return *real, *[None] * (len(function.program.outputs) - len(real))

    @staticmethod
    def vmap(info: Any, axes: Sequence[Any], call: _Call, *inputs: Any) -> tuple[tuple[Tensor, ...], int]:
        runs = []
        for n in range(info.batch_size):
            chosen = [x if axis is None else x.select(axis, n) for x, axis in zip(inputs, axes[1:], strict=True)]
            outputs, call.geometry = call.function(chosen, call.geometry)
            runs.append(outputs)
        return tuple(map(torch.stack, zip(*runs, strict=True))), 0


def _kept(ctx: Any) -> tuple[list[Any], Sequence[Any] | None]:
    """The inputs, and the saved values if there are any."""
    *tensors, carrier = ctx.saved_tensors
    return [other if x is None else x for x, other in zip(tensors, ctx.others, strict=True)], vars(carrier).get(_SAVED)
