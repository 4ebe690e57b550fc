"""Which of a file's arrays are learned."""

import numpy as np
import pytest

import plait as P
from support.onnx_models import assert_agrees, evaluated, exported, imported, in_runtime, normal, onnx, parsed


def in_constant_nodes(graph, **arrays):
    nodes = [
        onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(array))
        for name, array in arrays.items()
    ]
    nodes += graph.node
    del graph.node[:]
    graph.node.extend(nodes)


def learned(model):
    return {p.name for p in imported(model).parameters}


def test_constant_nodes_are_judged_like_initializers(tmp_path):
    text = """g (float[n, 2, 3] x) => (float[n, 2, 6] y) {
        p = MatMul(x, "fc_0.w_0") b = BatchNormalization(p, "bn.w_0", "bn.b_0", "bn.w_1", "bn.w_2")
        s = Mul(b, "gain.w_0") e = Add(s, epsilon) m = Max(e, mask) y = Resize(m, , scales) }"""
    arrays = {"fc_0.w_0": normal(3, 3), "gain.w_0": normal(1), "epsilon": np.float32([1e-3])}
    arrays |= {name: np.float32([1, 2]) for name in ("bn.w_0", "bn.b_0", "bn.w_1", "bn.w_2")}
    arrays |= {"mask": np.float32([0, -np.inf, -np.inf]), "scales": np.float32([1, 1, 2])}
    model, feed = parsed(text), {"x": normal(4, 2, 3)}
    in_constant_nodes(model.graph, **arrays)
    assert learned(model) == learned(parsed(text, **arrays)) == {"fc_0.w_0", "bn.w_0", "bn.b_0", "gain.w_0"}
    function = imported(model)
    assert_agrees(model, feed, function)
    function.find_by_name("fc_0.w_0").value = normal(3, 3, seed=1)
    tuned = parsed(text, **arrays | {"fc_0.w_0": normal(3, 3, seed=1)})
    np.testing.assert_allclose(in_runtime(exported(function, tmp_path), feed), in_runtime(tuned, feed), atol=1e-5)


LOOP = """y = Loop({}, , x) <body = step (int64 i, bool go, float[?, 2] h) => (bool on, float[?, 2] new)
    {{ on = Identity(go) p = MatMul(h, inner) new = Tanh(p) }}>"""
BODIES = {
    "If": """m = ReduceSum<keepdims=0>(x) c = Cast<to=9>(m) y = If(c) <
        then_branch = a () => (float u) { u = MatMul(x, inner) }, else_branch = b () => (float v) { v = Neg(x) }>""",
    "a short Loop": LOOP.format("three"),
    "a long Loop": LOOP.format("twenty"),
    "Scan": """t = Unsqueeze(x, zero) y = Scan(x, t) <num_scan_inputs=1,
        body = step (float[?, 2] h, float[?, 2] a) => (float[?, 2] new) { p = MatMul(h, inner) new = Add(p, a) }>""",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_weight_in_a_body_is_one_parameter(body):
    def with_weight(weight):
        numbers = {"three": np.array(3), "twenty": np.array(20), "zero": np.array([0])}
        model = parsed(f"g (float[n, 2] x) => (float[n, 2] y) {{ {body} }}", **numbers)
        in_constant_nodes(next(each.g for each in model.graph.node[-1].attribute if each.g.node), inner=weight)
        return model

    weight, direction, x = np.eye(2, dtype=np.float32) + normal(2, 2) / 20, normal(2, 2, seed=1), normal(3, 2)
    function = imported(with_weight(weight))
    assert [p.name for p in function.parameters] == ["inner"]
    above, below = (in_runtime(with_weight(weight + step * direction), {"x": x})[0].sum() for step in (1e-3, -1e-3))
    slope = (function.grad({function.arguments[0]: x}, function.parameters) * direction).sum()
    assert slope == pytest.approx((above - below) / 2e-3, rel=1e-2)


@pytest.mark.parametrize("pattern", ["/layer/Constant_{}_output_0", "onnx::Add_{}", "{}", "p2o.helper.constant.{}"])
def test_tables_with_made_up_names_stay_unless_they_are_all_that_a_layer_has(pattern):
    mean, matrix, bias = (pattern.format(n) for n in range(3))
    text = f"""g (float[n, 2] x) => (float[n, 2] y)
        {{ c = Sub(x, "{mean}") p = MatMul(c, "{matrix}") q = Add(p, "{bias}") y = %s }}"""
    frozen, ordinary = parsed(text % "Relu(q)"), parsed(text % "MatMul(q, w)", w=normal(2, 2))
    for model in frozen, ordinary:
        in_constant_nodes(model.graph, **{mean: normal(2), matrix: normal(2, 2), bias: normal(2)})
    assert learned(frozen) == {matrix, bias}
    assert learned(ordinary) == {"w"}


def test_the_constants_of_a_function_stay():
    model = parsed(
        """g (float[n, 2] x) => (float[n, 2] y) { y = local.Shift(x) }
        <domain: "local", opset_import: ["": 21]>
        Shift (u) => (v) { table = Constant<value_floats=[1., 2.]>() v = Add(u, table) }"""
    )
    assert not learned(model)


def test_a_fourier_basis_stays_and_so_silence_can_be_trained_on():
    angles = 2 * np.pi * np.arange(9)[:, None, None] * np.arange(16) / 16
    model = parsed(
        """g (float[n, 1, t] x) => (float[n, 9, ?] y) { a = Conv(x, cosines) b = Conv(x, sines) c = Conv(x, filters)
        aa = Mul(a, a) bb = Mul(b, b) power = Add(aa, bb) size = Sqrt(power) y = Add(size, c) }""",
        cosines=np.float32(np.cos(angles) * np.hanning(16)),
        sines=np.float32(np.sin(angles) * np.hanning(16)),
        filters=normal(9, 1, 16),
    )
    function, silence = imported(model), np.zeros((1, 1, 20), np.float32)
    assert learned(model) == {"filters"}
    P.Trainer(None, P.reduce_sum(function), P.sgd(function.parameters, 0.1)).train_minibatch(silence)
    assert np.isfinite(evaluated(function, {"x": silence + 1})).all()
