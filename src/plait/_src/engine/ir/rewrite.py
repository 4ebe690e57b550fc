"""Copying a program into a builder, node by node, with the chance to replace each."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.value import Value


class Copier:
    """Maps a program's nodes to values of another builder. Asking for a node not yet copied declares it."""

    def __init__(self, program: Program, build: Builder) -> None:
        self.program = program
        self.build = build
        self._values: dict[int, Value] = {}
        build.requirements.update(dict.fromkeys(program.requirements))

    def __getitem__(self, number: int) -> Value:
        if number not in self._values:
            self._values[number] = self.build.declare(self.program[number].type)
        return self._values[number]

    def run(self, rule: Rule | None = None) -> Copier:
        """Copy every node, but for those that `rule` replaces."""
        for number, node in enumerate(self.program.nodes):
            with self.build.at(node.location):
                value = rule(self, number) if rule else None
                if value is None:
                    value = self.build.apply(node.primitive, *(self[operand] for operand in node.operands))
                if number in self._values:
                    self.build.define(self._values[number], value)
                self._values[number] = value
        return self

    @property
    def outputs(self) -> Sequence[Value]:
        return [self[number] for number in self.program.outputs]

    @property
    def updates(self) -> dict[int, Value]:
        return {position: self[number] for position, number in self.program.updates}

    def finish(self) -> Program:
        return self.build.finish(self.outputs, self.updates)


Rule = Callable[[Copier, int], Value | None]
"""Builds the replacement for the node with this number, or gives None to keep it."""


def reopen(program: Program) -> Copier:
    """A builder that holds `program`, to add more to."""
    return Copier(program, Builder(program.inputs)).run()


def rewrite(program: Program, rule: Rule) -> Program:
    """Replace each node by what `rule` builds for it."""
    return Copier(program, Builder(program.inputs)).run(rule).finish()
