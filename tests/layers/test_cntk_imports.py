"""What libraries and scripts import from `cntk`, beyond its documented names. The figures are CNTK 2.7's."""

import importlib
import os
import pkgutil
import subprocess
import sys

import numpy as np
import pytest

import cntk as C
import plait as P
from cntk import internal, learners
from cntk.internal import utils
from cntk.layers import blocks, layers
from cntk.layers.sequence import _santize_step_function
from cntk.tensor import ArrayMixin, TensorOpsMixin

FRAMES = [np.array([[1], [2], [3]], np.float32)]


def star_import(*modules):
    names = {}
    exec("\n".join(f"from {module} import *" for module in modules), names)
    return names


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("cntk", "np os sys C layers io internal sequence typemap sanitize_input DATATYPE INFINITELY_REPEAT"),
        ("cntk.ops", "np Axis functions sequence PoolingType_Max default_override_or"),
        ("cntk.layers", "np C blocks layers models slice InferredDimension SentinelValueForAutoSelectRandomSeed"),
        ("cntk.layers.blocks", "np Parameter times sigmoid glorot_uniform get_default_override"),
        ("cntk.layers.sequence", "LSTM Recurrence sequence splice"),
        ("cntk.logging", "os sys time graph progress_print"),
        ("cntk.io", "np cntk Record Value"),
        ("cntk.internal", "np C Axis typemap sanitize_shape"),
    ],
)
def test_a_star_import_brings_what_the_module_imports(module, names):
    assert set(names.split()) <= set(star_import(module))


def test_star_imports_hide_nothing_that_they_left_alone_in_cntk():
    names = star_import("cntk", "cntk.layers", "cntk.layers.sequence", "cntk.logging", "cntk.io")
    assert {"minimize", "gradient", "grad", "fit", "summary", "where", "last"}.isdisjoint(names)
    assert [names[name] for name in ("slice", "softmax", "reduce_sum")] == [C.slice, C.softmax, C.reduce_sum]
    assert (names["np"], names["os"], names["C"]) == (np, os, C)
    assert (names["sequence"].last, names["layers"].Recurrence) == (C.sequence.last, C.layers.Recurrence)
    assert (C.minimize, C.layers.sequence.Fold) == (P.minimize, C.layers.Fold)


def test_every_module_takes_a_star_import():
    for found in pkgutil.walk_packages(C.__path__, "cntk."):
        public = {name for name in star_import(found.name) if not name.startswith("_")}
        assert public <= set(dir(importlib.import_module(found.name)))


def test_the_helpers_can_be_the_first_import():
    subprocess.run([sys.executable, "-c", "from cntk.internal.utils import *; np.zeros(1)"], check=True)


def test_a_layer_written_with_the_helpers():
    weights = C.Parameter(blocks._INFERRED + internal._as_tuple(2), blocks._initializer_for(0.5))
    step = _santize_step_function(lambda h, x: h + C.times(x, weights))
    start = blocks._get_initial_state_or_default(10)
    layer = blocks._inject_name(lambda x: C.layers.RecurrenceFrom(step)(start, x), "running")
    model = layer(C.sequence.input_variable(1))
    assert [argument.name for argument in step.signature] == ["h", "x"]
    assert (model.name, weights.shape) == ("running", (1, 2))
    assert model.eval(FRAMES)[0].tolist() == [[10.5, 10.5], [11.5, 11.5], [13, 13]]


def test_a_named_cell_keeps_its_arguments_and_outputs():
    cell = blocks._inject_name(C.layers.LSTM(2), "cell")
    assert (cell.name, [x.name for x in cell.signature], len(cell.outputs)) == ("cell", ["dh", "dc", "x"], 2)


def test_an_initializer_is_told_its_ranks():
    init = blocks._initializer_for(C.he_normal(seed=1), C.variables.Record(filter_rank=2, output_rank=-1))
    assert C.Parameter((40, 30, 5, 5), init).value.std() == pytest.approx(np.sqrt(2 / (30 * 25)), rel=0.02)


def test_windows():
    window = layers._window(C.sequence.input_variable(1), 0, -1, 2, 1, 1)
    assert window.eval(FRAMES)[0].tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 0]]
    assert layers._pad_to_shape((3, 3), 2, "strides") == (2, 2)


@pytest.mark.parametrize(
    ("dtype", "wanted", "code"),
    [("float", np.float32, 1), (int, np.float32, 1), (float, np.float64, 2), (np.dtype("d"), np.float64, 2)],
)
def test_element_types(dtype, wanted, code):
    assert (internal.sanitize_dtype_numpy(dtype), internal.sanitize_dtype_cntk(dtype)) == (wanted, code)
    assert internal.data_type_to_dtype(code) == wanted


def test_operands():
    x, doubles = C.input_variable(2), np.zeros(2)
    assert [utils.get_data_type(each, doubles) for each in (x, C.placeholder())] == [np.float32, np.float64]
    assert internal.sanitize_input(x) is x
    assert internal.sanitize_input(doubles, reshape=(2, 1)).shape == (2, 1)
    assert internal.sanitize_function(x).output == x


def test_kinds_of_operands():
    x = C.input_variable(1)
    things = x, x + 1, C.Parameter(1), C.io.MinibatchData(C.Value(FRAMES[0]), 3, 3, False)
    assert [isinstance(each, ArrayMixin) for each in things] == [False, False, False, True]
    assert [isinstance(each, TensorOpsMixin) for each in things] == [True, False, True, False]


def test_data_becomes_values():
    x = C.sequence.input_variable(1, name="x")
    assert internal.sanitize_var_map([x], FRAMES)[x].shape == (1, 3, 1)
    assert internal.sanitize_var_map([x], ({"x": FRAMES}, [False]))[x].mask.tolist() == [[1, 1, 1]]


def test_axes_are_counted_from_the_other_end():
    assert internal.sanitize_axis_list([0, -1, None]) == [C.Axis(-1), C.Axis(0), C.Axis.all_static_axes()]
    assert internal.sanitize_permutation([1, 2, 0]) == [2, 0, 1]
    assert internal.sanitize_convolution_args(2, [True], [False, True]) == ((2,), [True], [True, False])


def test_python_functions():
    assert utils.get_python_function_arguments(lambda a, b, c=1: 0) == (["a", "b"], {})
    assert utils.map_function_arguments("pq", {"a": "p", "b": "q"}, 1, b=2) == {"p": 1, "q": 2}


def test_schedules_take_the_learners_minibatch_size_unless_they_have_one():
    listed = learners._infer_learning_parameter_schedule([1, 2], 8, 3)
    assert (listed[2], listed[3], listed.minibatch_size) == (1, 2, 8)
    per_sample = C.learning_parameter_schedule_per_sample(1)
    assert learners._infer_learning_parameter_schedule(per_sample, 8, None).minibatch_size == 1
    rate, size = learners._infer_learning_rate_schedule_and_ref_minibatch_size(True, None, per_sample, None)
    assert rate.minibatch_size == size == C.IGNORE


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: blocks._initializer_for(None), "not None"),
        (lambda: blocks.UntestedBranchError("sharing"), "sharing is not supported"),
        (lambda: internal.sanitize_permutation([0, 0]), "each of 2 axes once"),
        (lambda: learners._verify_momentum_type(0.9), "must be a schedule"),
        (lambda: utils.map_function_arguments("p", {"a": "p"}, 1, a=2), "1 by position"),
    ],
)
def test_mistakes(mistake, words):
    with pytest.raises(P.PlaitError, match=words):
        mistake()
