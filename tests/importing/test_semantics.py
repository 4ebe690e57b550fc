"""Where ONNX differs from CNTK, and what the standard cases leave out: free sizes, old opsets, loops and names."""

import math

import numpy as np
import pytest

import plait as C
from support.onnx_models import assert_agrees, evaluated, imported, in_runtime, normal, onnx, parsed, random_feed


def test_edge_values_are_those_of_ieee_arithmetic(backend):
    model = parsed(
        """g (float[5] x, float[5] z) => (float[5] a, float[5] b, float[5] c, float[5] d, float[5] e)
        { a = Log(x) b = Sqrt(x) c = Div(x, z) d = Reciprocal(x) e = Max(x, c) }"""
    )
    assert_agrees(model, {"x": np.float32([0, -1, 2, 1e-30, np.inf]), "z": np.float32([0, 0, -0.0, 1, 2])})


@pytest.mark.parametrize(("kind", "tolerance"), [("float", 3e-7), ("double", 5e-14)])
def test_erf_and_its_slope(kind, tolerance):
    function = imported(parsed(f"g ({kind}[n] x) => ({kind}[n] y) {{ y = Erf(x) }}"))
    x = np.array([*np.linspace(-7, 7, 1401), 0, 1e-20, np.inf], function.dtype)
    np.testing.assert_allclose(function.eval(x), [*map(math.erf, x)], rtol=2 * tolerance)
    variable = C.input_variable((), function.dtype, needs_gradient=True)
    slopes = function(variable).grad({variable: x})
    np.testing.assert_allclose(slopes, 2 / math.sqrt(math.pi) * np.exp(-x * x), atol=100 * tolerance)


