"""Random cells whose weights are large enough for a GPU to divide them among blocks, and to round them."""

import numpy as np

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.tables import Frame
from plait._src.engine.ir.types import BATCH, FLOAT32, NONE, Type
from plait._src.engine.ir.value import concatenate
from support.random_networks import SOURCE, TARGET, Maker, Network, random_value


def random_cell(seed, dtype=FLOAT32):
    rng = np.random.default_rng(seed)
    maker = CellMaker(rng, np.dtype(dtype))
    program = maker.build.finish(maker.outputs())
    layout = Layout.of(rng.permutation([5, *rng.choice([0, 1, 2, 3], rng.choice([0, 2, 17, 35]))]))
    geometry = Geometry(layouts={SOURCE: layout, TARGET: layout})
    return Network(seed, program, geometry, [random_value(rng, x, geometry) for x in program.inputs], maker.features)


class CellMaker(Maker):
    def __init__(self, rng, dtype):
        super().__init__(rng, dtype)
        self.width = self.pick([40, 64, 67, 72, 80])
        self.lines = (2,) if self.sometimes("a matrix as the state", 0.2) else ()
        self.axis = len(self.lines)

    def times(self, x, width):
        return x @ self.input(NONE, x.shape[-1], width)

    def gates(self, x, count):
        """Sometimes with spare columns in front, so that they do not line up with the state's."""
        spare = self.pick([3, 8]) if self.sometimes("gates that are out of line", 0.2) else 0
        width = spare + count * self.width
        z = self.times(x, width) + self.input(SOURCE, *self.lines, width)
        if self.sometimes("products side by side", 0.3):
            z = z + self.times(x.map("sin"), width) * self.times(x * x, width).map("sigmoid")
        if self.sometimes("normalisation", 0.25):
            z = z - z.sum([self.axis]) / width
        return [z.slice(self.axis, start, start + self.width) for start in range(spare, width, self.width)]

    def before(self, state, steps):
        if self.sometimes("an initial state", 0.3):
            return state.has_frame(steps).select(state.shift(steps), self.input(BATCH, *state.shape))
        return state.shift(steps)

    def outputs(self):
        direction = -1 if self.sometimes("a backward loop", 0.3) else 1
        h, c = (self.build.declare(Type(self.dtype, SOURCE, (*self.lines, self.width))) for _ in range(2))
        old_h = self.before(h, direction)
        old_c = self.before(c, direction * (2 if self.sometimes("a longer delay", 0.25) else 1))
        seen = old_h
        if self.sometimes("a part of the state as the operand", 0.2):
            seen = seen.slice(self.axis, self.pick([1, 4]), self.width)
        if self.sometimes("two products in a row", 0.2):
            seen = self.times(seen, 96)
        keep, write, show = (gate.map("sigmoid") for gate in self.gates(seen, 3))
        if self.sometimes("a product of a gated state", 0.3):
            write = write * self.gates(show * old_h, 1)[0].map("tanh")
        if self.sometimes("columns that rotate", 0.2):
            old_c = concatenate([old_c.slice(self.axis, 9, self.width), old_c.slice(self.axis, 0, 9)], self.axis)
        new_c = keep * old_c + write * self.input(NONE, self.width)
        new_h = show * new_c.map("tanh")
        if self.sometimes("a projection", 0.2):
            new_h = self.times(new_h, self.width)
        self.build.define(c, new_c)
        self.build.define(h, new_h)
        last = new_c.gather_rows(Frame(SOURCE, -1 if direction > 0 else 0))
        return [new_h, last] if self.sometimes("a final state") else [new_h]
