"""One row of the table of operations. Data is an array, or for a variable with a sequence axis a list of them."""

from dataclasses import dataclass, field

import numpy as np

import plait as C

LENGTHS = (3, 1, 4)


@dataclass
class Case:
    """`build` takes variables. `meaning` takes a sample or a sequence of each in NumPy, or if `whole` the batches."""

    build: object
    meaning: object
    shapes: tuple = ((2, 3),)
    low: float = -2
    high: float = 2
    whole: bool = False
    shared: tuple = ()
    """The operands that have no dynamic axes."""
    frames: tuple = ()
    """The operands that are sequences."""
    given: dict = field(default_factory=dict)
    """Data for the operands, such as labels, that are neither drawn nor varied."""
    training: bool | None = None
    """Whether `meaning` is that of training or of evaluation, if they differ."""
    free: bool = True
    """Whether the first static axis of the operands that have a batch may be free."""
    deferred: bool = True
    """Whether it can be written on placeholders."""
    values_only: str = ""
    """Why its derivatives are not those of its values."""

    def variables(self, free=False):
        def variable(n, shape):
            axes = C.Axis.default_input_variable_dynamic_axes()[: 0 if n in self.shared else 1 + (n in self.frames)]
            declared = (C.FreeDimension, *shape[1:]) if free and shape and axes else shape
            return C.input_variable(declared, np.float64, needs_gradient=True, dynamic_axes=axes)

        return [variable(n, shape) for n, shape in enumerate(self.shapes)]

    def _draw(self, n, numbers):
        if n in self.frames:
            return [numbers((length, *self.shapes[n])) for length in LENGTHS]
        return numbers(self.shapes[n] if n in self.shared else (len(LENGTHS), *self.shapes[n]))

    def data(self, rng):
        drawn = [self._draw(n, lambda shape: rng.uniform(self.low, self.high, shape)) for n in range(len(self.shapes))]
        return [self.given.get(n, each) for n, each in enumerate(drawn)]

    def direction(self, rng):
        return [self._draw(n, np.zeros if n in self.given else rng.standard_normal) for n in range(len(self.shapes))]

    def expected(self, data):
        """The result for each sample or sequence, or if `whole` just as `meaning` gives it."""
        if self.whole:
            return self.meaning(*data)
        samples = ([a if n in self.shared else a[row] for n, a in enumerate(data)] for row in range(len(LENGTHS)))
        return [np.asarray(self.meaning(*sample), float) for sample in samples]


def flat(data):
    return np.concatenate([flat(each) for each in data]) if isinstance(data, list) else np.ravel(data).astype(float)


def moved(data, distance, direction):
    if isinstance(data, list):
        return [moved(a, distance, d) for a, d in zip(data, direction, strict=True)]
    return data + distance * direction
