"""Time live inference beside ONNX Runtime: streams that get a frame at a time, and imported recurrent operators.

ONNX Runtime runs one step of its own LSTM or GRU operator, or of a convolution, with the states as inputs and outputs.
It is given the streams as one array, and spends no time on joining or parting them. Plait's `eval` runs the same file,
and its `Stream` the layers of the same sizes. Each figure is the best round's, in microseconds.
"""

import argparse
import itertools
import os
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import plait as P

GATES = {"LSTM": 4, "GRU": 3}
CASES = [
    *(("LSTM", width, 1, 1) for width in (64, 128, 256, 512, 1024)),
    *(("GRU", width, 1, 1) for width in (128, 256, 512)),
    ("LSTM", 256, 3, 1),
    ("Conv", 256, 4, 1),
    *(("LSTM", width, 1, streams) for width in (128, 256, 512) for streams in (4, 32)),
    ("GRU", 256, 2, 128),
    ("Conv", 256, 4, 32),
]
"""The cell, its width, the layers and the streams."""
RNG = np.random.default_rng(0)


def random(*shape):
    return (RNG.normal(size=shape) / np.sqrt(shape[-1])).astype("f")


def recurrent_layer(cell, width, n):
    """Its nodes, its weights, and the widths of its states. It reads x{n}, and gives new_{state} and x{n + 1}."""
    states, rows = [f"h{n}", f"c{n}"] if cell == "LSTM" else [f"h{n}"], GATES[cell] * width
    weights = {f"W{n}": random(1, rows, width), f"R{n}": random(1, rows, width), f"B{n}": random(1, 2 * rows)}
    results = ["", *(f"new_{name}" for name in states)]
    nodes = [
        helper.make_node(cell, [f"x{n}", *weights, "", *states], results, hidden_size=width),
        helper.make_node("Identity", [f"new_h{n}"], [f"x{n + 1}"]),
    ]
    return nodes, weights, dict.fromkeys(states, width)


def convolution_layer(cell, width, n):
    """Three frames side by side times one matrix. The state is the two earlier ones."""
    weights = {f"W{n}": random(width, 3 * width).T, f"B{n}": random(width), f"sizes{n}": np.int64([width, 2 * width])}
    nodes = [
        helper.make_node("Concat", [f"past{n}", f"x{n}"], [f"window{n}"], axis=2),
        helper.make_node("Split", [f"window{n}", f"sizes{n}"], [f"oldest{n}", f"new_past{n}"], axis=2),
        helper.make_node("MatMul", [f"window{n}", f"W{n}"], [f"product{n}"]),
        helper.make_node("Add", [f"product{n}", f"B{n}"], [f"sum{n}"]),
        helper.make_node("Relu", [f"sum{n}"], [f"x{n + 1}"]),
    ]
    return nodes, weights, {f"past{n}": 2 * width}


def onnx_file(cell, width, layers, streams):
    nodes, weights, inputs, outputs = [], [], {"x0": width}, {f"x{layers}": width} if cell == "Conv" else {}
    for n in range(layers):
        own, arrays, states = (convolution_layer if cell == "Conv" else recurrent_layer)(cell, width, n)
        nodes += own
        weights += [numpy_helper.from_array(array, name) for name, array in arrays.items()]
        inputs |= states
        outputs |= {f"new_{name}": size for name, size in states.items()}
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, streams, size]) for name, size in each.items()]
        for each in (inputs, outputs)
    ]
    graph = helper.make_graph(nodes, "step", *ports, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()


def stream_call(cell, width, layers, streams):
    model = P.sequence.input_variable(width)
    for _ in range(layers):
        if cell == "Conv":
            model = P.layers.SequentialConvolution(3, width, P.relu, pad=True)(model)
        else:
            model = P.layers.Recurrence(getattr(P.layers, cell)(width))(model)
    live, chunks = [P.Stream(model) for _ in range(streams)], list(random(streams, 1, width))
    if streams == 1:
        return lambda: live[0].feed(chunks[0])
    return lambda: P.Stream.feed_many(live, chunks)


def microseconds(call, seconds):
    """Each call has its own turn, so that it finds its weights in the caches and no other's threads spinning."""
    time.sleep(0.05)
    best, end = float("inf"), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        for _ in range(10):
            call()
        best = min(best, (time.perf_counter() - start) / 10)
    return best * 1e6


def measure(case, threads, seconds):
    file, options = onnx_file(*case), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session, model = onnxruntime.InferenceSession(file, options), P.load_model(file, format=P.ModelFormat.ONNX)
    by_name = {x.name: random(*x.shape) for x in model.arguments}
    calls = [stream_call(*case), lambda: model.eval(by_name), lambda: session.run(None, by_name)]
    for _, call in itertools.product(range(40), calls):
        call()
    ours = list(model.forward(by_name)[1].values())
    np.testing.assert_allclose(np.dstack(ours), np.dstack(calls[2]()), atol=1e-4)
    return [microseconds(call, seconds) for call in calls]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    options = parser.parse_args()
    print("cell width layers streams threads   Stream     eval  ONNX Runtime   speed-ups")
    for threads, case in itertools.product(options.threads, CASES):
        os.environ["PLAIT_THREADS"] = str(threads)
        stream, imported, theirs = measure(case, threads, options.seconds)
        print(
            "{:4}{:6}{:7}{:8}{:8}".format(*case, threads),
            f"{stream:8.1f} {imported:8.1f} {theirs:13.1f}  {theirs / stream:5.2f}{theirs / imported:5.2f}",
        )


if __name__ == "__main__":
    main()
