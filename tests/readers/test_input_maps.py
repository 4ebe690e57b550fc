"""An input that gets the wrong stream: the error names both, and the line that joined them."""

import sys

import pytest
from readers.writers import save

import plait as P
from plait import io


def this_line():
    return f"test_input_maps.py:{sys._getframe(1).f_lineno}"


@pytest.fixture
def source():
    streams = io.StreamDefs(features=io.StreamDef("f", 3), labels=io.StreamDef("l", 2), words=io.StreamDef("w", 3))
    return io.MinibatchSource(io.CTFDeserializer(save("data", "0 |f 1 2 3 |l 0 1 |w 1 1 1\n0 |w 2 2 2\n"), streams))


@pytest.fixture
def loss():
    return P.squared_error(P.layers.Dense(2)(P.input_variable(3, name="x")), P.input_variable(2, name="y"))


@pytest.mark.parametrize("by_name", [False, True])
def test_the_map_of_next_minibatch_is_cited(source, loss, by_name):
    x, y = ("x", "y") if by_name else (loss.x, loss.y)
    batch, line = source.next_minibatch(2, {x: source["labels"], y: source["features"]}), this_line()
    trainer = P.Trainer(None, loss, P.sgd(loss.parameters, 0.1))
    for use in trainer.train_minibatch, loss.eval:
        with pytest.raises(P.DataError, match=f"input map at {line} joins the stream 'labels' to the input 'x'"):
            use(batch)


def test_a_dict_that_is_made_afterwards_is_cited(source, loss):
    by_stream = source.next_minibatch(2)
    by_input = source.next_minibatch(2, {loss.x: source["features"], loss.y: source["labels"]})
    for labels in by_stream[source["labels"]], by_input[loss.y], by_input[loss.y].data:
        with pytest.raises(P.DataError) as caught:
            loss.eval({loss.x: labels, loss.y: labels})
        line = f"test_input_maps.py:{caught.tb.tb_lineno}"
        assert f"the call at {line} joins the stream 'labels' to the input 'x'" in str(caught.value)


def test_streams_of_other_lengths_are_named(source):
    a, b = (P.sequence.input_variable(3, name=name) for name in "ab")
    batch = source.next_minibatch(2, {a: source["features"], b: source["words"]})
    with pytest.raises(P.DataError, match=r"(?s)differs in length.*'features' to the input 'a'.*'words' to the input"):
        (a + b).eval(batch)
