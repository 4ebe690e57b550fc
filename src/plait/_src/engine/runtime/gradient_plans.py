"""A forward pass now and its backward pass later, for graphs, Kaldi's computations and PyTorch alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from plait._src.engine.autodiff import vjp
from plait._src.engine.backends.stores import Store, Version
from plait._src.engine.compiler.options import Options
from plait._src.engine.compiler.pipeline import ready_to_cut, simplified
from plait._src.engine.compiler.splitting import cut
from plait._src.engine.compiler.variants import Chooser, Variant, across_sequences
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.rewrite import Copier, rewrite
from plait._src.engine.ir.value import Value
from plait._src.engine.runtime.devices import DeviceDescriptor, current_device, running_on
from plait._src.engine.runtime.executable import Executable, forced_backend, on_host, placement

Positions: TypeAlias = tuple[int, ...]
_Made = TypeVar("_Made")


def inputs_read(program: Program) -> set[int]:
    return {node.primitive.position for node in program.nodes if isinstance(node.primitive, Input)}


def split_gradient(
    copy: Copier,
    results: Sequence[Value],
    roots: Sequence[Value],
    wrt: Sequence[Value],
    wrap: Callable[[SplitGradient], _Made],
) -> Chooser[_Made]:
    """For each geometry, what `wrap` makes of the programs for the gradient of `roots` with respect to `wrt`.

    All the values are those of `copy`. The geometry matters as tiny loops save far less when they run across sequences.
    """
    build = copy.build
    inputs = tuple(copy.build.inputs)
    options = Options.from_environment()
    is_for_card = placement(forced_backend()) is not None
    seeds = [(root, build.input(root.type)) for root in roots]
    whole = build.finish([*results, *vjp(build, seeds, wrt)], copy.updates)

    def split(program: Program) -> _Made:
        return wrap(SplitGradient(program, len(inputs), len(results), options, is_for_card))

    variants = [] if is_for_card else _variants(whole, options)
    return Chooser(whole, variants, split)


def _variants(whole: Program, options: Options) -> list[Variant]:
    """There are none where the lengths are not known before the call."""
    axes = {node.type.space for node, cycle in zip(whole.nodes, whole.cycle_of, strict=True) if cycle is not None}
    if not axes or any(axis.rule for axis in axes) or not options.runs("tiny-states"):
        return []
    from plait._src.engine.backends.cpu.target import host_target  # Loading LLVM takes a tenth of a second.
    from plait._src.engine.backends.cpu.threads import thread_count

    return across_sequences(simplified(whole), options, thread_count(), host_target().vector_bytes)


class SplitGradient:
    """A program that takes inputs and then seeds, and gives results and then gradients, as two programs.

    `forward` takes the inputs and makes the updates. It returns the results, and then the values that it saves.
    """

    def __init__(
        self, whole: Program, input_count: int, result_count: int, options: Options, is_for_card: bool
    ) -> None:
        self.result_count = result_count
        self._seed_positions = range(input_count, len(whole.inputs))
        whole = ready_to_cut(whole, result_count, options, is_for_card)
        parts = cut(whole, whole.outputs[:result_count], whole.outputs[result_count:], effects_early=True)
        self.forward = replace(parts.head, inputs=whole.inputs[:input_count])
        self._tail = parts.tail
        self.read_again = inputs_read(parts.tail)
        """The inputs that a backward pass may read."""

    def backward(self, seeded: Positions, wanted: Positions | None = None) -> Program:
        """From the inputs, a seed for each root and the saved values, to the gradients `wanted`, or to all.

        The seeds of roots that are not `seeded` count as zero, and are not read.
        """
        tail = self._tail
        if wanted is not None:
            tail = replace(tail, outputs=tuple(tail.outputs[n] for n in wanted))
        zeros = {position for n, position in enumerate(self._seed_positions) if n not in seeded}

        def fill_in(copy: Copier, number: int) -> Value | None:
            source = tail[number].primitive
            is_zero = isinstance(source, Input) and source.position in zeros
            return copy.build.fill(0, tail[number].type) if is_zero else None

        return rewrite(tail, fill_in) if zeros else tail


class GradientPlan:
    """Runs the gradient of `roots` with respect to `wrt` in two passes, and keeps what lies between them."""

    def __init__(self, copy: Copier, results: Sequence[Value], roots: Sequence[Value], wrt: Sequence[Value]) -> None:
        self._passes = split_gradient(copy, results, roots, wrt, _Passes)

    def forward(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Tape]:
        """The results, on the host, and the tape for their backward passes."""
        return self._passes[geometry].forward(inputs, geometry)


class _Passes:
    """The executables of one split gradient. Each choice of seeds and of gradients has a backward one of its own."""

    def __init__(self, programs: SplitGradient) -> None:
        self._programs = programs
        self._forward = Executable(programs.forward)
        self._backward: dict[tuple[Positions, Positions | None], Executable] = {}

    def forward(self, inputs: Sequence[Any], geometry: Geometry) -> tuple[list[Any], Tape]:
        programs = self._programs
        read_again = programs.read_again
        kept = [_as_it_is_now(given) if position in read_again else None for position, given in enumerate(inputs)]
        outputs, geometry = self._forward.start(inputs, geometry)
        results = outputs[: programs.result_count]
        saved = outputs[programs.result_count :]
        return list(map(on_host, results)), Tape(self, kept, saved, geometry, current_device())

    def backward(self, seeded: Positions, wanted: Positions | None) -> Executable:
        if (seeded, wanted) not in self._backward:
            self._backward[seeded, wanted] = Executable(self._programs.backward(seeded, wanted))
        return self._backward[seeded, wanted]


def _as_it_is_now(given: Any) -> Any:
    if isinstance(given, Store):
        return given.version()
    return None if given is None else given.copy()


@dataclass(frozen=True)
class Tape:
    """One forward pass. Whatever changes afterwards, its gradients are those at the inputs that it had."""

    passes: _Passes
    inputs: list[Any]
    saved: list[Any]
    geometry: Geometry
    device: DeviceDescriptor

    def gradients(self, seeds: Sequence[Any], wanted: Positions | None = None) -> list[Any]:
        """There is a seed for each root, in which None stands for zeros."""
        inputs = [x.store if isinstance(x, Version) else x for x in self.inputs]
        seeded = tuple(n for n, seed in enumerate(seeds) if seed is not None)
        with running_on(self.device):
            gradients, _ = self.passes.backward(seeded, wanted)([*inputs, *seeds, *self.saved], self.geometry)
        return gradients