def test_integers_are_exact_and_truncate_and_wrap():
    model = parsed(
        """g (int64[4] a, int64[4] b, float[4] x) => (int64[4] q, int64[4] r, int64[4] p, uint8[4] w, int32[4] t)
        { q = Div(a, b) r = Mod(a, b) p = Mul(a, b) w = Cast<to=2>(a) t = Cast<to=6>(x) }"""
    )
    feed = {"a": np.array([-7, 7, 2**40 + 1, 300]), "b": np.array([2, -2, 3, 7]), "x": np.float32([-1.7, 1.7, 0.5, 9])}
    expected = [
        [-3, -3, (2**40 + 1) // 3, 42],
        [1, -1, 2, 6],
        [-14, -14, 3 * 2**40 + 3, 2100],
        [249, 7, 1, 44],
        [-1, 1, 0, 9],
    ]
    assert [result.tolist() for result in evaluated(imported(model), feed)] == expected


def test_large_integers_stay_integers_in_both_formats(tmp_path):
    model = parsed(
        """g (int64[n, 2] a, int32[n, 2] i, bool[n, 2] m) => (int64[n, 2] y, bool[n, 2] z)
        { s = Add(a, large) p = GatherElements<axis=1>(s, i) y = Where(m, p, a) e = Equal(s, large) z = Or(e, m) }""",
        large=np.array(2**60 + 1),
    )
    feed = {"a": np.array([[0, 2**53 + 1]]), "i": np.int32([[-1, 0]]), "m": np.array([[True, False]])}
    function = imported(model)
    function.save(tmp_path / "saved.model")
    function.save(tmp_path / "again.onnx", C.ModelFormat.ONNX, dynamic=True)
    for y, z in (
        evaluated(function, feed),
        evaluated(C.load_model(tmp_path / "saved.model"), feed),
        in_runtime(onnx.load(tmp_path / "again.onnx"), feed),
    ):
        np.testing.assert_array_equal(y, np.array([[2**60 + 2**53 + 2, 2**53 + 1]]), strict=True)
        np.testing.assert_array_equal(z, np.array([[True, False]]), strict=True)


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_narrow_integers_wrap(kind):
    model = parsed(
        f"""g ({kind}[3] a) => ({kind}[3] s, {kind}[3] p, {kind}[3] d, {kind}[3] n)
        {{ s = Add(a, a) p = Mul(a, a) d = Sub(s, p) n = BitwiseNot(a) }}"""
    )
    a = np.array([np.iinfo(kind).min, 100, np.iinfo(kind).max], kind)
    found = evaluated(imported(model), {"a": a})
    assert [x.tolist() for x in found] == [x.tolist() for x in (a + a, a * a, a + a - a * a, ~a)]


def test_tied_extremes_share_their_gradient():
    function = imported(parsed("g (float[n, 3] x) => (float[n, 1] y) { y = ReduceMax(x, axes) }", axes=np.array([1])))
    x = C.input_variable(3, needs_gradient=True)
    assert function(x).grad({x: np.float32([[2, 1, 2]])}).tolist() == [[0.5, 0, 0.5]]


FREE_SIZES = {
    "ends that pass the axis": "y = Slice(x, minus_five, seven, one)",
    "backward steps": "y = Slice(x, minus_one, minus_five, one, minus_two)",
    "half of the axis": "s = Shape<start=1, end=2>(x) h = Div(s, two) y = Slice(x, h, seven, one)",
    "a start that may be negative": "s = Shape<start=1, end=2>(x) h = Sub(two, s) y = Slice(x, h, seven, one, two)",
    "padding to a multiple": """s = Shape<start=1, end=2>(x) n = Neg(s) m = Mod(n, seven)
        p = Concat<axis=0>(one, m) y = Pad(x, p, , one)""",
    "wrapping": 'p = Concat<axis=0>(one, one) y = Pad<mode="wrap">(x, p, , one)',
    "reflecting to a multiple": """s = Shape<start=2>(x) m = Mod(s, two) p = Concat<axis=0>(one, m)
        y = Pad<mode="reflect">(x, p, , two)""",
    "a triangle below a size": "s = Shape<end=1>(x) n = Neg(s) k = Squeeze(n) y = Trilu(x, k)",
    "a product for each sample": "t = Transpose<perm=[0, 2, 1]>(x) y = MatMul(x, t)",
    "a product over the batch": 'y = Einsum<equation="btw,buw->tuw">(x, x)',
    "sums before each step": "a = Squeeze(one) y = CumSum<exclusive=1, reverse=1>(x, a)",
    "scattering": 'i = ArgMax<axis=1>(x) u = ReduceMin(x, one) y = ScatterElements<axis=1, reduction="add">(x, i, u)',
    "samples against each other": """t = Transpose<perm=[1, 0, 2]>(x) m = ReduceMean(t, one) u = Sub(t, m)
        y = Softmax<axis=1>(u)""",
    "joined batches": "y = Concat<axis=0>(x, x)",
    "a size as a number": "s = Size(x) f = Cast<to=1>(s) y = Div(x, f)",
    "sorting": "s = Shape<end=1>(x) v, i = TopK<axis=0>(x, s) f = Cast<to=1>(i) y = Add(v, f)",
    "same padding": 'y = AveragePool<kernel_shape=[3], strides=[2], auto_pad="SAME_LOWER">(x)',
    "a branch on a size": """s = Shape<end=1>(x) c = Greater(s, two)
        y = If(c) <then_branch = a () => (float u) { u = Neg(x) }, else_branch = b () => (float v) { v = Abs(x) }>""",
}


@pytest.mark.parametrize("body", FREE_SIZES.values(), ids=FREE_SIZES)
def test_free_sizes(body):
    numbers = {"one": 1, "two": 2, "seven": 7, "minus_one": -1, "minus_two": -2, "minus_five": -5}
    settings = {name: np.array([n]) for name, n in numbers.items()}
    model = parsed(f"g (float[b, t, w] x) => (float[?, ?, ?] y) {{ {body} }}", **settings)
    function, rng = imported(model), np.random.default_rng(0)
    for b, t, w in [(1, 1, 2), (3, 2, 5), (2, 6, 4), (4, 11, 3)]:
        assert_agrees(model, random_feed(model, rng, b=b, t=t, w=w), function)


def test_the_largest_of_nothing_is_minus_infinity_for_each_sample():
    model = parsed("g (float[n, 0] x) => (float[n, 1] y) { y = ReduceMax(x, axes) }", axes=np.array([1]))
    assert imported(model).eval(normal(2, 0)).tolist() == [[-np.inf], [-np.inf]]


def test_sizes_that_were_taken_to_be_equal_are_checked():
    function = imported(
        parsed("g (float[1, a] x, float[1, b] z) => (int64[2] s, float[1, ?] y) { y = Add(x, z) s = Shape(y) }")
    )
    with pytest.raises(ValueError, match="cannot reshape"):
        evaluated(function, {"x": normal(1, 1), "z": normal(1, 3)})


def test_an_index_past_its_axis_is_an_error():
    function = imported(
        parsed("g (float[2, 3] x, int64[2, 1] i) => (float[2, 1] y) { y = GatherElements<axis=1>(x, i) }")
    )
    with pytest.raises(ValueError, match="the index 3 is out of range"):
        evaluated(function, {"x": normal(2, 3), "i": [[3], [0]]})


def test_old_opsets_broadcast_along_an_axis_and_flatten_for_softmax():
    model = parsed(
        "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { s = Add<broadcast=1, axis=1>(x, b) y = Softmax(s) }",
        6,
        b=normal(3),
    )
    powers = np.exp(normal(2, 3, 4) + normal(3, 1))
    np.testing.assert_allclose(imported(model).eval(normal(2, 3, 4)), powers / powers.sum((1, 2), keepdims=True), 1e-5)


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("LSTM", 4, "input_forget=1"),
        ("LSTM", 4, "clip=0.7"),
        ("GRU", 3, "linear_before_reset=0"),
        ("RNN", 1, 'activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.3, 0.4], activation_beta=[0.1]'),
    ],
)
def test_recurrent_operators_with_lengths(operator, gates, attributes):
    model = parsed(
        f"""g (float[t, b, 3] x, int32[b] n, float[2, b, 4] h) => (float[t, 2, b, 4] y, float[2, b, 4] last)
        {{ y, last = {operator}<hidden_size=4, direction="bidirectional", {attributes}>(x, W, R, B, n, h) }}""",
        W=normal(2, 4 * gates, 3),
        R=normal(2, 4 * gates, 4, seed=1),
        B=normal(2, 8 * gates),
    )
    assert_agrees(model, {"x": normal(5, 3, 3), "n": np.int32([2, 5, 1]), "h": normal(2, 3, 4)})


