import sys

import numpy as np
import pytest

from plait import kaldi

tables = pytest.importorskip("kaldi_native_io")
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="uses cat")

ADAPTED = """input-node name=input dim=1
input-node name=ivector dim=1
output-node name=output input=Sum(input, ReplaceIndex(ivector, t, 0))"""


def matrices(path):
    return {key: value.tolist() for key, value in tables.SequentialFloatMatrixReader(f"ark:{path}")}


@pytest.fixture
def adapted(recorded):
    kaldi.from_config(ADAPTED).save("adapted.raw")
    (recorded / "feats").write_text("a [ 1\n 2 ]\nb [ 3 ]\nempty [ ]\n")


def test_ivectors_by_speaker_and_skipped_utterances(run, recorded, adapted):
    (recorded / "speakers").write_text("a anna\nb nobody\n")
    (recorded / "ivectors").write_bytes("\ufeffanna [ 10 ]\r\n".encode())
    printed = run(
        "nnet3-compute", "--ivectors=ark:ivectors", "--utt2spk=ark:speakers", "adapted.raw", "ark:feats", "ark,t:out"
    )
    assert matrices("out") == {"a": [[11], [12]]}
    assert "no i-vector for 'nobody'" in printed and "Done 1 utterances, failed for 2" in printed


def test_options_from_a_file_yield_to_the_command_line(run, recorded, adapted):
    (recorded / "online").write_text("a [ 10\n 20 ]\nb [ 30 ]\n")
    (recorded / "options").write_text(
        "--online_ivectors=ark:online # note\r\n\r\n--online-ivector-period=1\n--acoustic-scale=9\n"
    )
    flags = "--config=options", "--acoustic-scale=2", "--frames-per-chunk=1", "--use-gpu=no", "--optimization.optimize"
    run("nnet3-compute", *flags, "adapted.raw", "ark:feats", "ark:out")
    assert matrices("out") == {"a": [[22], [44]], "b": [[66]]}


@needs_shell
def test_pipes_and_standard_input(run, recorded):
    run("nnet3-compute", "cat dense.raw |", "ark:cat features.ark |", "ark:| cat > piped")
    run("nnet3-compute", "dense.raw", "ark:features.ark", "ark:plain")
    assert matrices("piped") == matrices("plain") != {}
    run("nnet3-copy", "-", "| cat > copy", given=(recorded / "cells.raw").read_bytes())
    assert (recorded / "copy").read_bytes() == (recorded / "cells.raw").read_bytes()
    assert "failed with status 3" in run("nnet3-info", "cat dense.raw; exit 3 |", status=1)
    assert "cannot read" in run("nnet3-compute", "dense.raw", "ark:cat features.ark; exit 3 |", "ark:out", status=1)
    assert "cannot write" in run("nnet3-compute", "dense.raw", "ark:features.ark", "ark:| cat > x; exit 3", status=1)


def test_a_permissive_table_keeps_what_is_whole(run, recorded):
    (recorded / "cut").write_bytes((recorded / "features.ark").read_bytes()[:-9])
    assert "Warning" in run("nnet3-compute", "dense.raw", "ark,p:cut", "ark:out")
    assert list(matrices("out")) == ["long"]


