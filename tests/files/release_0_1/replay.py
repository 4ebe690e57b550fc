"""What the recorder and the tests both do with a file, through the public API alone."""

import json
import tarfile
from pathlib import Path

import numpy as np
import scipy.sparse

import cntk as C

FOLDER = Path(__file__).parent


def read_archive(kind):
    """The files by name, and what the release computed from them."""
    with tarfile.open(FOLDER / f"{kind}.tar.gz") as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}
    return files, json.loads(files.pop("results.json"))


def numbers(*shape, seed=0):
    return np.sin(np.arange(1, np.prod(shape) + 1) ** 2 + seed).reshape(shape)


def to_json(value):
    """A batch of sequences is a list of arrays, and stays one."""
    if isinstance(value, list):
        return [to_json(sequence) for sequence in value]
    array = value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)
    return {"dtype": array.dtype.name, "shape": array.shape, "elements": [float(str(x)) for x in array.flat]}


def from_json(stored, convert=np.asarray):
    if isinstance(stored, list):
        return [from_json(sequence, convert) for sequence in stored]
    return convert(np.array(stored["elements"], stored["dtype"]).reshape(stored["shape"]))


def feed(model, inputs):
    return {
        x: from_json(inputs[x.name], scipy.sparse.csr_matrix if x.is_sparse else np.asarray) for x in model.arguments
    }


def outputs(model, inputs):
    _, values = model.forward(feed(model, inputs), model.outputs)
    return [values[y] for y in model.outputs]


def leaves(model):
    """Inputs by name and parameters by uid, since the parameters of layers share their names."""
    return {x.name: x for x in model.arguments} | {x.uid: x for x in model.parameters}


def cotangent(value):
    """Uneven, so that a gradient which lands on the wrong element shows."""
    if isinstance(value, list):
        return [cotangent(sequence) for sequence in value]
    return (1.5 + numbers(*value.shape)).astype(value.dtype)


def gradients(model, inputs, position, keys):
    """Of one output at a time, so that a NaN from one cannot hide the gradient of another."""
    y, known = model.outputs[position], leaves(model)
    state, values = model.forward(feed(model, inputs), [y], [y])
    found = model.backward(state, {y: cotangent(values[y])}, [known[key] for key in keys])
    return {key: found[known[key]] for key in keys}


LEARNERS = {
    "sgd": C.sgd,
    "momentum": lambda p, rate, **o: C.momentum_sgd(p, rate, 0.9, **o),
    "classic_momentum": lambda p, rate, **o: C.momentum_sgd(
        p, rate, C.momentum_as_time_constant_schedule(9), False, **o
    ),
    "nesterov": lambda p, rate, **o: C.nesterov(p, rate, 0.9, **o),
    "adagrad": C.adagrad,
    "adadelta": lambda p, rate, **o: C.adadelta(p, rate, 0.8, 1e-3, **o),
    "rmsprop": lambda p, rate, **o: C.rmsprop(p, rate, 0.9, 1.5, 0.6, 0.05, 0.01, **o),
    "fsadagrad": lambda p, rate, **o: C.fsadagrad(p, rate, 0.9, **o),
    "adam": lambda p, rate, **o: C.adam(p, rate, 0.9, **o),
    "adamax": lambda p, rate, **o: C.adam(p, rate, 0.9, False, 0.8, epsilon=1e-3, adamax=True, **o),
}
RATES = {
    "plain": lambda: (0.1, {}),
    "list": lambda: ([0.1, 0.05, 0.02], {"epoch_size": 5}),
    "per_sample": lambda: (C.learning_parameter_schedule_per_sample([0.03, 0.02, 0.01], epoch_size=5), {}),
    "per_minibatch": lambda: (C.learning_rate_schedule(0.1, C.UnitType.minibatch), {}),
    "sized": lambda: (0.1, {"minibatch_size": 4, "l2_regularization_weight": 0.1}),
    "ignore": lambda: (0.1, {"minibatch_size": C.learners.IGNORE}),
}


class Training:
    """A regression whose minibatches differ in size, so that each unit of the rate gives other numbers."""

    def __init__(self, name):
        learner, rate = name.split("-")
        self.x, self.y = C.input_variable(3, name="x"), C.input_variable(2, name="y")
        self.parameters = [
            C.parameter(init=numbers(3, 2).astype(np.float32), name="W"),
            C.parameter(init=numbers(2, seed=1).astype(np.float32), name="b"),
        ]
        model = C.times(self.x, self.parameters[0]) + self.parameters[1]
        schedule, options = RATES[rate]()
        self.trainer = C.Trainer(
            model, C.squared_error(model, self.y), [LEARNERS[learner](self.parameters, schedule, **options)]
        )

    def train(self, steps):
        """The parameters afterwards, as one list."""
        for step in steps:
            size = 2 + step % 3
            x, y = numbers(size, 3, seed=step), numbers(size, 2, seed=step + 9)
            self.trainer.train_minibatch({self.x: x.astype(np.float32), self.y: y.astype(np.float32)})
        return [float(x) for parameter in self.parameters for x in parameter.value.flat]
