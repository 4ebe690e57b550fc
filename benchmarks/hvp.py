"""Time a Hessian-vector product beside a gradient, on Plait and on JAX, and compare the two products."""

import argparse
import statistics
import time

import jax
import numpy as np
import on_cntk
import on_jax
from workloads import WORKLOADS, pad

import plait as P


def on_plait(work, direction):
    weights = {name: P.parameter(init=value) for name, value in work.weights.items()}
    inputs, loss = getattr(on_cntk, work.kind)(work, weights)
    gradients = P.gradient(loss, list(weights.values()))
    slope = sum(P.reduce_sum(g * direction[name]) for name, g in zip(weights, gradients))
    feeds = [{x: P.Value.create(x, data) for x, data in zip(inputs, batch)} for batch in work.batches]

    def caller(function):
        return lambda n: dict(zip(weights, function.forward(feeds[n])[1].values()))

    return caller(P.combine(gradients)), caller(P.combine(P.gradient(slope, list(weights.values()))))


def with_jax(work, direction):
    weights, direction = jax.device_put((work.weights, direction))
    feeds = [jax.device_put([pad(data) for data in batch]) for batch in work.batches]

    def gradient(weights, feed):
        return jax.grad(getattr(on_jax, work.kind), 1)(work.cell, weights, *feed)

    def product(weights, feed):
        return jax.jvp(lambda weights: gradient(weights, feed), (weights,), (direction,))[1]

    def caller(function):
        return lambda n: jax.block_until_ready(function(weights, feeds[n]))

    return caller(jax.jit(gradient)), caller(jax.jit(product))


def milliseconds(call, batches):
    time.sleep(0.3)  # Lets the other framework's threads fall asleep.
    rounds = []
    while len(rounds) < 4 or sum(rounds[1:]) < 2:
        start = time.perf_counter()
        for n in range(batches):
            call(n)
        rounds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(rounds[1:]) / batches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["custom-cell", "lstm-small"], metavar="WORKLOAD")
    for name in parser.parse_args().names:
        work, rng = WORKLOADS[name](), np.random.default_rng(0)
        direction = {key: rng.normal(0, 0.1, value.shape).astype("f") for key, value in work.weights.items()}
        calls = {"plait": on_plait(work, direction), "jax": with_jax(work, direction)}
        ours, theirs = (product(0) for _, product in calls.values())
        error = max(np.linalg.norm(ours[key] - theirs[key]) / np.linalg.norm(theirs[key]) for key in direction)
        for who, pair in calls.items():
            gradient, product = (milliseconds(call, len(work.batches)) for call in pair)
            print(f"{name:13}{who:7}gradient {gradient:6.1f} ms, product {product:6.1f} ms ({product / gradient:.1f}x)")
        print(f"{name:13}the products differ by {error:.0e}")


if __name__ == "__main__":
    main()