@pytest.mark.parametrize(
    "command",
    [
        ["nnet3-compute", "dense.raw", "scp:list", "ark:out"],
        ["nnet3-compute", "dense.raw", "scp:ranged", "ark:out"],
        ["nnet3-compute", "dense.raw", "ark:features.ark", "scp:targets"],
        ["nnet3-compute", "--config=options", "dense.raw", "ark:features.ark", "ark:out"],
        ["nnet3-train", "dense.raw", "scp:list", "out"],
    ],
)
def test_a_command_in_a_file_is_not_run(run, recorded, command):
    (recorded / "list").write_text("long echo > made |\n")
    (recorded / "ranged").write_text("long echo > made |[0:1]\n")
    (recorded / "targets").write_text("long | echo > made\n")
    (recorded / "options").write_text("--ivectors=ark:echo > made |\n")
    assert "runs none that a file names" in run(*command, status=1)
    assert not (recorded / "made").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("nnet3-compute dense.raw features.ark ark:out", "'features.ark' does not specify a table"),
        ("nnet3-compute dense.raw ark:absent ark:out", "there is no file 'absent'"),
        ("nnet3-compute dense.raw ark:cut ark:out", "cannot read 'cut' at byte 7: CM of shape (41, 6)"),
        ("nnet3-compute dense.raw ark:words ark:out", "after the entry 'a': Failed to read matrix"),
        ("nnet3-compute dense.raw ark:narrow ark:out", "utterance 'a': the features must be a matrix with 6 columns"),
        ("nnet3-compute dense.raw ark:features.ark ark:absent/out", "cannot write 'ark:absent/out'"),
        ("nnet3-compute --use-priors dense.raw ark:features.ark ark:out", "is a raw network"),
        (
            "nnet3-compute --debug-computation dense.raw ark:features.ark ark:out",
            "--debug-computation is not supported",
        ),
        ("nnet3-xvector-compute --acoustic-scale=2 speaker.raw ark:features.ark ark:out", "--acoustic-scale is not"),
        ("nnet3-copy --edits=shrink dense.raw out", "--edits:1: there is no edit called 'shrink'"),
        ("nnet3-train speaker.raw ark:examples.ark out", "example 'batch0': 'output' has 4 columns in the example"),
        ("nnet3-train dense.raw ark:chain out", "does not train chain"),
        (
            "nnet3-train --momentum=0.5 --backstitch-training-scale=1 dense.raw ark:examples.ark out",
            "cannot be combined",
        ),
    ],
)
def test_mistakes_are_named(run, recorded, command, message):
    (recorded / "cut").write_bytes((recorded / "features.ark").read_bytes()[:100])
    for name, text in {
        "words": "a [ 1 2 3 4 5 6 ]\nb [ 1 x ]",
        "narrow": "a [ 1 ]\n",
        "chain": "a <Nnet3ChainEg> <NumInputs>",
    }.items():
        (recorded / name).write_text(text)
    assert message in run(*command.split(), status=1)


def test_init_adds_to_a_network_and_follows_its_seed(run, recorded):
    (recorded / "more").write_text("component name=fit type=LinearComponent input-dim=6 output-dim=2")
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run("nnet3-init", f"--srand={seed}", "dense.raw", "more", name)
    old, a, b, c = (kaldi.load(name).parameter_vector() for name in ("dense.raw", "a", "b", "c"))
    assert (a == b).all() and (a != c).sum() == (a != old).sum() == 12


def test_am_copy_swaps_the_network_and_prepares_it_for_test(run, recorded):
    run("nnet3-am-copy", "--set-raw-nnet=dense.trained", "--prepare-for-test", "acoustic.mdl", "swapped")
    run("nnet3-am-copy", "--raw=true", "swapped", "raw")
    swapped, raw = kaldi.load("swapped"), kaldi.load("raw")
    assert swapped._acoustic.priors.tolist() == [0.125, 0.25, 0.5, 0.125] and raw._acoustic is None
    assert raw._components["batchnorm"].test_mode
    np.testing.assert_array_equal(raw.parameter_vector(), kaldi.load("dense.trained").parameter_vector())


def test_training_reports_as_kaldi_does_and_gathers_statistics(run, recorded):
    (recorded / "more").write_text(
        "component name=fit type=LinearComponent input-dim=6 output-dim=2 orthonormal-constraint=1"
    )
    run("nnet3-copy", "--nnet-config=more", "--learning-rate=0", "dense.raw", "still")
    printed = run("nnet3-train", "--print-interval=7", "still", *["ark:examples.ark", "once"])
    assert "for 'output' for minibatches 7-13 is" in printed and "over 420 frames" in printed
    before, after = (kaldi.load(name)._components for name in ("still", "once"))
    errors = [np.abs(np.linalg.svd(x["fit"].weights, compute_uv=False) - 1).max() for x in (before, after)]
    assert errors[1] < errors[0] / 2
    theirs = kaldi.load("dense.trained")._components
    for name in ("relu", "sigmoid"):
        np.testing.assert_allclose(after[name].deriv_avg, theirs[name].deriv_avg, atol=0.1)
        np.testing.assert_allclose(after[name].value_avg, theirs[name].value_avg, atol=0.1)
