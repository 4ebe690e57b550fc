"""The workloads in JAX: the whole training step under jit, compiled beforehand for each batch's padded shape."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
from workloads import pad

OPS = SimpleNamespace(
    matmul=jnp.matmul,
    sigmoid=jax.nn.sigmoid,
    tanh=jnp.tanh,
    sqrt=jnp.sqrt,
    mean=lambda a: a.mean(-1, keepdims=True),
    split=lambda a, parts: jnp.split(a, parts, -1),
)


def _recur(cell, w, name, x, extra=lambda h: 0):
    def step(state, z):
        state = cell.step(OPS, z + extra(state[0]), w["r" + name], *state)
        return state, state[0]

    start = (jnp.zeros((x.shape[1], len(w["r" + name]))),) * cell.states
    return jax.lax.scan(step, start, x @ w["w" + name] + w["b" + name])[1]


def tagger(cell, w, x, y):
    h = x[0]
    for n in range(len(w) // 3):
        h = _recur(cell, w, str(n), h)
    return -(jax.nn.log_softmax(h @ w["out"]) * y[0]).sum()


def attention(cell, w, source, target, y):
    values = _recur(cell, w, "0", source[0])
    keys = values @ w["key"]

    def attend(h):
        scores = jnp.tanh(keys + h @ w["query"]) @ w["score"] + (source[1] - 1) * 1e4
        return (jax.nn.softmax(scores, 0) * values).sum(0) @ w["context"]

    return -(jax.nn.log_softmax(_recur(cell, w, "1", target[0], attend) @ w["out"]) * y[0]).sum()


def convolution(cell, w, x, y):
    x, y = x.transpose(0, 2, 3, 1), y.transpose(0, 2, 3, 1)
    for name in sorted(w):
        x = jax.nn.relu(
            jax.lax.conv_general_dilated(x, w[name], (1, 1), "SAME", dimension_numbers=("NHWC", "OIHW", "NHWC"))
        )
    return ((x - y) ** 2).sum()


def perceptron(cell, w, x, y):
    x = x @ w["w0"]
    for name in sorted(w)[1:]:
        x = jnp.tanh(x) @ w[name]
    return -(jax.nn.log_softmax(x) * y).sum()


def prepare(work, device, variant):
    jax.config.update("jax_default_device", jax.devices(device)[0])

    def train(w, feed):
        loss, gradient = jax.value_and_grad(globals()[work.kind], 1)(work.cell, w, *feed)
        return loss, jax.tree.map(lambda p, g: p - work.rate * g, w, gradient)

    train, w = jax.jit(train, donate_argnums=0), jax.device_put(work.weights)
    compiled = set()

    def load(batch):
        feed = jax.device_put([pad(d) if isinstance(d, list) else d for d in batch])
        samples = sum(map(len, batch[-1])) if work.cell else len(batch[-1])
        if (shapes := tuple(x.shape for x in jax.tree.leaves(feed))) not in compiled:
            jax.block_until_ready(train(jax.tree.map(jnp.copy, w), feed))
            compiled.add(shapes)

        def step():
            nonlocal w
            loss, w = train(w, feed)
            return float(loss) / samples

        return step

    return load
