"""The recurrences that people train today, each written once for PyTorch and JAX.

A step is `step(m, w, x, state)`: `m` has the functions of either library, `w` is the weights, and `x` one frame of each
input. It returns the new state, whose first item is the output.
"""

from collections import namedtuple

import numpy as np

Cell = namedtuple("Cell", "step weights inputs state linear", defaults=[None])
"""`linear(m, w, x)`, if given, writes the step as h = a * h + b. It returns a, b, and what reads the output from h."""

rng = np.random.RandomState(0)


def normal(*shape, std=1.0):
    return (std * rng.randn(*shape)).astype("f4")


def uniform(low, high, *shape):
    return rng.uniform(low, high, shape).astype("f4")


def zeros(*shape):
    return np.zeros(shape, "f4")


def dense(*shape):
    return normal(*shape, std=shape[-2] ** -0.5)


def gated_sum(steps, batch, width):
    """The recurrence of minGRU, QRNN, HGRN and Hawk."""

    def step(m, w, x, state):
        return (x[0] * state[0] + x[1],)

    inputs = uniform(0.5, 0.99, steps, batch, width), normal(steps, batch, width)
    return Cell(step, (), inputs, (zeros(batch, width),), lambda m, w, x: (*x, lambda h: h))


def selective_scan(steps, batch, width, order):
    """Mamba's."""

    def linear(m, w, x):
        u, dt, b, c = x
        decay, drive = m.exp(dt[..., None] * w[0]), (dt * u)[..., None] * b[..., None, :]
        return decay, drive, lambda h: (h * c[..., None, :]).sum(-1)

    def step(m, w, x, state):
        a, b, read = linear(m, w, x)
        h = a * state[1] + b
        return read(h), h

    wide, narrow = (steps, batch, width), (steps, batch, order)
    inputs = normal(*wide), uniform(0.01, 0.1, *wide), normal(*narrow), normal(*narrow)
    state = zeros(batch, width), zeros(batch, width, order)
    return Cell(step, (-uniform(0.5, 8, width, order),), inputs, state, linear)


def delta_rule(steps, batch, heads, size):
    """Gated DeltaNet's: the state is a matrix for each head."""

    def step(m, w, x, state):
        q, k, v, decay, beta = x
        s = state[1] * decay[..., None, None]
        s = s + k[..., None] * (beta[..., None] * (v - m.einsum("bhk,bhkv->bhv", k, s)))[..., None, :]
        return m.einsum("bhk,bhkv->bhv", q, s), s

    shape = steps, batch, heads
    q, k = (normal(*shape, size, std=size**-0.5) for _ in range(2))
    inputs = q, k, normal(*shape, size), uniform(0.9, 1, *shape), uniform(0, 1, *shape)
    return Cell(step, (), inputs, (zeros(batch, heads, size), zeros(batch, heads, size, size)))


def spiking(steps, batch, width):
    """Leaky integrate-and-fire neurons, with a surrogate gradient."""

    def step(m, w, x, state):
        v = w[0] * state[1] + x[0] - state[0]
        soft = m.sigmoid(4 * (v - 1))
        return soft + m.detach(m.where(v > 1, 1.0, 0.0) - soft), v

    leaks, currents = uniform(0.6, 0.9, width), normal(steps, batch, width, std=0.6)
    return Cell(step, (leaks,), (currents,), (zeros(batch, width),) * 2)


def biquad(steps, batch):
    """A learned IIR filter on audio: a long sequence of tiny states."""

    def step(m, w, x, state):
        b, a = w
        y = b[0] * x[0] + state[1]
        return y, b[1] * x[0] - a[0] * y + state[2], b[2] * x[0] - a[1] * y

    weights = np.float32([0.2, 0.4, 0.2]), np.float32([-0.6, 0.3])
    return Cell(step, weights, (normal(steps, batch, 1),), (zeros(batch, 1),) * 3)


