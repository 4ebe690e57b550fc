"""Each kind of damage to a model that fuzzing has shown to get past the reader."""

import numpy as np
import pytest

import plait as P
from plait._src.formats.codes import Op
from plait._src.formats.dictionary import Shape, encode
from plait._src.formats.models import model_dictionary

X, SEQUENCE, IMAGE = P.input_variable(3), P.sequence.input_variable(1), P.input_variable((1, 4, 4))
PADDED = P.pooling(IMAGE, P.MAX_POOLING, (2, 2), auto_padding=[True])


def changed(model, op=None, **changes):
    """Load the model after changing entries of its last `op`, or else that function's attributes."""
    stored = model_dictionary(model)
    call = [x for x in stored["primitive_functions"] if op is None or x["op"] == op][-1]
    for key, value in changes.items():
        entries = call if key in (*call, "name") else call["attributes"]
        entries[key] = value(entries[key]) if callable(value) else value
    return P.load_model(b"".join(encode(stored)))


@pytest.mark.parametrize(
    ("model", "changes", "complaint"),
    [
        (X + X, {"inputs": lambda uids: uids[:1]}, "is a Plus, which cannot have 1 inputs"),
        (P.softmax(X), {"inputs": lambda uids: uids * 2}, "is a Softmax, which cannot have 2 inputs"),
        (P.gradient(P.sin(X), X), {"op": Op.Pullback, "inputs": lambda uids: uids * 2}, "inputs that it declares"),
        (P.reduce_sum(X), {"reductionOpName": {}}, "dict in place of str"),
        (P.pooling(IMAGE, P.MAX_POOLING, (2, 2)), {"strides": [1.5]}, "float in place of int"),
        (PADDED, {"poolingWindowShape": Shape((2**62, 2))}, "cells past the image"),
        (P.sequence.where(SEQUENCE), {"newDynamicAxes": [{}, {}]}, "must be an Axis"),
        (P.swapaxes(IMAGE, 0, 1), {"axis1": P.Axis(-(2**30))}, "at most 32"),
        (P.reshape(X, (3, 1)), {"newShape": Shape((3,) + (1,) * 70)}, "impossible shape"),
        (P.one_hot(P.input_variable(2**30), 3), {"numClass": 2**30}, "impossible shape"),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else "",
)
def test_a_function_that_makes_no_sense_is_refused(model, changes, complaint):
    with pytest.raises(P.PlaitError, match=f"cannot load.*{complaint}"):
        changed(model, **changes)


@pytest.mark.parametrize("key", ["type", "name"])
def test_an_array_in_place_of_text_is_refused(key):
    with pytest.raises(P.DataError):
        P.load_model(b"".join(encode(model_dictionary(P.sin(X)) | {key: np.ones(2)})))


@pytest.mark.parametrize("tangent", [P.input_variable(3), P.constant(1, (3, 3))])
def test_a_tangent_with_too_many_axes_is_refused(tangent):
    weights = P.parameter(3)
    model = P.combine([tangent, P.jvp(P.sin, (weights,), (weights,))[1]])
    model = changed(model, Op.Pushforward, inputs=lambda uids: [*uids[:2], tangent.uid])
    with pytest.raises(P.ShapeError, match="more axes than the value"):
        model.eval({x: np.ones((2, 3), "f") for x in model.arguments})
