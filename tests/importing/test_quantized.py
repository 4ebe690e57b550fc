"""What ONNX Runtime's quantisers write: close to its results, and with the gradients of the original."""

import numpy as np
import pytest
from click.testing import CliRunner

import plait as P
from plait._src.cli import main
from support.onnx_models import assert_agrees, evaluated, exported, imported, in_runtime, normal, onnx, parsed

quantization = pytest.importorskip("onnxruntime.quantization")


def weights(**shapes):
    return {name: normal(*shape, seed=seed) / 3 for seed, (name, shape) in enumerate(shapes.items(), 1)}


def with_runtime_domain(graph, **initializers):
    model = parsed(graph, 17, **initializers)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def recurrent(direction, count):
    text = f"""g (float[t, n, 5] x, int32[n] lengths) => (float[t, {count}, n, 4] y)
        {{ y = LSTM<hidden_size=4, direction="{direction}">(x, W, R, B, lengths) }}"""
    shapes = {"W": (count, 16, 5), "R": (count, 16, 4), "B": (count, 32)}
    return text, weights(**shapes), {"x": normal(6, 3, 5), "lengths": np.int32([6, 2, 4])}


IDS, MASK = np.int32([[3, 1, 6, 0], [2, 2, 5, 4]]), np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
MODELS = {
    "products": (
        "g (float[n, t, 6] x) => (float[n, 3] y) { a = MatMul(x, U) h = Tanh(a) m = ReduceMean<axes=[1], keepdims=0>(h)"
        " y = Gemm<transB=1>(m, V, b) }",
        weights(U=(6, 8), V=(3, 8), b=(3,)),
        {"x": normal(3, 4, 6)},
    ),
    "convolutions": (
        "g (float[n, 2, t] x) => (float[n, 4, ?] y) { a = Conv<pads=[1, 1]>(x, K, b) h = Tanh(a)"
        " y = Conv<group=2, strides=[2]>(h, L) }",
        weights(K=(4, 2, 3), b=(4,), L=(4, 2, 3)),
        {"x": normal(3, 2, 9)},
    ),
    "a tied embedding": (
        "g (int32[n, t] x) => (float[n, t, 7] y) { e = Gather(E, x) h = Tanh(e) T = Transpose(E) y = MatMul(h, T) }",
        weights(E=(7, 5)),
        {"x": IDS},
    ),
    "a product in a loop": (
        """g (float[t, n, 4] x, float[n, 4] first) => (float[n, 4] y) { y = Scan(first, x) <num_scan_inputs=1,
        body = step (float[n, 4] h, float[n, 4] a) => (float[n, 4] new)
        { p = MatMul(h, R) s = Add(p, a) new = Tanh(s) }> }""",
        weights(R=(4, 4)),
        {"x": normal(3, 2, 4), "first": normal(2, 4)},
    ),
    "LSTM": recurrent("forward", 1),
    "bidirectional LSTM": recurrent("bidirectional", 2),
    "a fused transformer": (
        """g (int32[n, t] x, int32[n, t] kinds, int32[n, t] mask) => (float[n, t, 8] y) <float[n, t, 8] e> {
        e, lengths = com.microsoft.EmbedLayerNormalization<epsilon=1e-5>(x, kinds, E, positions, K, g, b, mask)
        a = com.microsoft.Attention<num_heads=2>(e, W, c, lengths)
        s = com.microsoft.SkipLayerNormalization(a, e, g2, b2) y = com.microsoft.BiasGelu(s, b3) }""",
        weights(E=(7, 8), positions=(5, 8), K=(2, 8), g=(8,), b=(8,), W=(8, 24), c=(24,), g2=(8,), b2=(8,), b3=(8,)),
        {"x": IDS, "kinds": IDS % 2, "mask": MASK},
    ),
}
OPTIONS = {
    "signed": {"reduce_range": True},  # Without it, ONNX Runtime's sums overflow on some processors.
    "unsigned": {"weight_type": quantization.QuantType.QUInt8},
    "by channel": {"per_channel": True, "reduce_range": True},
}


def quantized(model, folder, **options):
    onnx.save(model, folder / "plain.onnx")
    extras = {"EnableSubgraph": True, "MatMulConstBOnly": False}
    quantization.quantize_dynamic(folder / "plain.onnx", folder / "small.onnx", extra_options=extras, **options)
    return onnx.load(folder / "small.onnx")


def gradients(function, feed):
    """Their elements in order of size, since the quantiser transposes some weights."""
    data = {x: feed[x.name] for x in function.arguments}
    found = P.reduce_sum(P.sin(function + 1)).grad(data, function.parameters)
    found = found if isinstance(found, dict) else {function.parameters[0]: found}
    return {p.name.split("_")[0]: np.sort(found[p], axis=None) for p in function.parameters}


