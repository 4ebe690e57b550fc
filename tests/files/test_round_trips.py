"""Every operation survives saving, in both formats."""

import importlib
import pkgutil
from collections import Counter

import numpy as np
import pytest
from files.catalogue import NETWORKS, build, evaluate

import plait as P
from plait._src.engine.ir.traversal import postorder
from plait._src.formats.codes import Op
from plait._src.formats.operations import READERS, WRITERS
from plait._src.model.graph.node import Block, nodes_under
from plait._src.model.graph.operation import Combine, Operation
from plait._src.model.graph.user_operation import UserDefined
from plait._src.model.ops.leaves import CustomProxyOp

STRUCTURAL = {Block, Combine, UserDefined}
FROM_FILES_ONLY = {"PackedIndex", "GatherPacked", "ScatterPacked", "ConvolutionSequenceShape", "LegacyCrossEntropy"}
LOADED_AS_PARTS = {
    "integer_labels",
    "library",
    "nested_recurrence",
    "selections",
    "started_fold",
    "top_k",
    "reduced_axes",
    "batch_reductions",
}
NOT_IN_LEGACY_FORMAT = {
    *("automatic_crops", "cast", "derivatives", "distributions", "free_dimensions", "groups", "likes", "one_hot"),
    *("from_onnx", "integer_labels", "library", "pads", "random_likes", "retiming", "top_k", "transcript_losses"),
}


@pytest.fixture(autouse=True)
def _reference(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")


def operations(model):
    scopes = [model._node]
    for root in scopes:
        for node in nodes_under(root):
            scopes += [node.operation.body] if isinstance(node.operation, Block) else []
            yield type(node.operation)


def outline(variables):
    return [(x.uid, x.name, x.shape, x.dtype, x.dynamic_axes, x.is_sparse) for x in variables]


def test_every_operation_can_be_written():
    for module in pkgutil.walk_packages(P.__path__, "plait."):
        if module.name.startswith("plait._src.model."):
            importlib.import_module(module.name)
    classes = postorder([Operation], lambda kind: kind.__subclasses__())
    ours = [kind for kind in classes if kind.__module__.startswith("plait.")]
    concrete = {kind for kind in ours if kind.lower is not Operation.lower and not kind.__name__.startswith("_")}
    concrete = {kind for kind in concrete if kind in WRITERS or not kind.__subclasses__()} | {CustomProxyOp}
    assert concrete - STRUCTURAL == set(WRITERS)


def test_every_primitive_can_be_read():
    assert set(Op) - set(READERS) == {Op.Block, Op.Combine, Op.LatticeSequenceWithSoftmax}


def test_the_catalogue_has_every_operation():
    used = {kind for name in NETWORKS for kind in operations(build(name)[0])}
    assert {kind.__name__ for kind in set(WRITERS) - used} == {*FROM_FILES_ONLY, "CustomProxyOp"}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_loaded_network_is_the_saved_one(name, tmp_path):
    model, data = build(name)
    model.save(tmp_path / "first")
    once = P.load_model(tmp_path / "first")
    once.save(tmp_path / "second")
    twice = P.load_model((tmp_path / "second").read_bytes())
    for part in ("arguments", "parameters"):
        assert outline(getattr(twice, part)) == outline(getattr(model, part))
    assert [x[1:] for x in outline(twice.outputs)] == [x[1:] for x in outline(model.outputs)]
    if name not in LOADED_AS_PARTS:
        assert Counter(operations(twice)) == Counter(operations(model))
    for (got, got_lengths), (want, lengths) in zip(evaluate(twice, data), evaluate(model, data), strict=True):
        assert got_lengths == lengths
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_the_legacy_format_keeps_the_outputs_or_refuses(name, tmp_path):
    (model, data), path = build(name), tmp_path / "legacy"
    if name in NOT_IN_LEGACY_FORMAT:
        with pytest.raises(P.UnsupportedError, match="legacy format cannot hold"):
            P.debugging.save_as_legacy_model(model, path)
        assert not path.exists()
        return
    P.debugging.save_as_legacy_model(model, path)
    found = [values for values, _ in evaluate(P.load_model(path), data)]
    for want, _ in evaluate(model, data):
        assert any(got.shape == want.shape and np.allclose(got, want, atol=1e-5) for got in found)


def test_a_proxy_is_kept_though_it_cannot_run(tmp_path):
    P.custom_proxy_op("Quantized", (2, 3), np.float64, P.input_variable(4)).save(tmp_path / "model")
    loaded = P.load_model(tmp_path / "model")
    assert (loaded.shape, loaded.dtype, loaded.root_function.attributes["customOp"]) == (
        (2, 3),
        np.float64,
        "Quantized",
    )
