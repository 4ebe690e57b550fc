"""Each script makes one mistake, on the line marked `# !`. The error must name that line and state the facts."""

import re
import textwrap
import traceback

import numpy as np
import pytest

import plait

MISTAKES = {
    "activation given by name": (
        "relu",
        """
        C.layers.Dense(4, activation="relu")  # !
        """,
    ),
    "cell without a recurrence": (
        "Recurrence",
        """
        x = C.sequence.input_variable(5)
        C.layers.LSTM(8)(x)  # !
        """,
    ),
    "skip connection over a narrowing layer": (
        "13 7",
        """
        x = C.input_variable(13)
        narrow = C.layers.Dense(7)  # !
        C.layers.ResNetBlock(narrow)(x)
        """,
    ),
    "too few outputs, two layers before the loss": (
        "9 11",
        """
        scores = C.layers.Dense(9)(C.input_variable(9))  # !
        scores = C.layers.Dropout(0.5)(C.relu(scores))
        C.cross_entropy_with_softmax(scores, C.input_variable(11))
        """,
    ),
    "an early convolution shrinks the image": (
        "14 16",
        """
        image = C.input_variable((3, 16, 16))
        hidden = C.layers.Convolution2D(3, 8)(image)  # !
        restored = C.layers.Convolution2D(3, 3, pad=True)(hidden)
        C.squared_error(restored, image)
        """,
    ),
    "double input meets a later layer": (
        "float64 float32",
        """
        x = C.input_variable(5, np.float64)  # !
        squashed = C.tanh(x)
        C.layers.Dense(3)(squashed)
        """,
    ),
    "axes that clash after several layers": (
        "source target",
        """
        source = C.sequence.input_variable(5, sequence_axis=C.Axis("source"))
        target = C.sequence.input_variable(5, sequence_axis=C.Axis("target"))  # !
        encode = C.layers.Recurrence(C.layers.GRU(4))
        encode(source) + encode(target)
        """,
    ),
    "convolution over a flat vector": (
        "784 pixels",
        """
        pixels = C.input_variable(784, name="pixels")  # !
        C.layers.Convolution2D((5, 5), 8)(pixels)
        """,
    ),
    "colour filters on a grey image": (
        "3 1 channel",
        """
        filters = C.layers.Convolution2D((5, 5), 8)
        filters(C.input_variable((3, 20, 20)))
        filters(C.input_variable((1, 20, 20)))  # !
        """,
    ),
    "pooling once too often": (
        "4 3",
        """
        model = C.layers.Sequential([
            C.layers.MaxPooling((4, 4), strides=4),
            C.layers.MaxPooling((4, 4), strides=4),  # !
        ])
        model(C.input_variable((2, 12, 12)))
        """,
    ),
    "second recurrence after a fold": (
        "sequence Fold",
        """
        model = C.layers.Sequential([
            C.layers.Fold(C.layers.LSTM(8)),  # !
            C.layers.Recurrence(C.layers.GRU(4)),
        ])
        model(C.sequence.input_variable(5))
        """,
    ),
    "state grows at every step": (
        "shape",
        """
        layer = C.layers.Recurrence(lambda h, x: C.splice(h, x))  # !
        layer(C.sequence.input_variable(5))
        """,
    ),
    "step forgets to return a state": (
        "h c x",
        """
        C.layers.Recurrence(lambda h, c, x: C.tanh(h + c + x))  # !
        """,
    ),
    "step returns nothing": (
        "cell None",
        """
        def cell(h, x):
            C.tanh(h + x)
        C.layers.Recurrence(cell)  # !
        """,
    ),
    "one start state for an LSTM": (
        "3 2",
        """
        start, x = C.input_variable(8), C.sequence.input_variable(5)
        C.layers.RecurrenceFrom(C.layers.LSTM(8))(start, x)  # !
        """,
    ),
    "embedding table of another vocabulary": (
        "90 100",
        """
        words = C.sequence.input_variable(100, is_sparse=True)
        embed = C.layers.Embedding(weights=np.ones((90, 8), "f"))  # !
        embed(words)
        """,
    ),
    "layer added instead of its output": (
        "Dense applied",
        """
        x = C.input_variable(4)
        z = x + C.layers.Dense(4)  # !
        z.eval({x: np.ones((2, 4), "f")})
        """,
    ),
    "dropout rate in percent": (
        "50",
        """
        C.layers.Dropout(50)  # !
        """,
    ),
    "splice of unequal images": (
        "10 12",
        """
        a, b = C.input_variable((3, 10, 10)), C.input_variable((5, 12, 12))
        C.splice(a, b, axis=0)  # !
        """,
    ),
    "reduction over a missing axis": (
        "2 13",
        """
        C.reduce_sum(C.input_variable(13), axis=2)  # !
        """,
    ),
    "numpy function on a variable": (
        "NumPy",
        """
        np.tanh(C.input_variable(13))  # !
        """,
    ),
    "python condition on a variable": (
        "element_select",
        """
        x = C.input_variable(1)
        y = x if x > 0 else -x  # !
        """,
    ),
    "learner misses a layer": (
        "W",
        """
        x, y = C.input_variable(13), C.input_variable(3)
        z, other = C.layers.Dense(3)(x), C.layers.Dense(3)(x)
        C.Trainer(z, (C.squared_error(z, y), None), [C.sgd(other.parameters, 0.1)])  # !
        """,
    ),
    "weights read before the layer is applied": (
        "W Apply",
        """
        layer = C.layers.Dense(3)
        layer.W.value  # !
        """,
    ),
    "transposed weights assigned": (
        "W 13 3",
        """
        z = C.layers.Dense(3)(C.input_variable(13))
        z.W.value = np.ones((3, 13), "f")  # !
        """,
    ),
    "batches of different sizes": (
        "features labels 6 5",
        """
        x, y = C.input_variable(13, name="features"), C.input_variable(3, name="labels")
        loss = C.squared_error(C.layers.Dense(3)(x), y)
        loss.eval({x: np.ones((6, 13), "f"), y: np.ones((5, 3), "f")})  # !
        """,
    ),
    "feeds swapped": (
        "features 13 3",
        """
        x, y = C.input_variable(13, name="features"), C.input_variable(3, name="labels")
        loss = C.squared_error(C.layers.Dense(3)(x), y)
        loss.eval({x: np.ones((6, 3), "f"), y: np.ones((6, 13), "f")})  # !
        """,
    ),
    "feed under a misspelt name": (
        "featurs features",
        """
        z = C.layers.Dense(3)(C.input_variable(13, name="features"))
        z.eval({"featurs": np.ones((6, 13), "f")})  # !
        """,
    ),
    "sequences fed to a plain input": (
        "frames sequence",
        """
        x = C.input_variable(13, name="frames")
        C.layers.Dense(3)(x).eval({x: [np.ones((4, 13), "f"), np.ones((7, 13), "f")]})  # !
        """,
    ),
    "text fed as data": (
        "words",
        """
        x = C.sequence.input_variable(2, name="words")
        C.layers.Embedding(3)(x).eval({x: [[["good", "day"]]]})  # !
        """,
    ),
    "sparse rows of another vocabulary": (
        "words 60 50",
        """
        x = C.sequence.input_variable(50, is_sparse=True, name="words")
        C.layers.Embedding(3)(x).eval({x: C.Value.one_hot([[3, 55]], 60)})  # !
        """,
    ),
    "model file that is not there": (
        "absent.model",
        """
        C.load_model("absent.model")  # !
        """,
    ),
}