SCANS = {
    "each sample alone": "p = MatMul(h, W) s = Add(p, a) n = Mul(s, c)",
    "samples that mix": "p = Softmax<axis=0>(h) s = Add(p, a) n = Mul(s, c)",
    "a scan inside": """s = Add(h, a) n = Scan(s, W) <num_scan_inputs=1,
        body = inner (float[?, 3] u, float[3] w) => (float[?, 3] v) { m = Mul(u, w) v = Tanh(m) }>""",
}


@pytest.mark.parametrize("step", SCANS.values(), ids=SCANS)
def test_scan_with_axes_directions_and_a_counter(step):
    model = parsed(
        f"""g (float[b, t, 3] x, float[b, 3] first) => (float[b, 3] last, int64 count, float[b, t, 3] y) {{
            last, count, y = Scan(first, zero, x, x) <num_scan_inputs=2, scan_input_axes=[1, 1],
                scan_input_directions=[0, 1], scan_output_axes=[1], scan_output_directions=[1],
                body = step (float[?, 3] h, int64 i, float[?, 3] a, float[?, 3] c)
                    => (float[?, 3] new, int64 j, float[?, 3] o)
                {{ {step} new = Tanh(n) j = Add(i, one) o = Neg(new) }}>
        }}""",
        W=normal(3, 3),
        zero=np.array(0),
        one=np.array(1),
    )
    assert_agrees(model, random_feed(model, np.random.default_rng(0), b=2, t=4))