def crf(steps, batch, tags):
    """The forward algorithm of a CRF or an HMM."""

    def step(m, w, x, state):
        scores = m.logsumexp(state[0][:, :, None] + w[0], 1) + x[0]
        return (scores - m.logsumexp(scores, 1)[:, None],)

    return Cell(step, (normal(tags, tags),), (normal(steps, batch, tags),), (zeros(batch, tags),))


def kalman(steps, batch, size, seen):
    """A Kalman filter whose noise depends on the data."""

    def step(m, w, x, state):
        move, look, eye, small_eye = w
        mean, spread = state[0] @ move.T, move @ state[1] @ move.T + 0.1 * eye
        gain = m.swapaxes(m.linalg.solve(look @ spread @ look.T + x[1][..., None] * small_eye, look @ spread), 1, 2)
        return mean + (gain @ (x[0] - mean @ look.T)[..., None])[..., 0], spread - gain @ look @ spread

    weights = 0.5 * dense(size, size), dense(size, seen).T.copy(), np.eye(size, dtype="f4"), np.eye(seen, dtype="f4")
    inputs = normal(steps, batch, seen), uniform(0.5, 1, steps, batch, seen)
    return Cell(step, weights, inputs, (zeros(batch, size), np.tile(weights[2], (batch, 1, 1))))


def slstm(steps, batch, heads, size):
    """xLSTM's scalar cell: exponential gates, and a recurrent matrix for each head."""

    def step(m, w, x, state):
        h, c, n, top = state
        z = x[0] + m.einsum("bhk,hkg->bhg", h, w[0])
        i, f, g, o = (z[..., k * size : (k + 1) * size] for k in range(4))
        new_top = m.maximum(f + top, i)
        i, f = m.exp(i - new_top), m.exp(f + top - new_top)
        c, n = f * c + i * m.tanh(g), f * n + i
        return m.sigmoid(o) * c / n, c, n, new_top

    state = zeros(batch, heads, size)
    recur, gates = 0.5 * dense(heads, size, 4 * size), normal(steps, batch, heads, 4 * size) - 0.5
    return Cell(step, (recur,), (gates,), (state, state, state + 1, state))


def ode(steps, batch, size, width):
    """A neural ODE, by the classical Runge-Kutta method."""

    def step(m, w, x, state):
        def slope(y):
            return m.tanh(y @ w[0] + x[0]) @ w[1] - y

        y = state[0]
        a = slope(y)
        b = slope(y + 0.05 * a)
        c = slope(y + 0.05 * b)
        return (y + (a + 2 * b + 2 * c + slope(y + 0.1 * c)) / 60,)

    return Cell(step, (dense(size, width), dense(width, size)), (normal(steps, batch, width),), (zeros(batch, size),))


def feedback(steps, batch, width, symbols):
    """A decoder that reads the embedding of its own last choice."""

    def step(m, w, x, state):
        embedding, recur, out = w
        h = m.tanh(x[0] + embedding[m.argmax(state[0], 1)] + state[1] @ recur)
        return h @ out, h

    weights = normal(symbols, width, std=0.3), 0.5 * dense(width, width), dense(width, symbols)
    return Cell(step, weights, (normal(steps, batch, width),), (normal(batch, symbols), zeros(batch, width)))


WORKLOADS = {
    "gated-sum": lambda scale=1: gated_sum(1024 * scale, 8, 256 * scale),
    "selective-scan": lambda scale=1: selective_scan(512 * scale, 4, 384 * scale, 16),
    "delta-rule": lambda scale=1: delta_rule(256 * scale, 4, 4 * scale, 64),
    "spiking": lambda scale=1: spiking(500, 16, 512 * scale),
    "biquad": lambda scale=1: biquad(16000 * scale, 8),
    "crf": lambda scale=1: crf(100, 32 * scale, 32),
    "kalman": lambda scale=1: kalman(200, 32 * scale, 8, 4),
    "slstm": lambda scale=1: slstm(128 * scale, 16, 4, 32 * scale),
    "ode": lambda scale=1: ode(200, 32 * scale, 8, 64),
    "feedback": lambda scale=1: feedback(40, 16 * scale, 128, 64),
}
