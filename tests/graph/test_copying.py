"""Graphs far deeper than Python's recursion limit allows are copied, and what is copied with them stays joined."""

import copy
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait as P
from plait.layers import Dense, For, ForwardDeclaration, Recurrence, RNNStep

DEPTH = 200
FRAMES = [np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2)]


def pickled(x, protocol=pickle.DEFAULT_PROTOCOL):
    return pickle.loads(pickle.dumps(x, protocol))


duplicates = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])


class Negate(P.functions.UserFunction):
    def __init__(self, x):
        super().__init__([x])

    def infer_outputs(self):
        x = self.inputs[0]
        return [P.output_variable(x.shape, x.dtype, x.dynamic_axes)]

    def forward(self, x, device=None, outputs_to_retain=None):
        return None, [-each for each in x]


def chain(layer, x, depth=DEPTH):
    for _ in range(depth):
        x = layer(x)
    return x


def frames():
    return P.sequence.input_variable(2)


MODELS = {
    "layers": lambda: chain(Dense(2, activation=P.tanh), frames(), 50),
    "recurrences": lambda: chain(Recurrence(RNNStep(2)), frames(), 25),
    "a long cell": lambda: Recurrence(lambda h, x: chain(P.sin, h + x))(frames()),
    "blocks that pass a value on": lambda: chain(P.BlockFunction("Same", "")(lambda x: x), frames(), 350),
    "user functions": lambda: chain(Negate, frames()),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_deep_model_is_copied(name):
    model = MODELS[name]()
    expected = model(FRAMES)
    for twin in copy.deepcopy(model), pickled(model):
        assert set(twin.inputs).isdisjoint(model.inputs)
        assert_array_equal(twin(FRAMES), expected)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_takes_a_variable_alone(protocol):
    y = chain(P.sin, frames())
    assert_array_equal(P.combine(pickled(y.output, protocol))(FRAMES), y(FRAMES))


def test_a_deep_model_is_cloned_printed_saved_and_loaded(tmp_path):
    model = chain(P.sin, frames(), 1100)
    model.clone("clone").save(tmp_path / "deep")
    loaded = P.load_model(tmp_path / "deep")
    assert str(loaded) == str(model)
    assert_array_equal(loaded(FRAMES), model(FRAMES))


@duplicates
def test_layers_that_were_never_applied(duplicate):
    layers = For(range(60), lambda: Dense(2))
    twin = duplicate(layers)
    assert_array_equal(twin(frames())(FRAMES), layers(frames())(FRAMES))


@duplicates
def test_a_copied_declaration_is_resolved_by_itself(duplicate):
    later = ForwardDeclaration()
    total = frames() + P.sequence.past_value(later)
    twin_later, twin = duplicate((later, total))
    twin_later.resolve_to(twin)
    assert_array_equal(twin(FRAMES)[0], FRAMES[0].cumsum(0))
    assert total.placeholders == (later,)


@duplicates
def test_identities_are_kept_within_one_copy(duplicate):
    x = frames()
    hidden = chain(P.sin, Dense(2)(x))
    model = chain(P.sin, hidden)
    learner = P.sgd(model.parameters, 0.1)
    trainer = P.Trainer(model, P.reduce_sum(model), learner)
    twin = duplicate({"hidden": hidden.output, "trainer": trainer, "x": x, "learner": learner})
    twin_model = twin["trainer"].model
    assert twin_model.arguments == (twin["x"],)
    assert set(twin["learner"].parameters) == set(twin_model.parameters)
    assert_array_equal(twin_model.eval({twin["x"]: FRAMES}, [twin["hidden"]]), hidden(FRAMES))


def test_each_variable_of_a_graph_adds_only_itself():
    values = [frames()]
    for _ in range(DEPTH):
        values.append(P.sin(values[-1]).output)
    alone = len(pickle.dumps(values[-1]))
    assert len(pickle.dumps(values)) < 2 * alone > len(pickle.dumps(values[::-1]))


def test_a_memo_may_keep_parts_of_the_original():
    hidden = Dense(2)(frames())
    model, store = Dense(2)(hidden), hidden.W.__array__(copy=False)
    twin = copy.deepcopy(model, {id(hidden.W): hidden.W})
    assert set(twin.parameters) & set(model.parameters) == {hidden.W}
    assert np.shares_memory(store, hidden.W.__array__(copy=False))


def test_picklers_that_take_turns_or_have_failed_do_not_disturb_each_other():
    first = chain(P.sin, frames())
    second = chain(P.cos, first)
    with pytest.raises(TypeError) as kept:  # Its traceback keeps the memo alive.
        copy.deepcopy([second, (n for n in ())])
    files = io.BytesIO(), io.BytesIO()
    one, other = map(pickle.Pickler, files)
    one.dump(first)
    other.dump(second)
    one.dump(second)
    reader = pickle.Unpickler(io.BytesIO(files[0].getvalue()))
    found = [reader.load(), reader.load(), pickle.loads(files[1].getvalue())]
    assert found[0].arguments == found[1].arguments
    assert_array_equal([model(FRAMES) for model in found], [first(FRAMES), second(FRAMES), second(FRAMES)])
    assert kept.tb


def extend(model):
    uids = {x.uid for x in P.logging.depth_first_search(model, lambda x: True)}
    return chain(P.cos, model), {P.sin(model).root_function.uid for _ in range(DEPTH)} & uids


def test_a_model_goes_to_a_new_process_and_back():
    model = chain(P.sin, frames())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        longer, repeated_uids = pool.submit(extend, model).result()
    assert not repeated_uids
    assert_array_equal(longer(FRAMES), chain(P.cos, model)(FRAMES))
