"""Building and running small BrainScript networks."""

import numpy as np

import plait as C
from plait._src.cntk.brainscript.config import Text
from plait._src.cntk.brainscript.library import evaluate_network


def network_of(members, **options):
    return evaluate_network(Text.of("{" + members + "}", "net.bs"), **options)


def evaluate(network, name, **sequences):
    """A node's value for one sequence of each input, given as arrays of steps in Python's order."""
    function = C.combine([network[name]])
    feed = {x: [np.asarray(sequences[x.name], x.dtype).reshape(-1, *x.shape)] for x in function.arguments}
    return np.asarray(function.eval(feed)[0] if network[name].dynamic_axes else function.eval(feed))


def randomize(network, seed=0):
    rng = np.random.default_rng(seed)
    for parameter in network.function.parameters:
        parameter.value = rng.normal(scale=0.7, size=parameter.shape)


def value(network, name):
    return network[name].value.astype(float)
