"""A version 1 language model whose criterion chooses a class, and then a word of that class."""

import numpy as np
from scipy.special import log_softmax

import cntk
from plait._src.engine.ir.types import FLOAT32
from plait._src.formats.legacy.network import LegacyNode, Network, write_network

RANDOM = np.random.default_rng(0)
WORD_WEIGHTS, CLASS_WEIGHTS, HIDDEN = (RANDOM.normal(size=shape).astype("f") for shape in [(5, 4), (4, 3), (3, 4)])
LABELS = np.float32([[1, 0, 0, 2], [2, 1, 2, 4], [4, 2, 4, 5]])
"""The word, its class, and the first word of that class and of the next."""


def data(name, size):
    payload = {"rows": size, "columns": 0, "shape": (size,), "axis": "", "rate": 0}
    return LegacyNode("InputValue", name, FLOAT32, payload)


def parameter(name, value):
    return LegacyNode("LearnableParameter", name, FLOAT32, {"rate": 1, "shape": value.shape, "value": value})


def node(kind, name, *inputs):
    return LegacyNode(kind, name, FLOAT32, {"outputRank": 1}, list(inputs))


def test_a_scaled_criterion_has_the_value_of_its_formula(tmp_path):
    nodes = [
        data("labels", 4),
        data("hidden", 4),
        parameter("words", WORD_WEIGHTS),
        parameter("classes", CLASS_WEIGHTS),
        parameter("half", np.float32([[0.5]])),
        node("Times", "scores", "classes", "hidden"),
        node("ClassBasedCrossEntropyWithSoftmax", "entropy", "labels", "hidden", "words", "scores"),
        node("Times", "cost", "half", "entropy"),
    ]
    path = tmp_path / "classes.model"
    path.write_bytes(b"".join(write_network(Network({x.name: x for x in nodes}, ["cost"]))))
    model = cntk.load_model(path)
    feed = {"labels": [LABELS], "hidden": [HIDDEN]}

    wanted = 0
    for (word, group, first, end), hidden in zip(LABELS.astype(int), HIDDEN, strict=True):
        wanted -= log_softmax(WORD_WEIGHTS[first:end] @ hidden)[word - first]
        wanted -= log_softmax(hidden @ CLASS_WEIGHTS)[group]
    np.testing.assert_allclose(np.squeeze(model.eval({x: feed[x.name] for x in model.arguments})), wanted / 2, 1e-5)
