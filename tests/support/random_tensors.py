"""Random chains of views, reductions, gathers and products, over shapes that are empty, odd, large or free."""

import numpy as np

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.indexing import Gather, Scatter, ScatterShared
from plait._src.engine.ir.primitives.shapes import Lattice, Strided
from plait._src.engine.ir.sizes import Symbol, row_major_strides, typical, volume
from plait._src.engine.ir.tables import Frame, Owner, Padded
from plait._src.engine.ir.types import BATCH, BOOL, FLOAT64, INT32, INT64, NONE, Type
from plait._src.engine.ir.value import concatenate
from support.random_networks import SOURCE, TARGET, Network, random_value

FREE = Symbol("free")
_LARGEST = 40_000


def random_tensor_program(seed):
    rng = np.random.default_rng(seed)
    maker = _Maker(rng)
    values = [maker.input(maker.pick([NONE, BATCH, SOURCE]), [maker.extent() for _ in range(rng.integers(4))])]
    for _ in range(rng.integers(3, 12)):
        step = maker.pick(maker.steps)
        x = values[-1] if rng.random() < 0.8 else maker.pick(values)
        if (y := step(x)) is not None and typical(y.type.size) <= _LARGEST and len(y.shape) < 6:
            values.append(y)
            maker.features.add(step.__name__)
    program = maker.build.finish([values[-1], maker.pick(values)])
    lengths = rng.choice([0, 1, 2, 5], maker.pick([1, 2, 5]))
    geometry = Geometry({FREE: maker.pick([0, 1, 3, 18])}, dict.fromkeys((SOURCE, TARGET), Layout.of(lengths)))
    return Network(
        seed, program, geometry, [random_value(rng, type, geometry) for type in program.inputs], maker.features
    )


class _Maker:
    def __init__(self, rng):
        self.rng, self.build, self.features = rng, Builder(), set()
        self.steps = [
            *(self.merge, self.split, self.transpose, self.slice, self.join, self.reverse, self.windows),
            *(self.reduce, self.combine, self.reuse, self.index, self.multiply, self.cross_rows, self.widen),
            *(self.gather, self.gather, self.scatter, self.whole_numbers),
        ]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def extent(self):
        return self.pick([1, 1, 2, 3, 4, 6, 16, 21, FREE.size, FREE.size + 1])

    def axis(self, x):
        return int(self.rng.integers(len(x.shape)))

    def input(self, space, shape):
        return self.build.input(Type(FLOAT64, space, tuple(shape)))

    def merge(self, x):
        begin, end = sorted(self.rng.integers(len(x.shape) + 1, size=2))
        return x.reshape((*x.shape[:begin], volume(x.shape[begin:end]), *x.shape[end:]))

    def split(self, x):
        for axis, extent in enumerate(x.shape):
            if isinstance(extent, int) and extent % (part := self.pick([2, 3])) == 0:
                return x.reshape((*x.shape[:axis], part, extent // part, *x.shape[axis + 1 :]))
        return None

    def transpose(self, x):
        return x.transpose(map(int, self.rng.permutation(len(x.shape))))

    def slice(self, x):
        if not x.shape:
            return None
        extent = x.shape[axis := self.axis(x)]
        if isinstance(extent, int):
            return x.slice(axis, *sorted(map(int, self.rng.integers(extent + 1, size=2))))
        return x.slice(axis, extent // 2, extent)

    def join(self, x):
        return (
            concatenate([x, x.full(self.pick([0, 2])), x.map("tanh")][self.pick([0, 1]) :], self.axis(x))
            if x.shape
            else None
        )

    def reverse(self, x):
        if not x.shape:
            return None
        axis, strides = self.axis(x), list(row_major_strides(x.shape))
        offset, strides[axis] = (x.shape[axis] - 1) * strides[axis], -strides[axis]
        return x.apply(Strided(Lattice(x.shape, tuple(strides), offset)))

    def windows(self, x):
        if not (x.shape and isinstance(length := x.shape[-1], int) and length > 2):
            return None
        stride, strides = self.pick([1, 2]), row_major_strides(x.shape)
        return x.apply(Strided(Lattice((*x.shape[:-1], (length - 3) // stride + 1, 3), (*strides[:-1], stride, 1))))

    def reduce(self, x):
        axes = [axis for axis in range(len(x.shape)) if self.rng.random() < 0.5]
        return x.sum(axes) if self.rng.random() < 0.6 else x.reduce(self.pick(["max", "min"]), axes).map("tanh")

    def combine(self, x):
        shape = [extent if self.rng.random() < 0.6 else 1 for extent in x.shape]
        return x.map(self.pick(["add", "mul", "sub"]), self.input(self.pick([NONE, BATCH, x.space]), shape))

    def reuse(self, x):
        y = x.map("sigmoid")
        return y * (y - y.sum([-1] if x.shape else []))

    def index(self, x):
        return x + x.iota(self.axis(x)) * 0.25 if x.shape else None

    def as_table(self, x):
        """Three axes in any order, by way of views that a gather must read through."""
        begin, end = sorted(self.rng.integers(len(x.shape) + 1, size=2))
        parts = x.shape[:begin], x.shape[begin:end], x.shape[end:]
        return self.transpose(x.reshape(map(volume, parts)))

    def indices(self, space, groups, count):
        shape = [extent if self.rng.random() < 0.8 else 1 for extent in (groups, count)]
        return (self.input(space, shape) * 6 + 2).cast(self.pick([INT32, INT64])).broadcast_to((groups, count))

    def gather(self, x):
        table, space = self.as_table(x), self.pick([NONE, BATCH, SOURCE]) if x.space == NONE else x.space
        return table.apply(Gather(), self.indices(space, table.shape[0], self.extent()))

    def scatter(self, x):
        updates = self.as_table(x)
        scatter = self.pick([Scatter, ScatterShared])(self.extent())
        return updates.apply(scatter, self.indices(x.space, *updates.shape[:2]))

    def whole_numbers(self, x):
        rounded = (x * 3 + 0.123).cast(self.pick([BOOL, INT32, INT64]))
        return x + self.transpose(rounded.map("xor", rounded.full(1))).reduce("max").cast(BOOL).cast(x.dtype)

    def widen(self, x):
        return x * self.input(NONE, (self.pick([2, 17, 9000]), *[1] * len(x.shape)))

    def multiply(self, x):
        if not x.shape:
            return None
        product = x @ self.input(NONE, (x.shape[-1], self.extent()))
        return self.pick([product, product + self.input(self.pick([NONE, x.space]), product.shape), x.outer(product)])

    def cross_rows(self, x):
        if x.space != SOURCE:
            return x.reduce_rows() if self.rng.random() < 0.5 else x.broadcast_rows(SOURCE)
        unpacked = x.gather_rows(Padded(SOURCE)).regroup(BATCH, (SOURCE.longest, *x.shape))
        largest = x.reduce_rows("max", Owner(SOURCE)).map("tanh")
        return self.pick(
            [x.shift(self.pick([1, -2])), x.gather_rows(Frame(SOURCE, -1)), unpacked, largest, x.reduce_rows()]
        )