def explanation(script):
    """The message, and the lines of the script that it cites or that its traceback holds."""
    with pytest.raises(plait.PlaitError) as caught:
        exec(compile(script, "script.py", "exec"), {"C": plait, "np": np})
    message = str(caught.value)
    frames = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == "script.py"]
    return message, {*frames, *map(int, re.findall(r"script\.py:(\d+)", message))}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_explained(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    facts, script = MISTAKES[name]
    message, lines = explanation(script := textwrap.dedent(script).lstrip())
    assert script[: script.index("# !")].count("\n") + 1 in lines, message
    prose = re.sub(r"\w+\.py:\d+", "", message)
    assert not [fact for fact in facts.split() if not re.search(rf"\b{re.escape(fact)}s?\b", prose)], message


@pytest.mark.parametrize("layer", ["Recurrence", "RecurrenceFrom", "Fold"])
def test_a_step_in_the_order_of_pytorch_is_warned_of(layer):
    with pytest.warns(RuntimeWarning, match=r"calls its cell with \(state, x\), and this one takes \(x, h\)") as seen:
        getattr(plait.layers, layer)(lambda x, h: 0.5 * h + x)
    assert seen[0].filename == __file__
    getattr(plait.layers, layer)(lambda x, u: 0.5 * x + u)  # In control theory, x is the state.


def test_a_state_that_is_a_pair_is_explained():
    def step(state, x):
        h, c = state
        return h + x, c

    with pytest.raises(plait.ArgumentError, match=r"an argument of its own, as in \(h, c, x\)"):
        plait.layers.Recurrence(step)


def test_an_input_size_as_in_pytorch_is_explained():
    with pytest.raises(plait.ArgumentError, match="Give only the size of the output"):
        plait.layers.Dense(3, 8)


def test_an_axis_by_its_name_alone_is_refused():
    with pytest.raises(plait.ArgumentError, match="must be an Axis"):
        plait.input_variable(3, dynamic_axes=[plait.Axis.default_batch_axis(), "words"])


def test_numpy_says_what_keeps_a_value_from_being_an_array():
    with pytest.raises(plait.ArgumentError, match="fixed sizes, and no batch or sequence axis"):
        plait.grad(lambda x: np.mean(plait.to_batch(x)))(np.ones((2, 3)))
