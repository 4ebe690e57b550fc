"""Loading and restoring: what is kept, and what is refused."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest

import plait as P
from plait import layers as L
from plait._src.formats.dictionary import encode
from plait._src.formats.models import model_dictionary
from plait.ops.functions import UserFunction

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = np.float32([[1, 2, 3], [-1, 0, 4]])


def reloaded(model, change=lambda dictionary: None):
    change(dictionary := model_dictionary(model))
    return P.load_model(b"".join(encode(dictionary)))


def network(width=4):
    layers = [L.Dense(width, name="hidden"), L.BatchNormalization(), L.Dropout(0.5), L.Dense(2)]
    return L.Sequential(layers)(P.input_variable(3, name="x")) * P.constant(2, name="gain")


def in_training(model):
    return model.forward(ROWS, model.outputs, model.outputs)[1][model.output]


def values(model):
    return [x.value.tolist() for x in model.parameters + model.constants]


def test_random_draws_go_on_from_where_they_were():
    model = network(50)
    first = in_training(model)
    loaded = reloaded(model)
    second = in_training(model)
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(in_training(loaded), second)


def test_restoring_gives_parameters_statistics_constants_and_draws(tmp_path):
    model, other = network(50), network(50)
    in_training(model), in_training(other), in_training(other)
    model.find_by_name("gain").value = np.float32(3)
    model.save(tmp_path / "model")
    other.restore(tmp_path / "model")
    assert values(other) == values(model)
    np.testing.assert_array_equal(in_training(other), in_training(model))


def test_a_network_built_here_takes_the_values_of_cntks():
    layers = [L.Convolution2D(3, 3, pad=True, bias=False), L.BatchNormalization(map_rank=1), P.relu]
    model = L.Sequential([*layers, L.MaxPooling((2, 2), 2), L.Dense(4, P.sigmoid)])(P.input_variable((2, 6, 6)))
    model.restore(FIXTURES / "cntk_legacy_convnet.model")
    with np.load(FIXTURES / "cntk_legacy_convnet.npz") as case:
        np.testing.assert_allclose(model.eval(case["input.x"]), case["output.0"], rtol=1e-4)


@pytest.mark.parametrize(
    ("saved", "complaint"),
    [(lambda: network(5), r"has shape \(5, 2\).* has \(4, 2\)"), (lambda: L.Dense(2)(P.input_variable(3)), "2 param")],
)
def test_restoring_from_another_network_changes_nothing(saved, complaint, tmp_path):
    model = network()
    before = values(model)
    saved().save(tmp_path / "other.model")
    with pytest.raises(P.DataError, match=f"other.model.*{complaint}"):
        model.restore(tmp_path / "other.model")
    assert values(model) == before


def test_two_copies_of_one_file_can_be_saved_together():
    model, x = L.Dense(2)(P.input_variable(3)), P.input_variable(3)
    left, right = reloaded(model), reloaded(model)
    right.W.value = -left.W.value
    both = reloaded(left(x) + 3 * right(x))
    assert len({p.uid for p in both.parameters}) == 4
    np.testing.assert_allclose(both.eval(ROWS), -2 * model.eval(ROWS), rtol=1e-5)


def test_a_function_of_placeholders_can_be_applied_after_loading():
    step = P.Function(lambda a, b: P.softmax(P.reshape(a, (1, -1)) / b, axis=1))
    x, y = P.input_variable(3), P.input_variable(1)
    data = {x: ROWS, y: np.float32([[2], [4]])}
    np.testing.assert_array_equal(reloaded(step)(x, y).eval(data), step(x, y).eval(data))


def test_a_parameter_without_a_shape_cannot_be_saved(tmp_path):
    with pytest.raises(P.ShapeError, match="Apply the layer"):
        L.Dense(3).save(tmp_path / "model")


def test_names_and_custom_attributes_are_kept():
    model = P.tanh(P.input_variable(3), name="squashed")
    model.custom_attributes["notes"] = {"epoch": 3}
    loaded = reloaded(P.as_composite(model, "whole"))
    assert (loaded.name, loaded.output.name, loaded.custom_attributes) == ("whole", "squashed", {"notes": {"epoch": 3}})


def test_a_blocks_settings_are_kept():
    def describe(dictionary):
        dictionary["primitive_functions"][-1]["attributes"] = {"alpha": 0.2}

    assert reloaded(reloaded(P.leaky_relu(P.input_variable(3), 0.2), describe)).root_function.attributes == {
        "alpha": 0.2
    }


def test_an_argument_that_only_an_inner_block_ignores_is_kept():
    inner = P.BlockFunction("Inner", "")(lambda b, a: a + 1)
    outer = P.BlockFunction("Outer", "")(lambda b, a: inner(P.tanh(b), a))
    loaded = reloaded(outer(P.input_variable(2), P.input_variable(3)))
    np.testing.assert_array_equal(loaded(ROWS[:, :2], ROWS), ROWS + 1)


def test_a_users_block_is_not_mistaken_for_the_operation_of_its_name():
    slot = P.placeholder()
    model = reloaded(P.as_block(slot * 2, [(slot, P.input_variable(3))], "ElementDivide"))
    np.testing.assert_array_equal(model.eval(ROWS), 2 * ROWS)


def test_a_chain_deeper_than_pythons_stack_is_saved():
    model = P.input_variable(3)
    for _ in range(sys.getrecursionlimit() + 1):
        model = -model
    np.testing.assert_array_equal(abs(reloaded(model).eval(ROWS)), abs(ROWS))


class Scale(UserFunction):
    def __init__(self, x, factors, name=""):
        super().__init__([x], name=name)
        self.factors = factors

    def infer_outputs(self):
        return [P.output_variable(self.inputs[0].shape, self.inputs[0].dtype, self.inputs[0].dynamic_axes)]

    def forward(self, argument, device=None, outputs_to_retain=None):
        return None, [x * self.factors for x in argument] if isinstance(argument, list) else argument * self.factors

    def clone(self, cloned_inputs):
        return Scale(*cloned_inputs, self.factors, self.name)

    def serialize(self):
        return {"factors": self.factors}

    @staticmethod
    def deserialize(inputs, name, state):
        return Scale(*inputs, state["factors"], name)


def test_a_user_function_in_a_loop_is_rebuilt():
    step = P.Function(lambda h, x: P.user_function(Scale(h, np.float32([1, 2, 3]), "scale")) + x)
    loaded = reloaded(L.Recurrence(step)(P.sequence.input_variable(3)))
    np.testing.assert_array_equal(loaded.eval([ROWS])[0], [[1, 2, 3], [0, 4, 13]])


def test_a_file_cannot_make_a_module_be_imported(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    model = P.user_function(Scale(P.input_variable(3), np.float32([1, 2, 3])))

    def rename(dictionary):
        dictionary["primitive_functions"][0]["user_defined_state"].update(module="stranger", op_name="stranger.Scale")

    with pytest.raises(P.GraphError, match=r"'Scale' of the module 'stranger'.*not imported"):
        reloaded(model, rename)


def test_a_callback_rebuilds_a_user_function_that_cntk_saved(monkeypatch):
    monkeypatch.setattr("plait._src.model.graph.conveniences._deserializers", {})
    P.Function.register_udf_deserialize_callback("__main__.U", lambda xs, name, state: Scale(*xs, state["c"], name))
    model = P.load_model(FIXTURES / "cntk_user_function.model").replace_placeholder(P.constant(1))
    np.testing.assert_array_equal(model.eval(ROWS), ROWS * 1.5 + 1)


def first_function(**changes):
    return lambda dictionary: dictionary["primitive_functions"][0].update(changes)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (first_function(op=90), "LatticeSequenceWithSoftmax"),
        (first_function(op=500), "operation number 500"),
        (first_function(inputs=["Nothing"]), "lacks 'Nothing'"),
        (first_function(attributes={}), "lacks 'outputRank'"),
        (first_function(attributes=3), "not of the kind"),
        (lambda dictionary: dictionary["inputs"][0].update(data_type=4), "float16"),
        (lambda dictionary: dictionary["inputs"].append(dictionary["inputs"][0]), "one uid"),
        (lambda dictionary: dictionary.update(Learners=[]), "trainer's state"),
        (lambda dictionary: dictionary.pop("type"), "other than a model"),
    ],
)
def test_a_model_that_makes_no_sense_is_refused(change, complaint):
    with pytest.raises(P.PlaitError, match=f"cannot load '<bytes>'.*{complaint}"):
        reloaded(P.input_variable(3) @ P.parameter((3, 2)), change)


def test_a_block_that_holds_itself_is_refused():
    def close(dictionary):
        block = dictionary["primitive_functions"][-1]
        block["block_function_composite"]["root"] = block["uid"]

    with pytest.raises(P.UnsupportedError, match="nested more than 100"):
        reloaded(L.Dense(2)(P.input_variable(3)), close)


@pytest.mark.parametrize("name", ["cntk_nested_blocks", "legacy_revision_19"])
def test_damage_to_a_file_without_a_checksum_loads_or_is_named(name, tmp_path):
    data, rng, refused = (FIXTURES / f"{name}.model").read_bytes(), random.Random(0), 0
    for trial in range(200):
        at = rng.randrange(len(data))
        rest = b"" if trial % 4 == 0 else bytes([data[at] ^ rng.randint(1, 255)]) + data[at + 1 :]
        (tmp_path / "hurt.model").write_bytes(data[:at] + rest)
        try:
            P.load_model(tmp_path / "hurt.model")
        except P.PlaitError as error:
            refused += "hurt.model" in str(error)
    assert refused > 100


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.model"):
        P.load_model(tmp_path / "absent.model")
    with pytest.raises(P.DataError, match="is a folder"):
        P.load_model(tmp_path)
