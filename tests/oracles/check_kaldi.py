"""Checks `plait.kaldi` against the real Kaldi, where recorded cases cannot: check_kaldi.py SHARED [MODEL.mdl...]

1. Random configs have Kaldi's context and printed form, and its outputs for several sizes of chunk.
2. X-vectors agree, for each way of cutting and padding an utterance.
3. Kaldi computes from a model that was fine-tuned and written back what the tuned function and its stream do.
   Any further arguments are chain models to try this on.
4. Each reads the other's tables, in every form.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from click.testing import CliRunner

import plait as P
from plait import kaldi
from plait._src.cli.commands import main
from plait._src.kaldi.files.table_writing import for_writing
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.tokens import Reader, Writer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from support.nnet3_configs import DIM, RandomConfig

SHARED = Path(sys.argv[1]).resolve()
CASES = SHARED / "conformance" / "kaldi" / "cases"
rng = np.random.default_rng(0)


def real(*words, check=True):
    done = subprocess.run([SHARED / "oracles" / "oracle", "kaldi", *words], capture_output=True, check=False)
    assert not check or not done.returncode, f"{words}:\n{done.stderr.decode()}"
    return None if done.returncode else done.stdout.decode()


def ours(*words):
    with warnings.catch_warnings(action="ignore"):
        done = CliRunner().invoke(main, words, catch_exceptions=False)
    return None if done.exit_code else done.stdout


def write(path, kind, arrays):
    with for_writing(f"ark:{path}", getattr(Writer, kind)) as put:
        for n, array in enumerate(arrays):
            put(f"u{n:03}", array.astype("f"))


def read(path, kind="matrix", options="ark"):
    with in_order(f"{options}:{path}", getattr(Reader, kind)) as table:
        return dict(table)


def assert_close(got, expected, what):
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3 * np.abs(expected).max() + 1e-6, err_msg=str(what))


def agree(command, *options, kind="matrix"):
    """Whether Kaldi could compute it at all."""
    if real(command, "--use-gpu=no", *options, "ark:features", "ark:theirs", check=False) is None:
        return False
    assert ours(command, *options, "ark:features", "ark:ours") is not None, options
    got, expected = read("ours", kind), read("theirs", kind)
    assert list(got) == list(expected), options
    for key in expected:
        assert_close(got[key], expected[key], (options, key))
    return True


def check_random_config(seed):
    """The number of runs that were compared."""
    config = RandomConfig(seed)
    try:
        config.network.save("model")
    except P.UnsupportedError:
        return 0
    described = (info("nnet3-info", "model").splitlines() for info in (real, ours))
    theirs, printed = ([line for line in lines if not line.startswith("component ")] for lines in described)
    assert printed == theirs, (seed, set(printed) ^ set(theirs))
    lengths = (43, 20, 1)
    write("features", "matrix", [rng.normal(size=(n, DIM)) for n in lengths])
    write("ivectors", "matrix", [rng.normal(size=(n // 5 + 1, DIM)) for n in lengths])
    shared = ["--online-ivectors=ark:ivectors", "--online-ivector-period=5"] if config.has_ivector else []
    runs = [
        ["--frames-per-chunk=7", "--extra-left-context=8", "--extra-right-context=8"],
        ["--frames-per-chunk=16", "--frame-subsampling-factor=3", "--extra-left-context-initial=2"],
        [],
    ]
    return sum(agree("nnet3-compute", *shared, *options, "model") for options in runs)


def check_xvectors():
    model = str(CASES / "compute-xvector" / "model.raw")
    write("features", "matrix", [rng.normal(size=(n, 8)) for n in (1, 14, 25, 50, 99, 100, 101, 333)])
    for options in (
        [],
        ["--pad-input=false"],
        ["--chunk-size=50", "--min-chunk-size=25"],
        ["--chunk-size=45", "--min-chunk-size=20", "--pad-input=false"],
        ["--chunk-size=30", "--min-chunk-size=41"],
    ):
        assert agree("nnet3-xvector-compute", *options, model, kind="vector")


def check_fine_tuning(path, period):
    network = kaldi.load(path)
    features = rng.normal(size=(61, network.inputs["input"])).astype("f")
    ivector = rng.normal(size=network.inputs.get("ivector", 1)).astype("f")
    model = network.as_function(period)
    data = {x: [features if x.name == "input" else ivector] for x in model.arguments}
    before = model.eval(data)[0]
    labels = P.sequence.input_variable(before.shape[1], sequence_axis=model.dynamic_axes[1])
    learner = P.adam(model.parameters, 0.03 / len(before))
    trainer = P.Trainer(model, P.cross_entropy_with_softmax(model, labels), learner)
    for _ in range(4):
        trainer.train_minibatch(data | {labels: [np.eye(*before.shape, dtype="f")]})
    tuned = model.eval(data)[0]
    assert np.abs(tuned - before).max() > 0.01 * np.abs(before).max(), "training changed too little to tell"

    network.save("tuned")
    write("features", "matrix", [features])
    write("ivectors", "vector", [ivector])
    options = [f"--frame-subsampling-factor={period}", "--frames-per-chunk=100", "--use-gpu=no"]
    options += ["--ivectors=ark:ivectors"] if "ivector" in network.inputs else []
    real("nnet3-compute", *options, "tuned", "ark:features", "ark:theirs")
    (expected,) = read("theirs").values()
    assert_close(tuned, expected, path)
    if path.suffix == ".mdl":
        assert len({real("copy-transition-model", "--binary=false", each, "-") for each in (path, "tuned")}) == 1
        real("nnet3-am-info", "tuned")

    stream, standing = P.Stream(model), {x: ivector for x in model.arguments if x.name == "ivector"}
    for cuts in (range(1, 61), np.sort(rng.integers(62, size=4))):
        pieces = [stream.feed({"input": chunk} | standing) for chunk in np.split(features, cuts)]
        assert_close(np.concatenate([*pieces, stream.finish()]), expected, (path, cuts))


def check_tables():
    matrices = [rng.normal(size=shape).astype("f") * 10.0**n for n, shape in enumerate([(300, 13), (9, 4), (2, 3)])]
    for options in ("ark,scp", "ark,scp,t"):
        with for_writing(f"{options}:ours,ours.scp", Writer.matrix) as put:
            for n, matrix in enumerate(matrices):
                put(f"u{n}", matrix)
        for table in ("ark:ours", "scp:ours.scp"):
            real("copy-feats", table, "ark:theirs")
            np.testing.assert_equal(list(read("theirs").values()), matrices)
    for method in range(1, 8):
        real("copy-feats", "--compress", f"--compression-method={method}", "ark:ours", "ark,scp:small,small.scp")
        lines = Path("small.scp").read_text().splitlines()
        Path("small.scp").write_text(f"{lines[0]}[290:302,3:7]\n{lines[1]}[:,1:1]\n{lines[2]}\n")
        for options, path in (("ark", "small"), ("scp", "small.scp")):
            real("copy-feats", f"{options}:{path}", "ark,t:theirs")
            got, expected = read(path, options=options), read("theirs")
            assert list(got) == list(expected) == ["u0", "u1", "u2"]
            for key, matrix in expected.items():
                np.testing.assert_allclose(got[key], matrix, rtol=0, atol=2e-6 * np.abs(matrix).max(), strict=True)


if __name__ == "__main__":
    published = [Path(name).resolve() for name in sys.argv[2:]]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        compared = sum(map(check_random_config, range(25)))
        assert compared >= 50, f"Kaldi could compute only {compared} runs"
        check_xvectors()
        check_tables()
        for name in ("tdnnf-chain", "tdnn-lstm", "cnn-tdnn", "tdnn-stats", "attention"):
            folder = CASES / f"compute-{name}"
            check_fine_tuning(folder / json.loads((folder / "case.json").read_text())["model"], 3)
        for path in published:
            check_fine_tuning(path, 3)
    print(f"Kaldi agrees on {compared} runs of random configs, on x-vectors, tables and fine-tuned models.")