def assert_tunes_like(small, plain, feed):
    found, expected = gradients(imported(small), feed), gradients(imported(plain), feed)
    assert found.keys() == expected.keys()
    for name, gradient in expected.items():
        assert np.linalg.norm(found[name] - gradient) < 0.2 * np.linalg.norm(gradient), name


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_dynamic_quantisation(name, options, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    text, arrays, feed = MODELS[name]
    plain = with_runtime_domain(text, **arrays)
    small = quantized(plain, tmp_path, **options)
    assert any(tensor.name.endswith("_quantized") for tensor in small.graph.initializer)
    tolerance = 5e-3 if "LSTM" in name else 1e-5
    np.testing.assert_allclose(evaluated(imported(small), feed), in_runtime(small, feed), atol=tolerance)
    assert_tunes_like(small, plain, feed)


@pytest.mark.parametrize("name", ["convolutions", "bidirectional LSTM"])
def test_tuning_and_exporting(name, tmp_path):
    text, arrays, feed = MODELS[name]
    function = imported(quantized(with_runtime_domain(text, **arrays), tmp_path))
    loss = P.reduce_mean(P.square(function))
    trainer = P.Trainer(None, loss, P.adam(function.parameters, 0.01, 0.9))
    (before,) = evaluated(function, feed)
    for _ in range(30):
        trainer.train_minibatch({x: feed[x.name] for x in function.arguments})
    (after,) = in_runtime(exported(function, tmp_path), feed)
    assert np.square(after).mean() < np.square(before).mean() / 3
    np.testing.assert_allclose(after, evaluated(function, feed)[0], atol=5e-3)


def test_the_command_can_be_told_to_allow_for_rounding(tmp_path):
    text, arrays, _ = recurrent("forward", 1)
    quantized(
        with_runtime_domain(text.replace("t,", "20,").replace("n,", "3,").replace(", lengths)", ")"), **arrays),
        tmp_path,
    )
    command = ["convert", str(tmp_path / "small.onnx"), str(tmp_path / "again.onnx")]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 1 and "--tolerance" in result.output and not (tmp_path / "again.onnx").exists()
    result = CliRunner().invoke(main, [*command, "--tolerance", "0.05"])
    assert result.exit_code == 0 and "largest difference" in result.output, result.output


def test_static_quantisation_in_pairs(tmp_path):
    text, arrays, feed = MODELS["convolutions"]

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": feed["x"] * scale} for scale in (1, 1.1)])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(plain := with_runtime_domain(text, **arrays), tmp_path / "plain.onnx")
    quantization.quantize_static(tmp_path / "plain.onnx", tmp_path / "small.onnx", Reader(), per_channel=True)
    assert_tunes_like(onnx.load(tmp_path / "small.onnx"), plain, feed)


def test_gradients_pass_through_rounding_but_not_past_the_range():
    model = parsed(
        """g (float[n, 4] x) => (float[4, n] y)
        { q = QuantizeLinear(x, scale, zero) t = Transpose(q) y = DequantizeLinear(t, scale, zero) }""",
        scale=np.array(0.5, np.float32),
        zero=np.array(2, np.uint8),
    )
    x, data = P.input_variable(4, needs_gradient=True), np.float32([[-3, -1, 0.7, 200]])
    assert_agrees(model, {"x": data})
    assert imported(model)(x).grad({x: data}).tolist() == [[0, 1, 1, 0]]


INTEGERS = {
    "W": np.int8(normal(4, 3) * 20),
    "scales": np.float32([0.01, 0.02, 0.03]),
    "zeros": np.int8([1, 0, -2]),
    "b": normal(3),
}
FUSED = {
    "y = com.microsoft.DynamicQuantizeMatMul(x, W, scales, zeros, b)": {"W", "b"},
    "q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.MatMulIntegerToFloat(q, W, s, scales, z, zeros, b)": {
        "W",
        "b",
    },
    "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, W, z, zeros) f = Cast<to=1>(p) both = Mul(scales, s)"
    " y = Mul(both, f)": {"W"},
    "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, W, z, zeros) f = Cast<to=1>(p) g = Mul(f, s)"
    " y = Mul(g, scales)": {"scales"},
}


@pytest.mark.parametrize(("body", "learned"), FUSED.items(), ids=range(len(FUSED)))
def test_other_spellings_of_a_product(body, learned):
    model = with_runtime_domain(f"g (float[n, 4] x) => (float[n, 3] y) {{ {body} }}", **INTEGERS)
    function, x = imported(model), P.input_variable(4, needs_gradient=True)
    assert {p.name for p in function.parameters} == learned
    for data in normal(5, 4), np.zeros((1, 4), np.float32):
        assert_agrees(model, {"x": data}, function)
    matrix = (INTEGERS["W"] - INTEGERS["zeros"]) * INTEGERS["scales"]
    np.testing.assert_allclose(function(x).grad({x: normal(5, 4)}), [matrix.sum(1)] * 5, atol=1e-5)


ATTENTIONS = {
    "a mask of keys": ("", "mask", MASK),
    "a mask for each query": ("", "mask", np.tril(np.ones((2, 4, 4), np.int32))),
    "ends and starts": (", scale=0.3", "mask", np.int32([4, 3, 1, 0])),
    "a causal mask": (", unidirectional=1", "mask", MASK),
    "the past": (", unidirectional=1", ", past", MASK),
    "unequal widths and a bias": (", qkv_hidden_sizes=[6, 6, 12]", ", , bias", MASK),
}


@pytest.mark.parametrize(("attributes", "inputs", "mask"), ATTENTIONS.values(), ids=ATTENTIONS)
def test_fused_attention(attributes, inputs, mask, monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "reference")
    present = "past" in inputs
    model = with_runtime_domain(
        f"""g (float[2, t, 8] x) => (float[2, t, ?] y {", float[2, 2, 2, ?, 4] present" if present else ""})
        {{ y {", present" if present else ""} =
        com.microsoft.Attention<num_heads=2 {attributes}>(x, W, b, {inputs}) }}""",
        mask=mask,
        **weights(W=(8, 24), b=(24,), past=(2, 2, 2, 3, 4), bias=(2, 2, 4, 4)),
    )
    assert_agrees(model, {"x": normal(2, 4, 8)})


@pytest.mark.parametrize(
    "call", ["Gelu(x)", "FastGelu(x, b)", "QuickGelu(x)", "FusedMatMul<transB=1, alpha=0.5>(x, W)"]
)
def test_other_fused_operators(call):
    text = f"g (float[n, 3] x) => (float[n, 3] y) {{ y = com.microsoft.{call} }}"
    assert_agrees(with_runtime_domain(text, **weights(W=(3, 3), b=(3,))), {"x": normal(2, 3)})
