"""One-line BrainScript networks on awkward data, and the figures by which they are compared with CNTK's executable.

A case is an expression. It may use the names in `OPERANDS`, whose steps are the columns of a parameter, so that each
step has a gradient, and those in `INPUTS`. Its minibatch has three sequences, or single steps if it ends in `# frames`.
"""

import re
import zlib
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

import plait as C

TABLE = Path(__file__).parents[1] / "brainscript" / "fixtures" / "nodes.tsv"
STEPS = 7


def draw(name, *shape):
    """NumPy promises that this generator's numbers never change."""
    return np.random.RandomState(zlib.crc32(name.encode())).normal(size=shape)


def column(*numbers):
    return np.reshape(numbers, (-1, 1)).astype(float)


ONE_HOT = np.eye(3)[[0, 2, 1, 1, 0, 2, 1]]
WEIGHTED = np.array([[0, 0, 0], [0, 2, 0], [0.2, 0.3, 0.5], [1, 0, 1], [0.1, 0.1, 0], [0, -1, 0], [0.5, 0.5, 0]])
OPERANDS = {
    "v": draw("v", STEPS, 3),
    "w": draw("w", STEPS, 3),
    "s": draw("s", STEPS, 1),
    "x": draw("x", STEPS, 2, 3),
    "cube": draw("cube", STEPS, 2, 3, 2),
    "p": 1 / (1 + np.exp(draw("p", STEPS, 3))),
    "big": 400 * draw("big", STEPS, 3),
    "tie": draw("tie", STEPS, 3).round().clip(-1, 1),
    "half": (2 * draw("half", STEPS, 3)).round() / 2,
    "image": draw("image", STEPS, 2, 4, 5),
    "tiles": draw("tiles", STEPS, 2, 4, 5).round().clip(-1, 1),
    "volume": draw("volume", STEPS, 2, 3, 3, 4),
}
INPUTS = {
    "step": np.eye(STEPS),
    "y": ONE_HOT,
    "soft": WEIGHTED,
    "sparseY": ONE_HOT,
    "sparseSoft": WEIGHTED,
    "flag": column(1, 0, 0, 1, 1, 0, 1),
    "rare": column(0, 1, 0, 1, 0, 1, 0),
    "repeats": column(2, 0, 0.5, 0.5, 1, 0.5, 3),
    "ids": column(2, 0, 1, 1, 0, 2, 0),
    "gain": column(7, 3, 1, 0, 2, 0.5, 0),
    "query": column(0, 0, 0, 0, 1, 1, 1),
    "starts": np.eye(3)[[0, 0, 1, 1, 1, 0, 0]] * column(2, 1, 2, 1, 2, 2, 1),
    "words": np.array([[0, 0, 0, 2], [3, 1, 2, 4], [4, 2, 4, 5], [1, 0, 0, 2]], float)[[0, 1, 2, 3, 1, 0, 2]],
    "photo": draw("photo", STEPS, 2, 4, 6),
    "negative": draw("negative", STEPS, 2, 4, 6),
    "boxes": np.tile([[0, 0, 4, 3], [1, 1, 2, 3], [3, 2, 9, 9], [2, 2, 2, 2]], (STEPS, 1, 1)).astype(float),
}


def inputs_of(case):
    return {name: INPUTS[name] for name in INPUTS if name == "step" or name in re.findall(r"\w+", case)}


def lengths_of(case):
    return [1] * STEPS if case.endswith("# frames") else [4, 1, 2]


def script(case):
    """The members of a network. Its cost gives each element of the result a slope of its own."""
    lines = []
    for name, steps in inputs_of(case).items():
        is_sparse = str(name.startswith("sparse")).lower()
        lines.append(f"{name} = Input ({':'.join(map(str, steps.shape[:0:-1]))}, sparse = {is_sparse})")
    for name, steps in OPERANDS.items():
        if name in re.findall(r"\w+", case):
            lines.append(f"{name}_ = ParameterTensor {{{':'.join(map(str, steps.shape[::-1]))}}}")
            lines.append(f"{name} = Times ({name}_, step, outputRank = {steps.ndim - 1})")
    lines += [f"r = {case.removesuffix('# frames')}", "out = Pass (r, tag = 'output')", "spare_ = Parameter (1, 7)"]
    lines.append("cost = Plus (SumElements (Sin (out + 0.3)), SumElements (spare_ * step), tag = 'criterion')")
    return "\n".join(lines)


def parameter_value(name, size):
    """A parameter is known only by its name, so the names must be CNTK's too."""
    return OPERANDS[name[:-1]].ravel() if name[:-1] in OPERANDS else 0.6 * draw(name, size)


def digest(arrays):
    """One number that depends on every element of the named arrays, and on where it is."""
    return sum(np.ravel(array) @ draw(f"weights of {name}", np.size(array)) for name, array in arrays.items())


def measure(network, case):
    """The result's shape as BrainScript writes it, its values, and the gradients."""
    starts, feed = np.cumsum(lengths_of(case))[:-1], {}
    for name, steps in inputs_of(case).items():
        feed[network[name]] = [csr_matrix(x) if name.startswith("sparse") else x for x in np.split(steps, starts)]
    for statistic in network.pending_statistics:
        steps = INPUTS[statistic.source.name]
        is_mean = statistic.operation == "Mean"
        network.set_statistic(statistic, steps.mean(0) if is_mean else np.maximum(steps.var(0), 1e-10) ** -0.5)
    out, cost = (C.combine([network[name]]) for name in ("out", "cost"))
    parameters = cost.parameters
    for x in parameters:
        x.value = parameter_value(x.name, x.value.size).reshape(x.shape)

    values = out.eval({x: feed[x] for x in out.arguments})
    values = np.concatenate([np.ravel(x) for x in values]) if isinstance(values, list) else np.ravel(values)
    gradients = cost.grad({x: feed[x] for x in cost.arguments}, parameters)
    gradients = {x.name: np.ravel(gradients[x] if len(parameters) > 1 else gradients) for x in parameters}
    return ":".join(map(str, out.shape[::-1] or [1])), values, gradients
