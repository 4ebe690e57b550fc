"""Forms that only CNTK writes, and mostly its first releases. Each is made by editing a file of today."""

import numpy as np
import pytest

import cntk as C
from cntk import layers as L
from plait import UnsupportedError
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import encode
from plait._src.formats.models import model_dictionary

ROWS = np.float32([[1, 2, 3], [-1, 0, 4]])


def functions(dictionary, op):
    return [entry for entry in dictionary["primitive_functions"] if entry["op"] == op]


def loaded(dictionary):
    return C.load_model(b"".join(encode(dictionary)))


def in_training(model, rows):
    values = model.forward(rows, model.outputs, model.outputs)[1]
    return [values[y] for y in model.outputs]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_batch_normalization_without_a_count_has_seen_no_samples(dtype):
    scale, bias, mean, variance = (C.constant(value, 3, dtype) for value in (2, 1, 0.5, 4))
    count = C.constant(9, (), dtype)
    x, rows = C.input_variable(3, dtype), ROWS.astype(dtype)
    dictionary = model_dictionary(C.batch_normalization(x, scale, bias, mean, variance, False, running_count=count))
    (entry,) = functions(dictionary, Op.BatchNormalization)
    entry.update(version=3, inputs=entry["inputs"][:5])
    dictionary["inputs"] = [leaf for leaf in dictionary["inputs"] if leaf["uid"] != count.uid]
    model = loaded(dictionary)
    np.testing.assert_allclose(model.eval(rows), rows + 0.5, rtol=1e-5)
    in_training(model, rows)
    *_, mean, _, count = model.root_function.inputs
    np.testing.assert_allclose(mean.value, rows.mean(0))
    assert count.value == len(rows)


def without_random_state(model):
    dictionary = model_dictionary(model) | {"version": 1}
    states = {
        entry["uid"]: {key: entry["attributes"].pop(f"rng{key[4:].title()}") for key in ("rng_seed", "rng_offset")}
        for entry in functions(dictionary, Op.Dropout)
    }
    return dictionary, states


def test_random_state_that_is_kept_apart_goes_on():
    model, ones = C.dropout(C.input_variable(200), 0.5, seed=77), np.ones((1, 200), np.float32)
    in_training(model, ones)
    dictionary, states = without_random_state(model)
    early = loaded(dictionary | {"version": 2, "state": states})
    np.testing.assert_array_equal(in_training(early, ones), in_training(model, ones))


def test_dropouts_without_random_state_differ():
    x = C.input_variable(200)
    dictionary, _ = without_random_state(C.combine(C.dropout(x, 0.5), C.dropout(x, 0.5)))
    first, second = in_training(loaded(dictionary), np.ones((1, 200), np.float32))
    assert 50 < np.sum(first != second) < 150


def test_attributes_that_came_later_have_their_old_meanings():
    later = "dilation groups kernelShape outputShape sequential ceilOutDim includePad beginAxis endAxis sliceStrides"
    image = C.input_variable((2, 7, 7))
    layers = [L.Convolution2D(3, 4, pad=True), L.AveragePooling(2, 2, pad=True), L.ConvolutionTranspose2D(2, 3)]
    model = C.reduce_sum(C.reshape(C.slice(L.Sequential(layers)(image), 1, 1, 3), (5, 6)), 1)
    dictionary = model_dictionary(model)
    for entry in dictionary["primitive_functions"]:
        for key in [*later.split(), "reductionKeepDimensions"]:
            entry["attributes"].pop(key, None)
    data = np.random.default_rng(0).normal(size=(2, 2, 7, 7)).astype(np.float32)
    np.testing.assert_array_equal(loaded(dictionary).eval(data), model.eval(data), strict=True)


def test_regions_that_are_fractions_of_the_image_are_refused_by_name():
    image, regions = C.input_variable((1, 4, 4)), C.input_variable((1, 4))
    dictionary = model_dictionary(C.roipooling(image, regions, C.MAX_POOLING, (2, 2), 1.0))
    (entry,) = functions(dictionary, Op.ROIPooling)
    del entry["attributes"]["spatialScale"], entry["attributes"]["poolingType"]
    with pytest.raises(UnsupportedError, match="early ROIPooling"):
        loaded(dictionary)


def test_a_block_that_is_given_one_value_twice():
    """CNTK lists the inputs as a, b, a, and the map as a, a, b."""
    a, b = C.input_variable(3), C.input_variable(3)
    dictionary = model_dictionary(C.BlockFunction("Mix", "")(lambda p, q, r: p * 2 - q * 3 + r * 5)(a, b, a))
    (entry,) = functions(dictionary, Op.Block)
    for part in ("keys", "values"):
        first, second, third = entry[f"block_function_composite_arguments_map_{part}"]
        entry[f"block_function_composite_arguments_map_{part}"] = [first, third, second]
    np.testing.assert_array_equal(loaded(dictionary)(ROWS, ROWS + 1), 7 * ROWS - 3 * (ROWS + 1))
