"""The cases of check_cntkx.py. This runs on Python 3.6 too."""

import importlib
import sys
from functools import partial
from unittest import mock

import numpy as np
from both_sides import report

import cntk as C

# cntkx imports scikit-learn for its encoder of labels, which no case uses.
sys.modules["sklearn"] = sys.modules["sklearn.preprocessing"] = mock.Mock()
X = importlib.import_module("cntkx.layers")
learners = importlib.import_module("cntkx.learners")

WIDTH, CLASSES, LENGTHS = 4, 3, (6, 3, 7, 4)

# The two sides draw different masks. At this rate dropout is in the graph, and drops nothing.
NEVER = 1e-12

LAYERS = {
    "LSTM": lambda: X.Recurrence(X.LSTM(5), name="named"),
    "LSTM with weight drop": lambda: X.Recurrence(X.LSTM(5, weight_drop_rate=NEVER), go_backwards=True),
    "IndRNN": lambda: X.Recurrence(X.IndRNN(5), initial_state=0.5),
    "IndyLSTM": lambda: X.Recurrence(X.IndyLSTM(5, enable_self_stabilization=True), initial_state=(0.1, None)),
    "WeightDroppedLSTM": lambda: X.Recurrence(X.WeightDroppedLSTM(3, NEVER, cell_shape=5, use_peepholes=True)),
    "GroupLSTM": lambda: C.layers.Recurrence(X.GroupLSTM(6, groups=2)),
    "QRNN": lambda: X.QRNN(window=2, hidden_dim=5, variational_dropout_rate_input=NEVER),
    "a Python step": lambda: X.Recurrence(lambda h, x: C.tanh(h * 0.5 + x)) >> C.layers.Dense(5),
    "variational dropout": lambda: X.Recurrence(C.layers.GRU(5), dropout_rate_input=NEVER, dropout_rate_output=NEVER),
    "BiRecurrence": lambda: X.BiRecurrence(X.LSTM(5), name="named"),
    "BiRecurrence with tied weights": lambda: X.BiRecurrence(C.layers.LSTM(5), weight_tie=True),
    "PyramidalBiRecurrence": lambda: X.PyramidalBiRecurrence(C.layers.LSTM(3), X.IndRNN(2), width=2),
    "vFSMN": lambda: X.vFSMN(5, C.tanh, 2, 1),
    "cFSMN": lambda: X.cFSMN(5, 3, C.tanh, 2, 1),
    "SequentialDense": lambda: X.SequentialDense(5, window=3, stride=2, causal=True),
    "GatedLinearUnit": lambda: X.GatedLinearUnit(window=2, hidden_dim=4),
    "LinearAttention": lambda: lambda x: X.LinearAttention(4, 4)(x, x, x),
    "TransformerEncoderBlock": lambda: X.TransformerEncoderBlock(2, 4, 6, 0.0, True, max_seq_len=8),
}


def plain_descent(parameters):
    return C.sgd(parameters, 0.3)


def rectified_adam(parameters, **options):
    return learners.RAdam(parameters, 0.1, beta2=0.9, epoch_size=len(LENGTHS), **options)


def train(make_layer, make_learner=plain_descent):
    """Classify sequences for some steps, from the same weights on both sides."""
    random = np.random.RandomState(0)
    x, label = C.sequence.input_variable(WIDTH), C.input_variable(CLASSES)
    scores = C.layers.Dense(CLASSES)(C.sequence.reduce_sum(make_layer()(x)))
    for parameter in scores.parameters:
        parameter.value = random.uniform(-0.5, 0.5, parameter.shape).astype(np.float32)
    data = {
        x: [random.randn(length, WIDTH).astype(np.float32) for length in LENGTHS],
        label: np.eye(CLASSES, dtype=np.float32)[[0, 1, 2, 1]],
    }
    trainer = C.Trainer(scores, (C.cross_entropy_with_softmax(scores, label), None), [make_learner(scores.parameters)])
    losses = []
    for _ in range(5):
        trainer.train_minibatch(data)
        losses.append(trainer.previous_minibatch_loss_average)
    return {"losses": losses, "weights": [parameter.value for parameter in scores.parameters]}


def variational_masks():
    """Each sequence has a mask of its own for all its frames, and only in training."""
    x = C.sequence.input_variable(2000)
    dropped = X.VariationalDropout(0.5)(x)
    data = {x: [np.ones((3, 2000), np.float32)] * 2}
    first, second = dropped.forward(data, keep_for_backward={dropped.output})[1][dropped.output]
    return {
        "values": np.unique(first),
        "share kept": round(np.mean(first > 0), 1),
        "change over time": np.ptp(first, axis=0).max(),
        "share alike in two sequences": round(np.mean(first == second), 1),
        "outside training": np.unique(dropped.eval(data)),
    }


def weight_masks():
    """A dropped weight is dropped for the whole minibatch, and so gets no gradient."""
    x = C.sequence.input_variable(WIDTH)
    states = X.Recurrence(X.WeightDroppedLSTM(32, 0.5))(x)
    data = [np.random.RandomState(0).randn(length, WIDTH).astype(np.float32) for length in LENGTHS]
    (recurrent,) = [parameter for parameter in states.parameters if parameter.name == "H"]
    gradient = C.reduce_sum(states).grad({x: data}, [recurrent])
    return {"share without a gradient": round(np.mean(gradient == 0), 1)}


CASES = {name: partial(train, make_layer) for name, make_layer in LAYERS.items()}
CASES["RAdam"] = partial(train, LAYERS["LSTM"], rectified_adam)
CASES["RAdam for a minibatch size"] = partial(train, LAYERS["LSTM"], partial(rectified_adam, minibatch_size=8))
CASES["variational masks"] = variational_masks
CASES["weight masks"] = weight_masks

if __name__ == "__main__":
    report(CASES)
