"""Random loops with large, element-wise, tiny or linear states, on sequences long enough to have several stretches."""

import numpy as np

from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.matrices import RowProduct, Solve
from plait._src.engine.ir.primitives.sources import RowIndex
from plait._src.engine.ir.tables import Frame, Owner, Time
from plait._src.engine.ir.types import BATCH, BOOL, FLOAT64, INT64, NONE, Type
from plait._src.engine.ir.value import concatenate
from support.random_networks import SOURCE, TARGET, Maker, Network, random_value

SHAPES = {
    "large": [(16, 16), (2, 9, 24), (40, 5), (3, 32, 32), (4, 6, 8), (18, 18)],
    "element-wise": [(16,), (19,), (2, 40), (144,)],
    "tiny": [(1,), (2,), (3,), (2, 2)],
    "matrices": [(1, 2, 2), (1, 3, 3), (2, 4, 4), (1, 7, 7)],
    "linear": [(1,), (2,), (3,)],
}


def random_loop(seed, dtype=FLOAT64):
    rng = np.random.default_rng(seed)
    kind = ["large", "tiny", "large", "element-wise", "matrices", "large", "linear"][seed % 7]
    maker = LoopMaker(rng, np.dtype(dtype), kind)
    program = maker.build.finish(maker.outputs())
    batch = int(rng.choice({"tiny": [1, 5, 19], "matrices": [9, 19], "linear": [1, 2]}.get(kind, [1, 2, 3])))
    lengths = [rng.choice([33, 64, 70]), *rng.choice([0, 1, 2, 31, 32, 33, 45], batch - 1)]
    layout = Layout.of(rng.permutation(lengths))
    geometry = Geometry(layouts={SOURCE: layout, TARGET: layout})
    inputs = [random_value(rng, type, geometry) for type in program.inputs]
    return Network(seed, program, geometry, inputs, maker.features)


class LoopMaker(Maker):
    def __init__(self, rng, dtype, kind):
        super().__init__(rng, dtype)
        self.kind, self.shape = kind, self.pick(SHAPES[kind])
        self.features.add(kind)
        self.is_linear = kind == "linear"

    def operand(self):
        """Something from outside the loop. For a large state, what varies with time lacks one of its axes."""
        space = self.pick([SOURCE, SOURCE, SOURCE, NONE, BATCH])
        shape = list(self.shape)
        if (self.kind == "large" and space == SOURCE) or self.rng.random() < 0.3:
            shape[-1 if len(shape) == 1 else self.pick([-1, -2])] = 1
        x = self.input(space, *shape)
        if space == SOURCE and self.sometimes("shifted inputs", 0.15):
            return x.shift(self.pick([1, -1, 2]))
        if space == SOURCE and self.sometimes("positions", 0.1):
            return x + 0.01 * (x.iota(len(shape) - 1) + self.build.apply(RowIndex(Time(SOURCE))).cast(self.dtype))
        return x

    def mixed(self, x):
        """One step of a cell. It never grows its operand by much, so that no rounding error explodes."""
        forms = ["scale", "add", "project", "roll"] + ["squash", "largest", "mirror"] * (not self.is_linear)
        form = self.pick(forms + ["product", "own product", "solve"] * 3 * (self.kind == "matrices"))
        axis = self.pick(range(len(x.shape)))
        match form:
            case "scale":
                return x * (self.operand() * self.operand()).map("sigmoid")
            case "add":
                return x + self.operand() * self.operand()
            case "project":
                key = self.operand().map("tanh")
                return x - key * (key * x).sum([axis]) / x.shape[axis]
            case "roll" if x.shape[axis] > 1:
                return concatenate([x.slice(axis, 1, x.shape[axis]), 0.5 * x.slice(axis, 0, 1)], axis)
            case "largest":
                return 0.5 * (x - (x + self.operand()).reduce("max", [axis]).map("tanh"))
            case "mirror" if len(x.shape) > 1 and x.shape[-1] == x.shape[-2]:
                return 0.5 * (x + x.transpose([*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]))
            case "product":
                return (x @ (0.5 * self.input(NONE, *x.shape[1:]))).map("tanh")
            case "own product":
                return x.map("tanh").apply(RowProduct(), self.input(SOURCE, *x.shape)) / x.shape[1]
            case "solve":
                antidiagonal = (x.iota(1) + x.iota(2)).map("equal", x.shape[1] - 1)
                return (x.map("tanh") + 2 * x.shape[1] * antidiagonal).apply(Solve(), x + self.operand())
        return x if self.is_linear else x.map(self.pick(["tanh", "sin"]))

    def before(self, state, direction):
        initial = self.pick([None, NONE, BATCH, BATCH])
        if initial is None:
            return state.shift(direction)
        inside = self.build.fill(1, state.type.with_shape(())).shift(direction)
        return inside.select(state.shift(direction), self.input(initial, *state.shape))

    def loop(self, below=None):
        """Its outputs. `below` is that of another loop."""
        direction = -1 if self.sometimes("a backward loop", 0.3) else 1
        count = 2 if self.sometimes("several states", 0.4) else 1
        states = [self.build.declare(Type(self.dtype, SOURCE, self.shape)) for _ in range(count)]
        old = [self.before(state, direction) for state in states]
        new = old[0]
        for state, own in zip(states, old, strict=True):
            if state is not states[0] and self.sometimes("a state that follows another", 0.3):
                self.build.define(state, old[0])
                continue
            new = 0.5 * (own + self.pick([new, old[-1], old[-1], states[-1].shift(direction)]))
            for _ in range(self.rng.integers(1, 4)):
                new = self.mixed(new)
            new = 0.9 * new + (self.operand() if below is None else below.map("tanh")) * self.operand()
            self.build.define(state, new)
        seen = self.pick([new, new, old[0]]) * self.operand()
        if not self.is_linear and self.sometimes("a state of integers", 0.15):
            counter = self.build.declare(Type(INT64, SOURCE, self.shape))
            self.build.define(counter, counter.shift(direction) + self.operand().map("greater", 0).cast(INT64))
            seen = counter.map("and", 1).cast(BOOL).cast(self.dtype).select(seen, 0.5 * seen)
        outputs = [seen.sum([self.pick([-1, -2])]) if self.kind == "large" else seen]
        if self.sometimes("a final state"):
            outputs.append(new.gather_rows(Frame(SOURCE, -1 if direction > 0 else 0)))
        if self.sometimes("pooling over time", 0.2):
            groups = None if self.is_linear else Owner(SOURCE)
            varied = new + self.input(SOURCE, *self.shape[:-1], 1)  # A state that settles would tie with itself.
            outputs.append(varied.reduce_rows(self.pick(["add", "add", "max"]), groups).map("tanh"))
        return outputs

    def outputs(self):
        first, *others = self.loop()
        if self.kind != "matrices" and self.sometimes("a second layer", 0.25):
            return [*self.loop(first), *others]
        return [first, *others]
