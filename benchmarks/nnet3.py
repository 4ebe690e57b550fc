"""Time `plait nnet3-compute` beside Kaldi's, on one thread, with the same model and ten minutes of features.

    python benchmarks/nnet3.py [final.mdl] --kaldi /path/to/nnet3-compute

Without a model it makes a TDNN-F with random weights, in the usual sizes of a small recogniser.

Each measurement is a whole process, from its start until its archive of outputs is written. Plait's kernel cache is
warm. The outputs must agree to 1e-3 of their largest magnitude. Needs Linux or macOS, and Plait's `kaldi` extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FRAMES, IVECTOR_PERIOD = 60_000, 10
ONE_THREAD = dict.fromkeys(("PLAIT_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
CASES = {
    "utterances": (500, False),
    "one recording": (FRAMES, False),
    "utterances, online i-vectors": (500, True),
}
"""The mean frames of an utterance, and whether the i-vector changes within it."""


def write_model(path):
    from plait import kaldi

    lines = ["input-node name=input dim=40", "input-node name=ivector dim=100"]

    def add(name, component, source):
        lines.append(f"component name={name} type={component}")
        lines.append(f"component-node name={name} component={name} input={source}")
        return name

    def rectified(name, source):
        relu = add(f"{name}.relu", "RectifiedLinearComponent dim=1024", source)
        return add(f"{name}.norm", "NormalizeComponent dim=1024", relu)

    window = "Append(Offset(input, -1), input, Offset(input, 1), ReplaceIndex(ivector, t, 0))"
    last = rectified("first", add("first", "AffineComponent input-dim=220 output-dim=1024", window))
    for n, reach in enumerate([1] * 3 + [3] * 8):
        down = f"TdnnComponent input-dim=1024 output-dim=128 use-bias=false time-offsets=-{reach},0"
        up = f"TdnnComponent input-dim=128 output-dim=1024 time-offsets=0,{reach}"
        new = rectified(f"layer{n}", add(f"layer{n}.up", up, add(f"layer{n}.down", down, last)))
        last = add(f"layer{n}", "NoOpComponent dim=1024", f"Sum(Scale(0.66, {last}), {new})")
    narrow = add("narrow", "LinearComponent input-dim=1024 output-dim=192", last)
    scores = add("scores", "AffineComponent input-dim=192 output-dim=2048", narrow)
    kaldi.from_config("\n".join([*lines, f"output-node name=output input={scores}"])).save(path)


def write_inputs(model, folder, mean_length, is_online):
    import kaldi_native_io as tables
    import numpy as np

    from plait import kaldi

    rng, dims = np.random.default_rng(0), kaldi.load(model).inputs
    weights = rng.uniform(0.3, 1.7, FRAMES // int(mean_length))
    writer_type = tables.FloatMatrixWriter if is_online == "True" else tables.FloatVectorWriter
    with tables.FloatMatrixWriter(f"ark:{folder}/feats") as features, writer_type(f"ark:{folder}/ivectors") as ivectors:
        for n, length in enumerate(np.round(weights / weights.sum() * FRAMES).astype(int)):
            features.write(f"u{n:04}", rng.normal(size=(length, dims["input"])).astype("f"))
            rows = rng.normal(size=(length // IVECTOR_PERIOD + 1, dims.get("ivector", 1))).astype("f")
            ivectors.write(f"u{n:04}", rows if is_online == "True" else rows[0])
    print("ivector" in dims)


def difference(ours, theirs):
    import kaldi_native_io as tables

    pairs = zip(*(tables.SequentialFloatMatrixReader(f"ark:{path}") for path in (ours, theirs)), strict=True)
    print(max(abs(a - b).max() / abs(b).max() for (_, a), (_, b) in pairs))


def growth(model, period):
    """Times for ten times the audio, and the memory that a stream holds after ten times the audio."""
    import tracemalloc

    import numpy as np

    import plait

    network, period = plait.kaldi.load(model), int(period)
    features = np.random.default_rng(0).normal(size=(FRAMES, network.inputs["input"])).astype("f")
    standing = {name: np.ones(dim, "f") for name, dim in network.inputs.items() if name == "ivector"}

    def seconds(frames):
        start = time.perf_counter()
        network.compute(features[:frames], **standing, frame_subsampling_factor=period)
        return time.perf_counter() - start

    short, long = (
        min(each) for each in zip(*((seconds(FRAMES // 10), seconds(FRAMES)) for _ in range(4)), strict=True)
    )
    print(f"ten times the audio takes {long / short:.1f} times as long")
    stream, chunks = plait.Stream(network.as_function(period)), np.split(features, FRAMES // 30)
    stream.feed({"input": chunks[0], **standing})
    start = time.perf_counter()
    for chunk in chunks[:200]:
        stream.feed(chunk)
    print(f"a stream takes {(time.perf_counter() - start) * 5:.1f} ms for each chunk of 30 frames")
    tracemalloc.start()
    for n, chunk in enumerate(chunks, 1):
        stream.feed(chunk)
        if n in (len(chunks) // 10, len(chunks)):
            print(f"after {n * 30} frames, it has allocated {tracemalloc.get_traced_memory()[0] / 2**20:.2f} MiB")


def apart(function, *arguments):
    """In another process, because a child's peak memory is never below that of its parent."""
    command = [sys.executable, __file__, "--call", function.__name__, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | ONE_THREAD, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(command, output):
    """Seconds and peak MiB."""
    output.unlink(missing_ok=True)
    start = time.perf_counter()
    child = subprocess.Popen([*command, f"ark:{output}"], env=os.environ | ONE_THREAD, stderr=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)


def compare(options, folder, mean_length, is_online):
    flags = [f"--frame-subsampling-factor={options.frame_subsampling_factor}"]
    if apart(write_inputs, options.model, folder, mean_length, is_online).strip() == "True":
        online = [f"--online-ivectors=ark:{folder}/ivectors", f"--online-ivector-period={IVECTOR_PERIOD}"]
        flags += online if is_online else [f"--ivectors=ark:{folder}/ivectors"]
    arguments = [*flags, options.model, f"ark:{folder}/feats"]
    commands = {"plait": [sys.executable, "-m", "plait", "nnet3-compute"], "kaldi": [options.kaldi, "--use-gpu=no"]}
    runs = [
        [measure(start + arguments, folder / name) for name, start in commands.items()] for _ in range(options.repeats)
    ]
    (ours, our_memory), (theirs, their_memory) = (min(each) for each in zip(*runs, strict=True))
    error = float(apart(difference, folder / "plait", folder / "kaldi"))
    if error > 1e-3:
        sys.exit(f"the outputs differ by {error:.1e}")
    times = f"{ours:.2f} s against {theirs:.2f} s ({theirs / ours:.2f}x)"
    return f"{times}, {our_memory:.0f} MiB against {their_memory:.0f} MiB, outputs within {error:.0e}"


def main():
    if sys.argv[1:2] == ["--call"]:
        return globals()[sys.argv[2]](*sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--kaldi", default="nnet3-compute", help="Kaldi's program")
    parser.add_argument("--frame-subsampling-factor", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.model is None:
            options.model = f"{folder}/tdnnf.raw"
            apart(write_model, options.model)
        report(options)


def report(options):
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {compare(options, Path(folder), *case)}", flush=True)
    print(apart(growth, options.model, options.frame_subsampling_factor), end="")


if __name__ == "__main__":
    main()
