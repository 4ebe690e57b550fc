"""Names change nothing that a model computes. CNTK's executable gives one to every node."""

import itertools

import pytest
from export.agreement import RUNS_FLOAT64, assert_agrees, assert_same, evaluate, random_data, session
from files import catalogue

import plait as P
from plait._src.formats.dictionary import encode
from plait._src.formats.models import model_dictionary

SKIPPED = {"assign", *([] if RUNS_FLOAT64 else ["cast", "doubles"])}
AWKWARD = [
    *("x", "x_lengths", "x_1", "", "x", "input", "output", "output_lengths", "x_lengths_1", "batch"),
    *("_k0", "_k1", "Add_2", "step_3", "plait/Add_2", "a b/c:0", "größe", '"\n<<<', "a\0b", "a\0c"),
]


def renamed(model, names, *parts):
    dictionary = model_dictionary(model)
    for entry, name in zip((x for part in parts for x in dictionary[part]), names, strict=False):
        entry["name"] = name
    return P.load_model(b"".join(encode(dictionary)))


@pytest.mark.parametrize("name", [name for name in catalogue.PORTABLE if name not in SKIPPED])
def test_every_operation_with_a_name_on_every_node(name, tmp_path):
    model, data = catalogue.build(name)
    model = renamed(model, itertools.cycle(filter(None, AWKWARD)), "primitive_functions")
    dense = {key: [x.toarray() for x in value] if key == "words" else value for key, value in data.items()}
    assert_agrees(model, tmp_path, {x: dense[x.name] for x in model.arguments}, tolerance=1e-4)


def selector():
    x, y = P.sequence.input_variable(3), P.sequence.input_variable(3, sequence_axis=P.Axis("other"))
    states = P.layers.Recurrence(P.layers.GRU(3))(x * P.input_variable(3))
    return P.combine(P.sequence.slice(states, 1, 0), P.sequence.last(y), P.sequence.slice(y, 0, -1), x)


@pytest.mark.parametrize("first", range(len(AWKWARD)))
def test_names_that_clash(first, tmp_path):
    names = itertools.islice(itertools.cycle(AWKWARD), first, None)
    model = renamed(selector(), names, "inputs", "primitive_functions")
    data = random_data(model, (3, 2, 4))
    back = P.load_model(assert_agrees(model, tmp_path, data), format=P.ModelFormat.ONNX)
    assert_same(evaluate(back, dict(zip(back.arguments, data.values(), strict=True))), evaluate(model, data))


def test_lengths_give_way_to_the_users_names(tmp_path):
    x, scale = P.sequence.input_variable(3, name="x"), P.input_variable(3, name="x_lengths")
    model = P.combine(P.sequence.slice(x * scale, 1, 0, name="y"), P.tanh(scale, name="y_lengths"))
    runtime = session(assert_agrees(model, tmp_path, random_data(model, (3, 2, 4))))
    assert [each.name for each in runtime.get_inputs()] == ["x", "x_lengths", "x_lengths_1"]
    assert [each.name for each in runtime.get_outputs()] == ["y", "y_lengths", "y_lengths_1"]
