"""Functions made from Python functions: their signatures, calls, blocks and clones."""

import numpy as np
import pytest

import plait as P
from plait._src.model.layers.typing import Sequence, Tensor

ONE, TEN = np.array([[1]], np.float32), np.array([[10]], np.float32)


@P.Function
def backwards(a, b, factor=1):
    return b * factor - a


def scaling(name="scale"):
    w = P.parameter(1, 3, name="w")
    return P.BlockFunction("Scale", name)(lambda x: x * w)


def test_arguments_keep_their_order_in_calls_clones_and_files(tmp_path):
    a, b = P.input_variable(1, name="a"), P.input_variable(1, name="b")
    applied = backwards(b=b, a=a)
    applied.save(tmp_path / "model")
    for function in (applied, applied.clone("clone"), P.load_model(tmp_path / "model")):
        assert [x.name for x in function.arguments] == ["a", "b"]
        assert function(ONE, TEN) == function(b=TEN, a=ONE) == 9
    assert backwards((a, b)).arguments == backwards(P.combine(a, b)).arguments == (a, b)
    assert applied.argument_map(1, b=2) == {a: 1, b: 2}


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ([1], {}, r"takes 2 arguments \(a, b\), and got 1"),
        ([1], {"c": 2}, "no argument named 'c'"),
        ([1], {"a": 2}, "twice"),
    ],
)
def test_wrong_calls(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        backwards(*args, **kwargs)


def test_annotations_declare_inputs():
    @P.Function
    def annotated(x: Sequence[Tensor[2]], k: float):
        return P.sequence.last(x) * k, k

    @P.Function.with_signature(Sequence[Tensor[2]], k=float)
    def declared(x, k):
        return P.sequence.last(x) * k, k

    for function in (annotated, declared):
        assert str(function).endswith("(x: Sequence[Tensor[2]], k: np.float32) -> Tuple[Tensor[2], np.float32]")
        assert [y.tolist() for y in function([[[1, 2], [3, 4]]], [2])] == [[[6, 8]], [2]]
    with pytest.raises(TypeError, match=r"'x' has the type Sequence\[Tensor\[2\]\], and was given a Tensor\[3\]"):
        annotated(P.input_variable(3), P.input_variable(()))


def test_signatures_are_declared_in_place():
    first, second = backwards.clone("share"), backwards.clone("share")
    first.update_signature(1, b=Tensor[1])
    second.declare_args((1,), P.input_variable(1))
    assert first(ONE, TEN) == second(ONE, TEN) == 9
    assert P.input_variable(**first.type).shape == (1,)
    assert len(backwards.placeholders) == 2


def test_an_unused_parameter_still_takes_an_argument():
    second = P.Function(lambda a, b: b)
    assert second(P.input_variable(7), P.input_variable(1)).eval(TEN) == 10


@pytest.mark.parametrize("define", [P.Function, P.BlockFunction("Shift", "")])
def test_values_from_outside_are_shared(define):
    x, c = P.input_variable(1), P.input_variable(1)
    outside = P.times(c, [[2]], name="outside")
    shift = define(lambda x: x + outside)
    model = (shift >> shift >> P.negate)(x)
    assert model.eval({x: ONE, c: TEN}) == -41
    assert len(model.find_all_with_name("outside", -1)) == 1


def test_nested_definitions_close_over_parameters():
    @P.Function
    def outer(a, b):
        return P.BlockFunction("Inner", "")(lambda c: c - b)(a * 2)

    assert outer(P.input_variable(1), P.input_variable(1))(TEN, ONE) == 19


def test_composition():
    x, triple = P.input_variable(1), scaling()
    assert (triple >> (P.negate, P.square) >> backwards)(x)(ONE) == 12
    assert (triple << triple)(x)(ONE) == 9
    assert P.combine(x, -x)[1].name == ""


def test_a_definition_must_return_something():
    with pytest.raises(TypeError, match=r"must return a variable.*returned None"):
        P.Function(lambda x: None)


def test_a_block_shows_its_parts():
    x = P.input_variable(1, name="x")
    model = scaling()(x)
    block = model.root_function
    assert (block.is_block, block.is_primitive, model.is_block, model.is_composite) == (True, True, False, True)
    assert (block.op_name, block.block_root.op_name) == ("Scale", "ElementTimes")
    assert [(inner.is_placeholder, outer) for inner, outer in block.block_arguments_mapping] == [(True, x)]
    assert model.w is model.scale.w is model.parameters[0] is model.find_by_name("w")
    assert repr(model) == "Composite(Scale): Input('x', [#], [1]) -> Output('scale', [#], [1])"
    assert str(model) == "scale: Scale(x: Tensor[1]) -> Tensor[1]"
    with pytest.raises(AttributeError, match="'scale'"):
        _ = model.scael
    with pytest.raises(ValueError, match="2 parts of this function are named 'scale'"):
        scaling()(model).find_by_name("scale")


def test_one_body_may_become_two_blocks():
    p, x = P.placeholder(), P.input_variable(1)
    body = p + 1
    first, second = P.as_block(body, [(p, x)], "Next"), P.as_block(body, [(p, 10 * x)], "Next")
    assert (first.eval(ONE), second.eval(ONE)) == (2, 11)


def test_a_block_may_be_applied_to_its_own_placeholder():
    p, x = P.placeholder(1), P.input_variable(1)
    same, scaled = P.as_block(p + 1, [(p, p)], "Next"), P.as_block(p + 1, [(p, 10 * p)], "Next")
    nested = P.as_block(same * scaled + p, [(p, p)], "Outer")
    assert [block(x).eval(ONE) for block in (same, scaled, nested)] == [2, 11, 23]


@pytest.mark.parametrize(
    ("method", "result", "count"), [("share", 5, 1), ("clone", 3, 1), (P.CloneMethod.freeze, 3, 0)]
)
def test_clone_methods(method, result, count):
    model = scaling()(P.input_variable(1))
    twin = model.clone(method)
    model.w.value = np.array([5])
    assert (twin(ONE), len(twin.parameters), len(twin.constants)) == (result, count, 1 - count)
    assert twin.arguments != model.arguments
    assert twin.uid != model.uid


def test_clone_substitutes_inner_values_and_the_root():
    x, y = P.input_variable(1), P.input_variable(1)
    hidden = x * 2
    model = hidden + y
    assert model.clone("share", {hidden: y * 3}).eval({y: TEN}) == 40
    assert model.clone("share", {model: hidden}).eval({x: TEN}) == 20
    with pytest.raises(TypeError, match="wrap it in constant"):
        model.clone("share", {x: 5})
    with pytest.raises(ValueError, match="is not a placeholder of this function"):
        model.replace_placeholders({x: y})


def test_clones_of_an_unsettled_layer_draw_the_same_values():
    layer, x = P.layers.Dense(3), P.input_variable(2)
    twin = layer.clone("clone")
    np.testing.assert_array_equal(layer(x).W.value, twin(x).W.value)


def test_names(monkeypatch):
    monkeypatch.setattr("plait._src.model.graph.defaults._global_options", {})
    x = P.input_variable(1)
    function = x + 1
    function.name = "next"
    assert (function * 2).next.output is function.output
    with pytest.raises(ValueError, match="named 'next' already"):
        function.name = "other"
    P.cntk_py.allow_renaming_functions()
    function.name = "other"
    whole = P.as_composite(function.root_function, "whole")
    assert (whole.name, function.name, P.alias(function, "again").name, whole(ONE)) == ("whole", "other", "again", 2)


def test_attributes(backend):
    x = P.input_variable(100)
    model = P.dropout(x, 0.0)

    def kept():
        return np.count_nonzero(model.forward(np.ones((1, 100)), keep_for_backward=model.outputs)[1][model.output])

    assert kept() == 100
    model.set_attribute("dropoutRate", 0.9)
    assert kept() < 30
    assert (model.attributes, model.root_function.attributes["dropoutRate"]) == ({}, 0.9)
    with pytest.raises(RuntimeError, match="no attribute 'axis' that can be changed"):
        model.set_attribute("axis", 1)
    model.custom_attributes = {"owner": "me"}
    assert model.clone("share").root_function.custom_attributes == {"owner": "me"}


def test_an_operation_for_any_number_of_operands():
    add = P.associative_multi_arg(lambda left, right, name="": P.plus(left, right, name=name))
    total = add(1, 2, 3, 4, 5, "total")
    assert (total.eval(), total.name, add(left=1, right=2).eval()) == (15, "total", 3)


def test_what_cannot_run_is_refused_by_name(tmp_path):
    proxy = P.custom_proxy_op("quantized", (2,), np.float32, P.input_variable(1), name="q")
    assert (proxy.shape, proxy.root_function.attributes["customOp"]) == ((2,), "quantized")
    with pytest.raises(P.UnsupportedError, match="custom_proxy_op 'quantized'"):
        proxy.eval(ONE)
    with pytest.raises(P.UnsupportedError, match="use_external_files_to_store_parameters"):
        proxy.save(tmp_path / "model", P.ModelFormat.CNTKv2, True)


def test_training_testing_and_restoring(tmp_path):
    model = scaling()

    @P.Function
    def criterion(x: Tensor[1], y: Tensor[1]):
        return P.squared_error(model(x), y)

    criterion.save(tmp_path / "model")
    criterion.train((ONE, TEN), parameter_learners=[P.sgd(model.parameters, 0.25)])
    assert (model.w.value, criterion.test((ONE, TEN)).metric) == (6.5, 12.25)
    criterion.restore(tmp_path / "model")
    assert model.w.value == 3


def test_what_replaces_a_part_of_a_block_becomes_its_argument(tmp_path):
    x, k = P.input_variable(1), P.input_variable(1)
    w = P.parameter(1, 3)
    inner = P.BlockFunction("Inner", "")(lambda x: P.element_times(x, w, name="product") + 1)
    model = P.BlockFunction("Outer", "")(lambda x: 2 * inner(x))(x)
    for old, expected in ((w, 202), (model.find_by_name("product", -1), 22)):
        model.clone("share", {old: k * 1, x: x}).save(tmp_path / "model")
        assert P.load_model(tmp_path / "model")(TEN, TEN) == expected


def test_nesting_has_a_limit():
    function = P.placeholder() + 1
    with pytest.raises(P.GraphError, match="100 deep at most"):
        for _ in range(101):
            function = P.as_block(function, [(function.placeholders[0], P.placeholder())], "Wrapper")
    assert function(P.input_variable(1))(ONE) == 2


def test_display(capsys):
    model = scaling("<tripled>")(P.input_variable(1))
    model.print_node_timing()
    assert capsys.readouterr().out == ""
    assert "&lt;tripled&gt;" in model._repr_html_()
