"""Comparing ways of running one program, and naming the pass to blame when they differ."""

from dataclasses import replace

import numpy as np
import pytest

from plait._src.engine.autodiff import jvp, vjp
from plait._src.engine.compiler.options import PASSES, Options
from plait._src.engine.ir.primitives.sources import Input
from plait._src.engine.ir.rewrite import reopen
from plait._src.engine.runtime.executable import Executable
from support.random_networks import random_value

PLAIN, OPTIMIZED = Options(frozenset(PASSES), verify=True), Options(verify=True)


def run(network, backend="reference", options=PLAIN):
    inputs = [value.copy() for value in network.inputs]
    outputs, _ = Executable(network.program, backend=backend, options=options)(inputs, network.geometry)
    return outputs + [inputs[position] for position, _ in network.program.updates]


def _difference(network, expected, backend, options):
    """Why a run differs from `expected`, or the empty string."""
    try:
        for got, want in zip(run(network, backend, options), expected, strict=True):
            tolerance = (1e-10 if want.dtype == np.float64 else 2e-4) * max(np.abs(want).max(initial=0), 1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, equal_nan=False, strict=True)
    except Exception as fault:
        return f"{type(fault).__name__}: {str(fault)[:1500]}"
    return ""


def assert_matches_reference(network, backend, options=OPTIMIZED):
    expected = run(network)
    if not (difference := _difference(network, expected, backend, options)):
        return
    cures = [
        name
        for name in PASSES
        if not _difference(network, expected, backend, replace(options, disabled=options.disabled | {name}))
    ]
    blame = (
        f"it passes without: {', '.join(cures)}"
        if cures
        else f"no single pass is to blame; suspect the {backend} back end"
    )
    pytest.fail(f"seed {network.seed}: {blame}\n{difference}\n{network}", pytrace=False)


def _extend(network, make_outputs):
    """The network with other outputs. Inputs that `make_outputs` adds get random values."""
    copy = reopen(network.program)
    dense = {n: copy.build.apply(Input(n, type)) for n, type in enumerate(network.program.inputs) if type.is_dense}
    program = copy.build.finish(*make_outputs(copy.build, copy.outputs, dense))
    rng = np.random.default_rng([network.seed, len(network.inputs)])
    extra = [random_value(rng, type, network.geometry) for type in program.inputs[len(network.inputs) :]]
    return replace(network, program=program, inputs=network.inputs + extra)


def projected(network):
    """A network whose one output is a random linear function of the given one's outputs."""
    return _extend(network, lambda build, outputs, _: [[sum((y * build.input(y.type)).total() for y in outputs)]])


def gradient(network):
    """The gradients of a scalar network, for its dense inputs."""
    return _extend(network, lambda build, ys, dense: [vjp(build, [(ys[0], ys[0].full(1))], list(dense.values()))])


def tangent(network):
    """The derivative along random directions, which become the last inputs."""
    return _extend(
        network, lambda build, ys, dense: [jvp(build, ys, [(x, build.input(x.type)) for x in dense.values()])]
    )


def training_step(network):
    """The loss of a scalar network, and a step of gradient descent on every dense input."""

    def step(build, ys, dense):
        gradients = vjp(build, [(ys[0], ys[0].full(1))], list(dense.values()))
        return ys, {n: x - 0.1 * g for (n, x), g in zip(dense.items(), gradients, strict=True)}

    return _extend(network, step)


def finite_difference(network, directions, step=2e-5):
    """The fourth-order central difference of a scalar network along one direction for each dense input."""

    def moved(distance):
        remaining = iter(directions)
        inputs = [x + distance * next(remaining) if isinstance(x, np.ndarray) else x for x in network.inputs]
        return run(replace(network, inputs=inputs))[0].item()

    return (8 * (moved(step) - moved(-step)) - (moved(2 * step) - moved(-2 * step))) / (12 * step)


def assert_derivatives_match_finite_differences(network, orders):
    """Of a scalar network, in both modes."""
    for order in range(1, orders + 1):
        forward, backward = tangent(network), gradient(network)
        directions = forward.inputs[len(network.inputs) :]
        expected = finite_difference(network, directions)
        by_reverse = sum((g * d).sum() for g, d in zip(run(backward), directions, strict=True))
        assert run(forward)[0].item() == pytest.approx(by_reverse, rel=1e-9, abs=1e-9), f"order {order}, {network}"
        assert by_reverse == pytest.approx(expected, rel=1e-6, abs=1e-6), f"order {order}, {network}"
        network = projected(backward)
