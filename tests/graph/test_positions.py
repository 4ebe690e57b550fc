"""Data by position goes where its user expects, or is refused."""

import numpy as np
import pytest

import plait as P

ONE, TWO = np.float32([[1]]), np.float32([[2]])


def reversed_criterion(names=("", ""), width=1):
    """Its graph uses the second input first."""
    first, second = P.input_variable(1, name=names[0]), P.input_variable(width, name=names[1])
    return P.reduce_sum(second * P.parameter(1, 10) + first), first, second


def streams():
    source = P.io.MinibatchSourceFromData({"a": ONE, "b": TWO})
    return source, [source.streams["a"], source.streams["b"]]


WAYS = {
    "call": lambda f: f(ONE, TWO),
    "call of a clone": lambda f: f.clone("share")(ONE, TWO),
    "application": lambda f: f(P.input_variable(1), P.input_variable(1)),
    "argument_map": lambda f: f.argument_map(ONE, TWO),
    "train": lambda f: f.train((ONE, TWO), parameter_learners=[P.sgd(f.parameters, 0.1)]),
    "test": lambda f: f.test((ONE, TWO)),
    "test on streams": lambda f: f.test(streams()[0], streams=streams()[1]),
    "fit": lambda f: P.fit(f, (ONE, TWO), ONE),
    "apply_with_vector": lambda f: P.apply_with_vector(f, np.ones(1), ONE, TWO),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_order_in_doubt_is_refused_at_the_users_line(way):
    with pytest.raises(P.ArgumentError, match=r"(?s)in doubt.*argument 1 would go to input 2 of 2") as caught:
        WAYS[way](reversed_criterion()[0])
    assert [x.path.name for x in caught.traceback if x.path.name != "errors.py"][-1] == "test_positions.py"


@pytest.mark.parametrize(
    "way",
    [
        lambda f: f.eval((ONE, TWO)),
        lambda f: f.grad([ONE, TWO], f.parameters),
        lambda f: P.Trainer(None, f, P.sgd(f.parameters, 0.1)).train_minibatch((ONE, TWO)),
    ],
)
def test_the_other_ways_take_only_a_dict(way):
    with pytest.raises(P.ArgumentError, match="must be a dict"):
        way(reversed_criterion()[0])


def test_shapes_settle_the_order():
    criterion, wide = reversed_criterion(width=2)[0], np.float32([[2, 3]])
    assert criterion(wide, ONE).item() == criterion.test((wide, ONE)).metric == 52
    with pytest.raises(P.ArgumentError, match="in doubt"):
        criterion(ONE, wide)


def test_names_a_signature_or_a_file_settle_the_order(tmp_path):
    assert reversed_criterion(("a", "b"))[0](TWO, ONE).item() == 21

    @P.Function
    def defined(first: P.layers.Tensor[1], second: P.layers.Tensor[1]):
        return second * 10 + first

    assert defined(ONE, TWO).item() == 21
    reversed_criterion()[0].save(tmp_path / "model")
    assert P.load_model(tmp_path / "model")(TWO, ONE).item() == 21


def test_the_order_of_declaration_is_accepted_in_a_clone_too():
    a, b, c = (P.input_variable(1) for _ in range(3))
    assert (a + b * c).clone("share")(ONE, TWO, TWO).item() == 5
