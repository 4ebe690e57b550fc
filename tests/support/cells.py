"""A small tagger whose LSTM is written out by hand, as a user would."""

import numpy as np

import plait as P


def tagger(inputs=5, size=24, classes=3, joined=False):
    rng = np.random.default_rng(0)
    x, labels = P.sequence.input_variable(inputs), P.sequence.input_variable(classes)
    shapes = (inputs + size, 4 * size), (inputs, 4 * size), (size, 4 * size), (4 * size,), (size, classes)
    both, w, r, b, out = (P.parameter(init=rng.normal(0, 0.3, shape).astype(np.float32)) for shape in shapes)
    slots = [P.placeholder(size, x.dynamic_axes) for _ in "hc"]
    h, c = map(P.sequence.past_value, slots)
    z = (P.splice(x, h) @ both if joined else x @ w + h @ r) + b
    i, f, g, o = (z[n * size : (n + 1) * size] for n in range(4))
    c = P.sigmoid(f) * c + P.sigmoid(i) * P.tanh(g)
    h = P.sigmoid(o) * P.tanh(c)
    h.replace_placeholders(dict(zip(slots, (h, c), strict=True)))
    return x, labels, P.cross_entropy_with_softmax(h @ out, labels)


def batch(x, labels, lengths, seed=0):
    """Each frame's label is the largest of the previous frame's first features."""
    rng = np.random.default_rng(seed)
    frames = [rng.normal(size=(n, *x.shape)).astype(np.float32) for n in lengths]
    (classes,) = labels.shape
    return {
        x: frames,
        labels: [np.eye(classes, dtype=np.float32)[np.roll(f, 1, 0)[:, :classes].argmax(1)] for f in frames],
    }


def train(steps, size=24, lengths=(30, 9, 17, 1, 22, 30)):
    """The loss at each step."""
    x, labels, loss = tagger(size=size)
    trainer, losses = P.Trainer(None, (loss, None), [P.sgd(loss.parameters, 1.0)]), []
    for step in range(steps):
        trainer.train_minibatch(batch(x, labels, lengths, step))
        losses.append(trainer.previous_minibatch_loss_average)
    return losses
