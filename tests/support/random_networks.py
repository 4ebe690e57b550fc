"""Random recurrent networks, built directly on the IR. A seed fixes the network, its lengths and its data."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse

from plait._src.engine.ir.builder import Builder
from plait._src.engine.ir.geometry import Geometry
from plait._src.engine.ir.layout import Layout
from plait._src.engine.ir.primitives.convolution import Correlate
from plait._src.engine.ir.primitives.products import Densify
from plait._src.engine.ir.primitives.shapes import Lattice, Strided
from plait._src.engine.ir.program import Program
from plait._src.engine.ir.tables import Frame, Owner, Padded
from plait._src.engine.ir.types import BATCH, FLOAT64, NONE, Space, Storage, Type
from plait._src.engine.ir.value import add_all, concatenate

SOURCE, TARGET = Space("source"), Space("target")
WIDTHS = (1, 2, 3, 5, 8, 17, 35)


@dataclass
class Network:
    seed: int
    program: Program
    geometry: Geometry
    inputs: list
    features: set

    def __str__(self):
        lengths = {axis.name: self.geometry.layout(axis).key for axis in (SOURCE, TARGET)}
        return f"seed {self.seed}, with {', '.join(sorted(self.features))} and lengths {lengths}\n{self.program}"


def random_network(seed, dtype=FLOAT64, maker_type=None):
    rng = np.random.default_rng(seed)
    maker = (maker_type or Maker)(rng, np.dtype(dtype))
    program = maker.build.finish(maker.outputs())
    batch = int(rng.choice([1, 2, 3, 7]))
    # Attention needs a source frame; a target may be empty.
    lengths = {SOURCE: rng.choice([1, 1, 2, 4, 6], batch), TARGET: rng.choice([0, 1, 1, 3, 5, 8], batch)}
    geometry = Geometry(layouts={axis: Layout.of(each) for axis, each in lengths.items()})
    return Network(
        seed, program, geometry, [random_value(rng, type, geometry) for type in program.inputs], maker.features
    )


def random_value(rng, type, geometry):
    shape = geometry.array_shape(type)
    values = rng.normal(0, 0.7, shape)
    if type.space == NONE and len(type.shape) > 1:
        values /= np.sqrt(max(shape[1], 1))
    if type.is_dense:
        return values.astype(type.dtype)
    return scipy.sparse.csr_matrix((values * (rng.random(shape) < 0.3)).reshape(-1, shape[-1]).astype(type.dtype))


class Maker:
    def __init__(self, rng, dtype):
        self.rng, self.dtype, self.build, self.features = rng, dtype, Builder(), set()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def sometimes(self, feature, probability=0.5):
        chosen = self.rng.random() < probability
        self.features |= {feature} if chosen else set()
        return chosen

    def input(self, space, *shape, storage=Storage.DENSE):
        return self.build.input(Type(self.dtype, space, shape, storage))

    def frames(self, axis):
        if self.sometimes("sparse input", 0.25):
            x = self.input(axis, 9, storage=Storage.SPARSE).apply(Densify())
            return self.dense(x.shift(1) if self.rng.random() < 0.5 else x, self.pick(WIDTHS))
        return self.input(axis, self.pick(WIDTHS))

    def dense(self, x, width):
        if self.rng.random() < 0.2:
            y = x @ self.input(NONE, width, x.shape[-1]).transpose((1, 0))
        else:
            y = x @ self.input(NONE, x.shape[-1], width)
        return y + self.input(NONE, width) if self.rng.random() < 0.5 else y

    def squash(self, x):
        kind = self.pick(["tanh", "tanh", "sigmoid", "sin", "softmax", "normalise"])
        if kind == "softmax":
            return softmax(x, 0)
        if kind == "normalise":
            self.features.add("row reductions")
            centred = x - x.sum() / x.shape[0]
            return centred / ((centred * centred).sum() + 1).map("sqrt")
        return x.map(kind)

    def delay(self, x, steps):
        """A shift with an initial state, which is sometimes a detour the other way."""
        if self.sometimes("shifts both ways", 0.12):
            sign = 1 if steps > 0 else -1
            return self.squash(x.shift(steps + sign)).shift(-sign)
        initial = self.pick([None, NONE, BATCH])
        shifted = x.shift(steps)
        if initial is None:
            return shifted
        inside = self.build.fill(1, x.type.with_shape(())).shift(steps)
        return inside.select(shifted, self.input(initial, *x.shape))

    def recurrence(self, x, attend=None):
        direction = -1 if self.sometimes("a backward loop") else 1
        count = int(self.rng.integers(2, 4)) if self.sometimes("several states") else 1
        states = [self.build.declare(Type(self.dtype, x.space, (self.pick(WIDTHS),))) for _ in range(count)]
        before = [
            self.delay(s, direction * (self.pick([2, 3]) if self.sometimes("long delays", 0.3) else 1)) for s in states
        ]
        seen = [x, *before, *([attend(before[0])] if attend else [])]
        results = []
        for state, old in zip(states, before, strict=True):
            new = self.cell([old, *(value for value in seen if value is not old and self.rng.random() < 0.8), x], old)
            self.build.define(state, new)
            results.append(new)
            seen.append(new)
        return concatenate(results, 0)

    def cell(self, sources, old):
        (width,), gates = old.shape, int(self.rng.integers(1, 4))
        form = self.pick(["joined", "summed", "separate"])
        if form == "separate":
            parts = [add_all(self.dense(x, width) for x in sources[:2]) for _ in range(gates)]
        else:
            joined = [concatenate(sources, 0)] if form == "joined" else sources
            z = add_all(self.dense(x, gates * width) for x in joined)
            parts = [z.slice(0, n * width, (n + 1) * width) for n in range(gates)]
        new = self.squash(parts[0])
        if gates > 1:
            keep = parts[1].map("sigmoid")
            new = keep * old + (1 - keep) * new
        return new * self.squash(parts[2]) if gates > 2 else new

    def attention(self, encoded):
        def unpack(x):
            return x.gather_rows(Padded(SOURCE)).regroup(BATCH, (SOURCE.longest, *x.shape))

        values, valid, size = unpack(encoded), unpack(encoded.slice(0, 0, 1).full(1)), self.pick(WIDTHS)
        keys = self.dense(values, size)

        def attend(state):
            scores = self.dense((keys + self.dense(state, size)).map("tanh"), 1)
            weights = softmax(valid.select(scores, -1e4), 0)
            return (weights * values).sum([0]).reshape(encoded.shape)

        return attend

    def convolution(self, x):
        image = self.dense(x, 24).reshape((2, 2, 6))
        y = image.apply(Correlate((0, 1, 3), 3), self.input(NONE, 2, 7, 2, 3))
        return y.apply(Strided(Lattice((2, 19), (1, 2), 1))).sum([0]).reshape((19,)).map("tanh")

    def outputs(self):
        encoded = self.recurrence(self.frames(SOURCE))
        if self.sometimes("convolution", 0.15):
            encoded = self.convolution(encoded)
        if self.sometimes("a second layer", 0.3):
            encoded = self.recurrence(encoded)
        summary = encoded.gather_rows(Frame(SOURCE, self.pick([0, -1])))
        if self.sometimes("pooling over time", 0.3):
            summary = summary + encoded.reduce_rows("add", Owner(SOURCE))
        if self.sometimes("attention"):
            return [self.recurrence(self.frames(TARGET), self.attention(encoded)), summary]
        if self.sometimes("a decoder"):
            return [self.recurrence(concatenate([self.frames(TARGET), summary.broadcast_rows(TARGET)], 0))]
        return [encoded, summary.total()]


def softmax(x, axis):
    shifted = (x - x.reduce("max", [axis])).map("exp")
    return shifted / shifted.sum([axis])
