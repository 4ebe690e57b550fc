"""Time a warm call of `grad` on functions of 50 operations, which it traces anew each time. The limit is 3 ms."""

import statistics
import time

import numpy as np

import plait as P

WEIGHTS = np.random.default_rng(0).normal(0, 0.3, (8, 8))
LAYERS = [P.layers.Dense(8, P.tanh) for _ in range(16)]


def in_numpy(x):
    for _ in range(8):
        x = np.tanh(x @ WEIGHTS + 0.1) * 0.9 - x[::-1]
    return np.sum(x * x)


def in_plait(x):
    for _ in range(8):
        x = P.minus(P.element_times(P.tanh(P.plus(P.times(x, WEIGHTS), 0.1)), 0.9), P.sigmoid(x))
    return P.reduce_sum(P.square(x))


def mixed(x):
    for _ in range(8):
        x = P.tanh(x @ WEIGHTS + 0.1) * 0.9 - P.sigmoid(x)
    return P.reduce_sum(x * x)


def in_layers(x):
    for layer in LAYERS:
        x = layer(x)
    return P.reduce_sum(x)


def milliseconds(call, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        call()
        times.append(1e3 * (time.perf_counter() - start))
    return times


def main():
    x = np.linspace(-1, 1, 8)
    for function in in_numpy, in_plait, mixed, in_layers:
        times = milliseconds(lambda function=function: P.grad(function)(x), 300)
        early, late = statistics.median(times[1:6]), statistics.median(times[100:])
        print(
            f"{function.__name__:10}first {times[0]:4.0f} ms, next five {early:.2f} ms, "
            f"later {late:.2f} ms (fastest {min(times):.2f})"
        )


if __name__ == "__main__":
    main()
