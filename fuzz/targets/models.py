"""Models in CNTK's two formats and in ONNX, and checkpoints."""

import contextlib
import functools
import math
from pathlib import Path

import numpy as np
from train.record import Regression

import plait as P
from fuzz import mutations
from fuzz.targets import Target, samples, saved
from plait._src.cntk.brainscript.network import Network
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.legacy.network import read_network, write_network
from plait._src.formats.schema import dictionary_message
from plait._src.model.graph.node import sources

_LARGEST_SEED, _LARGEST_EVALUATED = 20_000, 10_000
_CHECKPOINT = samples("train/data/cntk_adam", "train/data/cntk_adam.ckp")


def evaluate(model):
    """Run a model on ones, unless it is large: a small file may rightly describe much work."""
    variables = postorder(model.outputs, sources)
    if model.placeholders or any(math.prod(max(n, 3) for n in x.shape) > _LARGEST_EVALUATED for x in variables):
        return
    shapes = {x: (2,) * len(x.dynamic_axes) + tuple(3 if n < 0 else n for n in x.shape) for x in model.arguments}
    model.eval({x: np.ones(shape, x.dtype) for x, shape in shapes.items()})


def _catalogue(save):
    """The tests' networks, which between them use every operation, with each output as a model of its own."""
    from files.catalogue import NETWORKS, build

    for name in NETWORKS:
        for output in build(name)[0].outputs:
            with contextlib.suppress(P.PlaitError):
                save(P.combine([output]), "seed")
                if len(data := Path("seed").read_bytes()) < _LARGEST_SEED:
                    yield data


def _unsealed(data):
    """Without Plait's version and checksum, a file is read as one of CNTK's, and can be changed freely."""
    message = dictionary_message().FromString(data)
    if message.entries[0].key == "plait_format":
        del message.entries[0], message.entries[-1]
    return message.SerializeToString()


def _model_seeds():
    files = samples("files/fixtures/cntk_nested*.model", "files/fixtures/cntk_user*.model")
    files += samples("train/data/*_adam", "train/data/*_adam.ckp", "brainscript/fixtures/*.model") * 5
    return [_unsealed(data) for data in [*files, *_catalogue(P.Function.save)]]


def _model(data):
    """Either file of a checkpoint is restored, beside a sound copy of the other."""
    if b"brainScript" in data:
        return evaluate(Network.load(saved("model", data)).function)
    if b"Learners" not in data and b"aggregateLoss" not in data:
        return evaluate(P.load_model(data))
    model, state = _CHECKPOINT
    saved("checkpoint", model if b"Learners" in data else data)
    saved("checkpoint.ckp", data if b"Learners" in data else state)
    run = Regression("adam")
    run.trainer.restore_from_checkpoint("checkpoint")
    run.train([0])


def _legacy_seeds():
    files = samples("files/fixtures/*legacy*.model", "brainscript/fixtures/*.legacy")
    return [*files, *_catalogue(P.debugging.save_as_legacy_model)]


def _mutate_legacy(data, rng, seeds, havoc):
    """Change a node's kind, inputs or settings, or else some bytes."""
    with contextlib.suppress(Exception):  # The input may be unreadable already, and a number too large to write.
        network, donor = read_network(data), rng.choice([*read_network(rng.choice(seeds)).nodes.values()])
        node, choice = rng.choice([*network.nodes.values()]), rng.randrange(5)
        if choice == 0:
            node.kind, node.payload = donor.kind, donor.payload
        elif choice == 1:
            at = rng.randrange(len(node.inputs) + 1)
            node.inputs[at : at + rng.randrange(2)] = rng.sample([*network.nodes], rng.randrange(2))
        elif choice < 4:
            node.payload = mutations.value(node.payload, rng, havoc)
        if choice < 4:
            return b"".join(write_network(network))
    return mutations.binary(data, rng, seeds, havoc)


def _onnx_seeds():
    exported = _catalogue(lambda model, path: model.save(path, format=P.ModelFormat.ONNX))
    return [*samples("importing/recorded/*.onnx", "export/*.onnx"), *exported]


def _standard_cases():
    """The onnx package's small model of each operator, with its shapes and axes as initializers."""
    from onnx import numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    cases = [case for case in collect_testcases(None) if "_expanded" not in case.name]
    for case in cases:
        for declared, x in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
            if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "ifb" and x.size < 9 and x.ndim < 2:
                case.model.graph.initializer.append(numpy_helper.from_array(np.asarray(x), declared.name))
    return [case.model.SerializeToString() for case in cases if case.model.ByteSize() < _LARGEST_SEED]


def _mutate_onnx(*arguments):
    import onnx

    return mutations.protobuf(onnx.ModelProto, *arguments)


MODEL = Target(
    _model_seeds,
    _model,
    functools.partial(mutations.protobuf, dictionary_message()),
    (
        "plait._src.formats.records",
        "plait._src.formats.loading",
        "plait._src.formats.operations",
        "plait._src.model.ops",
        "plait._src.training",
    ),
)
LEGACY = Target(
    _legacy_seeds,
    lambda data: evaluate(P.load_model(data)),
    _mutate_legacy,
    ("plait._src.formats.legacy", "plait._src.formats.operations"),
)
ONNX = Target(
    _onnx_seeds,
    lambda data: evaluate(P.load_model(data, format=P.ModelFormat.ONNX)),
    _mutate_onnx,
    ("plait._src.formats.onnx.importing", "plait._src.formats.onnx.origin"),
    more_seeds=_standard_cases,
)
