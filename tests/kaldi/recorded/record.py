"""Record what the real Kaldi does with the configs in this folder. Its programs must be on the PATH.

python record.py
"""

import json
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
SEQUENCES, FRAMES, MARGIN, MINIBATCHES = 6, 5, 4, 14


def kaldi(*command, given=None):
    done = subprocess.run(command, cwd=HERE, input=given, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done.stdout


def matrix(values):
    return "[\n" + "\n".join(" ".join(f"{x:.3f}" for x in row) for row in values) + " ]\n"


def named(name, times, rows):
    indexes = "".join(f"<I1> {n} {t} 0 " for n in range(SEQUENCES) for t in times)
    return f"<NnetIo> {name} <I1V> {SEQUENCES * len(times)} {indexes}{rows} </NnetIo> "


def example(rng):
    inputs, count = range(-MARGIN, FRAMES + MARGIN), SEQUENCES * FRAMES
    classes = f"rows={count} " + "".join(f"dim=4 [ {label} 1 ] " for label in rng.integers(4, size=count))
    return (
        "<Nnet3Eg> <NumIo> 3 "
        + named("input", inputs, matrix(rng.normal(size=(SEQUENCES * len(inputs), 6))))
        + named("output", range(FRAMES), classes)
        + named("fit", range(FRAMES), matrix(rng.normal(size=(count, 2))))
        + "</Nnet3Eg> "
    )


def acoustic_model():
    """A chain topology of two phones around the network `dense`, with priors."""
    state = "<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>"
    entry = f"<TopologyEntry> <ForPhones> 1 2 </ForPhones> {state} <State> 1 </State> </TopologyEntry>"
    transitions = (
        f"<TransitionModel> <Topology> {entry} </Topology> <Tuples> 2 1 0 0 1 2 0 2 3 </Tuples>"
        " <LogProbs> [ 0 -0.5 -0.25 -1 -2 ] </LogProbs> </TransitionModel> "
    )
    network = kaldi("nnet3-train", "--binary=false", "dense.raw", "ark:examples.ark", "-").decode()
    text = f"{transitions}{network} <LeftContext> 0 <RightContext> 0 <Priors> [ 0.125 0.25 0.5 0.125 ]"
    return kaldi("nnet3-am-copy", "-", "-", given=text.encode())


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    examples = "".join(f"batch{n} {example(rng)}" for n in range(MINIBATCHES))
    kaldi("nnet3-copy-egs", "ark:-", "ark:examples.ark", given=examples.encode())
    features = "".join(f"{key} {matrix(rng.normal(size=(count, 6)))}" for key, count in [("long", 41), ("short", 9)])
    kaldi("copy-feats", "--compress", "ark:-", "ark:features.ark", given=features.encode())
    for config in sorted(HERE.glob("*.config")):
        kaldi("nnet3-init", config.name, f"{config.stem}.raw")
    (HERE / "acoustic.mdl").write_bytes(acoustic_model())
    for name, command in json.loads((HERE / "commands.json").read_text()).items():
        (HERE / name).write_bytes(kaldi(*command))
