"""Records what CNTK's executable gives for each case of tests/brainscript/fixtures/nodes.tsv.

    python tests/oracles/record_nodes.py PATH_OF_CNTK

To add a case, add a line that holds only its expression. The figures are from a build of CNTK 2.5.1 for the CPU.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from plait._src.formats.legacy.stream import Reader, encode_text

sys.path.insert(0, str(Path(__file__).parents[1]))
from support import node_cases

BUILD = "job = [ action = edit ; outputModelPath = m.0 ; BrainScriptNetworkBuilder = [\n{members}\n] ]"
# Training finds m.0, so it never calls its builder. One step at a rate of 1 takes the gradient from each parameter.
RUN = """modelPath = m
reader = [ readerType = CNTKTextFormatReader ; file = data.ctf ; randomize = false ; input = [ {streams} ] ]
train = [
    action = train
    SimpleNetworkBuilder = [ layerSizes = 1:1 ; trainingCriterion = SquareError ; evalCriterion = SquareError ]
    SGD = [ maxEpochs = 1 ; minibatchSize = 99 ; learningRatesPerSample = 1 ; momentumPerMB = 0
            keepCheckPointFiles = true ]
]
write = [ action = write ; modelPath = m.0 ; outputPath = written ; format = [ precisionFormat = ".14" ] ]"""


def run(cntk, folder, config, commands):
    (folder / "job.cntk").write_text(f"precision = double ; deviceId = -1 ; traceLevel = 1\n{config}\n")
    line = [cntk, "configFile=job.cntk", f"command={commands}"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, errors="replace", timeout=60)
    (folder / f"{commands}.log").write_text(done.stderr)
    return done.returncode == 0


def parameters_in(model):
    """Each learnt parameter, as a view of the bytes of a model, which may have nodes that Plait cannot read."""
    views, opening = {}, encode_text("double") + encode_text("LearnableParameter")
    for found in re.finditer(re.escape(opening), model):
        stream = Reader(bytes(model[found.end() :]))
        name, rate, _, value = map(stream.read, ("text", "f", "shape", "matrix"))
        end = model.index(encode_text("EMAT"), found.end())
        if rate:
            views[name] = np.frombuffer(model, "<f8", value.size, end - value.nbytes)
    return views


def write_data(case, path):
    """Returns the reader's description of it."""
    lines = [str(n) for n, length in enumerate(node_cases.lengths_of(case)) for _ in range(length)]
    streams = []
    for name, steps in node_cases.inputs_of(case).items():
        is_sparse = name.startswith("sparse")
        streams.append(f"{name} = [ dim = {steps[0].size} ; format = {'sparse' if is_sparse else 'dense'} ]")
        for n, step in enumerate(steps):
            words = [f"{k}:{x}" for k, x in enumerate(step) if x] if is_sparse else map(str, step.flat)
            lines[n] += f" |{name} {' '.join(words)}"
    path.write_text("\n".join(lines) + "\n")
    return " ; ".join(streams)


def measure(cntk, case, folder):
    """The result's shape and values, and the gradients. Some nodes work only in training, and some only outside it."""
    if not run(cntk, folder, BUILD.format(members=node_cases.script(case)), "job"):
        raise ValueError(f"CNTK cannot build {case}")
    model = bytearray((folder / "m.0").read_bytes())
    before = parameters_in(model)
    for name, view in before.items():
        view[:] = node_cases.parameter_value(name, view.size)
    (folder / "m.0").write_bytes(model)

    config = RUN.format(streams=write_data(case, folder / "data.ctf"))
    values = gradients = None
    if run(cntk, folder, config, "train"):
        after = parameters_in(bytearray((folder / "m").read_bytes()))
        # CNTK lists and updates a parameter once for each node that reads it.
        log = (folder / "train.log").read_text()
        gradients = {name: (before[name] - after[name]) / (log.count(f"Node '{name}' (") or 1) for name in before}
    if run(cntk, folder, config, "write"):
        values = np.array((folder / "written.out").read_text().split(), float)
    elif gradients is None:
        raise ValueError(f"CNTK cannot evaluate {case}")
    sizes = re.findall(r"--> out = .* -> \[(.*)\]", (folder / "job.log").read_text())[-1]
    shape = ":".join(size for size in sizes.split(" x ") if size.isdigit())
    return shape, values, gradients


def row(case, shape, values, gradients):
    value = np.nan if values is None else node_cases.digest({"out": values})
    slope = np.nan if gradients is None else node_cases.digest(gradients)
    return f"{case}\t{shape or 1}\t{value:.9g}\t{slope:.9g}\n"


if __name__ == "__main__":
    rows = []
    for case, *_ in (line.split("\t") for line in node_cases.TABLE.read_text().splitlines()):
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(row(case, *measure(Path(sys.argv[1]).resolve(), case, Path(scratch))))
    node_cases.TABLE.write_text("".join(rows))
