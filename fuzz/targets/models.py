"""Models in CNTK's two formats and in ONNX, and checkpoints."""

import contextlib
import functools
import math
from pathlib import Path

import numpy as np

import plait as P
from fuzz import mutations
from fuzz.targets import TESTS, Target, samples, saved
from plait.formats.schema import dictionary_message
from plait.graph.node import nodes_under

_LARGEST_SEED, _LARGEST_EVALUATED = 20_000, 10_000


def evaluate(model):
    """Run a model on ones, unless it is large: a small file may rightly describe much work."""
    variables = [*model.arguments, *(x for node in nodes_under(model._node) for x in node.outputs)]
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
    files = samples("files/fixtures/cntk_nested*.model", "files/fixtures/cntk_user*.model", "train/data/*_adam")
    files += samples("train/data/*adam.ckp") * 10
    return [_unsealed(data) for data in [*files, *_catalogue(P.Function.save)]]


def _model(data):
    from train.record import Regression

    if b"Learners" not in data:
        return evaluate(P.load_model(data))
    run = Regression("adam")
    saved("checkpoint.ckp", data)
    run.trainer.restore_from_checkpoint("checkpoint")
    run.train([0])


def _model_and_checkpoint_seeds():
    saved("checkpoint", (TESTS / "train/data/cntk_adam").read_bytes())
    return _model_seeds()


def _legacy_seeds():
    return [*samples("files/fixtures/*legacy*.model"), *_catalogue(P.debugging.save_as_legacy_model)]


def _onnx_seeds():
    exported = _catalogue(lambda model, path: model.save(path, format=P.ModelFormat.ONNX))
    return [*samples("importing/recorded/*.onnx", "export/*.onnx"), *exported]


def _mutate_onnx(*arguments):
    import onnx

    return mutations.protobuf(onnx.ModelProto, *arguments)


MODEL = Target(
    _model_and_checkpoint_seeds,
    _model,
    functools.partial(mutations.protobuf, dictionary_message()),
    ("plait.formats.records", "plait.formats.loading", "plait.formats.operations", "plait.ops", "plait.train"),
)
LEGACY = Target(
    _legacy_seeds,
    lambda data: evaluate(P.load_model(data)),
    mutations.binary,
    ("plait.formats.legacy", "plait.formats.operations"),
)
ONNX = Target(
    _onnx_seeds,
    lambda data: evaluate(P.load_model(data, format=P.ModelFormat.ONNX)),
    _mutate_onnx,
    ("plait.formats.onnx.importing", "plait.formats.onnx.origin"),
)