@pytest.mark.parametrize("count", [3, 40])
def test_loops_short_and_long(count):
    model = parsed(
        """g (float[b, 2] x) => (float[b, 2] last, float[?, b, 2] all) {
            last, all = Loop(count, , x) <body = step (int64 i, bool go, float[?, 2] h)
                => (bool on, float[?, 2] new, float[?, 2] o)
            { on = Identity(go) f = Cast<to=1>(i) s = Sin(h) new = Add(s, f) o = Identity(s) }>
        }""",
        count=np.array(count),
    )
    assert_agrees(model, {"x": normal(3, 2)})


def test_a_loop_over_an_empty_axis_leaves_its_state():
    model = parsed(
        """g (float[b, t] x, float[b] first) => (float[b] last) {
            s = Shape<start=1>(x) count = Squeeze(s)
            last = Loop(count, , first) <body = step (int64 i, bool go, float[?] h) => (bool on, float[?] new)
            { on = Identity(go) frame = Gather<axis=1>(x, i) new = Add(h, frame) }>
        }"""
    )
    for length in (0, 3):
        assert_agrees(model, {"x": normal(2, length), "first": normal(2, seed=1)})


def test_local_functions_take_attributes():
    model = parsed(
        """g (float[n] x) => (float[n] y) { a = local.Leak<slope=0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["": 21]>
        Leak <slope: float = 0.1> (u) => (v) { v = LeakyRelu<alpha: float = @slope>(u) }"""
    )
    np.testing.assert_allclose(imported(model).eval(np.float32([-2, 3])), [-0.1, 3])


def test_names_the_order_of_inputs_and_what_is_learned():
    model = parsed(
        """g (float[n, 2] unused, float[n, 2] a, float[n, 2] b) => (float[n, 2] y)
        { [difference] d = Sub(b, a) s = Mul(d, half) y = BatchNormalization(s, scale, shift, mean, variance) }""",
        half=np.array(0.5, np.float32),
        **{name: np.float32([1, 2]) for name in ("scale", "shift", "mean", "variance")},
    )
    function = imported(model)
    assert [x.name for x in function.arguments] == ["unused", "a", "b"] and function.output.name == "y"
    assert {p.name for p in function.parameters} == {"scale", "shift"}
    assert function.find_by_name("difference").op_name == "Minus"
    assert_agrees(model, random_feed(model, np.random.default_rng(0), n=3), function)


SQUEEZE = """n = Shape<start=2>({x}) is_one = Equal(n, one) {y} = If(is_one) <
    then_branch = a () => (float[] u) {{ axes = Constant<value_ints=[2]>() u = Squeeze({x}, axes) }},
    else_branch = b () => (float[] v) {{ v = Identity({x}) }}>"""


def test_a_free_axis_that_pytorch_squeezes_must_have_one_element():
    model = parsed(f"g (float[b, 2, t] x) => (float[b, 2] y) {{ {SQUEEZE.format(x='x', y='y')} }}", one=np.array([1]))
    assert_agrees(model, {"x": normal(3, 2, 1)})
    with pytest.raises(ValueError, match="cannot reshape"):
        evaluated(imported(model), {"x": normal(3, 2, 2)})


def test_a_squeeze_is_checked_only_in_the_branch_that_is_taken():
    model = parsed(
        f"""g (float[b, 2, t] x, bool short) => (float[b, 2] y) {{ y = If(short) <
            then_branch = c () => (float[b, 2] s) {{ {SQUEEZE.format(x="x", y="s")} }},
            else_branch = d () => (float[b, 2] m) {{ m = ReduceMax<keepdims=0>(x, two) }}> }}""",
        one=np.array([1]),
        two=np.array([2]),
    )
    assert_agrees(model, {"x": normal(3, 2, 1), "short": np.array(True)})
    assert_agrees(model, {"x": normal(3, 2, 4), "short": np.array(False)})
    with pytest.raises(ValueError, match="out of range"):
        evaluated(imported(model), {"x": normal(3, 2, 4), "short": np.array(True)})
