import sys

import numpy as np
import pytest

from plait import kaldi

tables = pytest.importorskip("kaldi_native_io")
needs_shell = pytest.mark.skipif(sys.platform == "win32", reason="uses cat")
needs_full_device = pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")

ADAPTED = """input-node name=input dim=1
input-node name=ivector dim=1
output-node name=output input=Sum(input, ReplaceIndex(ivector, t, 0))"""


def matrices(path):
    return {key: value.tolist() for key, value in tables.SequentialFloatMatrixReader(f"ark:{path}")}


@pytest.fixture
def adapted(recorded):
    kaldi.from_config(ADAPTED).save("adapted.raw")
    (recorded / "feats").write_text("a [ 1\n 2 ]\nb [ 3 ]\nempty [ ]\n")


@pytest.mark.parametrize(
    ("speakers", "lack"), [("a anna\nb nobody\n", "i-vector for 'nobody'"), ("a anna\n", "speaker")]
)
def test_an_utterance_without_its_ivector_is_left_out_only_on_request(run, recorded, adapted, speakers, lack):
    (recorded / "speakers").write_text(speakers)
    (recorded / "ivectors").write_bytes("\ufeffanna [ 10 ]\r\n".encode())
    arguments = "adapted.raw", "ark:feats", "ark,t:out"
    printed = run("nnet3-compute", "--ivectors=ark:ivectors", "--utt2spk=ark:speakers", *arguments, status=1)
    assert f"utterance 'b': there is no {lack}" in printed and not (recorded / "out").exists()
    printed = run("nnet3-compute", "--ivectors=p,ark:ivectors", "--utt2spk=p,ark:speakers", *arguments)
    assert matrices("out") == {"a": [[11], [12]], "empty": []}
    assert f"no {lack}" in printed and "Done 2 utterances, failed for 1" in printed


def test_an_utterance_without_frames_has_no_xvector(run, recorded):
    (recorded / "feats").write_bytes((recorded / "features.ark").read_bytes() + b"empty [ ]\n")
    assert "'empty': it has no frames" in run("nnet3-xvector-compute", "speaker.raw", "ark:feats", "ark:out", status=1)
    assert "failed for 1" in run("nnet3-xvector-compute", "speaker.raw", "ark,p:feats", "ark:out")


def test_options_from_a_file_yield_to_the_command_line(run, recorded, adapted):
    (recorded / "online").write_text("a [ 10\n 20 ]\nb [ 30 ]\n")
    (recorded / "options").write_text(
        "--online_ivectors=ark:online # note\r\n\r\n--online-ivector-period=1\n--acoustic-scale=9\n"
    )
    flags = "--config=options", "--acoustic-scale=2", "--frames-per-chunk=1", "--use-gpu=no", "--optimization.optimize"
    run("nnet3-compute", *flags, "adapted.raw", "ark:feats", "ark:out")
    assert matrices("out") == {"a": [[22], [44]], "b": [[66]], "empty": []}


@needs_shell
def test_pipes_and_standard_input(run, recorded):
    run("nnet3-compute", "cat dense.raw |", "ark:cat features.ark |", "ark:| cat > piped")
    run("nnet3-compute", "dense.raw", "ark:features.ark", "ark:plain")
    assert matrices("piped") == matrices("plain") != {}
    run("nnet3-copy", "-", "| cat > copy", given=(recorded / "cells.raw").read_bytes())
    assert (recorded / "copy").read_bytes() == (recorded / "cells.raw").read_bytes()
    assert "failed with status 3" in run("nnet3-info", "cat dense.raw; exit 3 |", status=1)
    run("nnet3-compute", "dense.raw", "ark:(cat features.ark; yes) | head -c 449 |", "ark:headed")
    assert matrices("headed") == matrices("plain")


@needs_shell
def test_a_command_that_fails_before_its_first_example_is_named(run, recorded):
    assert "failed with status 3" in run("nnet3-compute-from-egs", "dense.raw", "ark:exit 3 |", "ark:out", status=1)
    assert not (recorded / "out").exists()


@needs_shell
@pytest.mark.parametrize(
    ("ivectors", "features", "outputs", "message"),
    [
        ("ark:ivectors", "ark:cat feats; exit 3 |", "ark:out", "failed with status 3"),
        ("ark:ivectors", "ark:(cat feats; exit 3) | cat |", "ark,scp:out,list", "failed with status 3"),
        ("ark:ivectors", "scp:echo a feats:2; exit 3 |", "ark:out", "failed with status 3"),
        ("ark,s,cs:cat ivectors; exit 3 |", "ark:feats", "ark,scp:out,list", "failed with status 3"),
        ("ark:cat ivectors; printf cut |", "ark:feats", "ark:out", "ends too early"),
        ("ark:ivectors", "ark:true |", "ark:out", "has no utterances"),
        ("ark:ivectors", "ark:feats", "ark:| cat > /dev/null; exit 3", "failed with status 3"),
        ("ark:ivectors", "ark:feats", "ark:| (cat; exit 3) | cat > /dev/null", "failed with status 3"),
        ("ark:ivectors", "ark:feats", "ark,scp:out,| cat > /dev/null; exit 3", "failed with status 3"),
        ("ark:ivectors", "ark:feats", "ark,scp:new,| cat > /dev/null; exit 3", "failed with status 3"),
        ("ark:ivectors", "ark:feats", "ark,scp:-,list", "a list cannot refer into '-'"),
        pytest.param("ark:ivectors", "ark:feats", "ark:/dev/full", "No space", marks=needs_full_device),
        pytest.param("ark:ivectors", "ark:feats", "ark,scp:out,/dev/full", "No space", marks=needs_full_device),
        pytest.param("ark:ivectors", "ark:feats", "ark,scp:/dev/full,list", "No space", marks=needs_full_device),
    ],
)
def test_a_failed_run_leaves_the_old_results(run, recorded, adapted, ivectors, features, outputs, message):
    for name, text in {"ivectors": "a [ 1 ]\nb [ 2 ]\n", "out": "old", "list": "old"}.items():
        (recorded / name).write_text(text)
    names = set(recorded.iterdir())
    assert message in run("nnet3-compute", f"--ivectors={ivectors}", "adapted.raw", features, outputs, status=1)
    assert (recorded / "out").read_text() == (recorded / "list").read_text() == "old"
    assert set(recorded.iterdir()) == names


def test_a_table_may_be_its_own_input(run, recorded):
    kaldi.from_config("input-node name=input dim=1\noutput-node name=output input=Scale(2, input)").save("twice")
    (recorded / "x").write_text("a [ 1 ]\nb [ 3 ]\n")
    run("nnet3-compute", "twice", "ark:x", "ark,scp:x,list")
    run("nnet3-compute", "twice", "scp:list", "ark,scp,t:x,list")
    run("nnet3-compute", "twice", "scp:list", "ark:x")
    assert matrices("x") == {"a": [[8]], "b": [[24]]}


def test_an_acoustic_model_that_is_changed_in_place_stays_one(run, recorded):
    (recorded / "nothing").touch()
    old = (recorded / "acoustic.mdl").read_bytes()
    run("nnet3-copy", "acoustic.mdl", "./acoustic.mdl")
    run("nnet3-init", "acoustic.mdl", "nothing", "acoustic.mdl")
    assert (recorded / "acoustic.mdl").read_bytes() == old
    run("nnet3-train", "acoustic.mdl", "ark:examples.ark", "acoustic.mdl")
    assert kaldi.load("acoustic.mdl")._acoustic.priors.tolist() == [0.125, 0.25, 0.5, 0.125]


def test_a_copy_keeps_the_mode_of_batch_normalisation_unless_told(run):
    for options, expected in ((["--batchnorm-test-mode"], True), ([], True), (["--batchnorm-test-mode=false"], False)):
        run("nnet3-copy", *options, "dense.trained", "dense.trained")
        assert kaldi.load("dense.trained")._components["batchnorm"].test_mode == expected


def test_a_huge_change_is_cut_to_size_and_one_that_is_not_finite_ends_training(run, recorded):
    kaldi.from_config(
        "input-node name=input dim=1\ncomponent name=c type=AffineComponent input-dim=1 output-dim=1\n"
        "component-node name=c component=c input=input\noutput-node name=output input=c"
    ).save("start")
    example = "k <Nnet3Eg> <NumIo> 2 <NnetIo> input <I1V> 1 <I1> 0 0 0 [ {} ] </NnetIo>"
    example += " <NnetIo> output <I1V> 1 <I1> 0 0 0 [ 1 ] </NnetIo> </Nnet3Eg>\n"
    run("nnet3-train", "start", "ark:-", "end", given=example.format("1e30") * 2)
    change = kaldi.load("end").parameter_vector() - kaldi.load("start").parameter_vector()
    np.testing.assert_allclose(change, [4, 0], atol=1e-5)
    printed = run("nnet3-train", "start", "ark:-", "never", given=example.format(1) + example.format("nan"), status=1)
    assert "example 'k': the change to the parameters of 'c' is not finite" in printed
    assert not (recorded / "never").exists()


def test_priors_are_neither_dropped_nor_done_without(run, recorded, adapted):
    printed = run("nnet3-am-copy", "--set-raw-nnet=adapted.raw", "acoustic.mdl", "out", status=1)
    assert "has 4 priors, and the new network's output has 1" in printed
    run("nnet3-am-copy", "--set-raw-nnet=adapted.raw", "--raw", "acoustic.mdl", "out")
    (recorded / "chain").write_text((recorded / "acoustic.txt").read_text().partition("<Priors>")[0] + "<Priors> [ ]")
    assert "has none" in run("nnet3-compute", "--use-priors", "chain", "ark:features.ark", "ark:out", status=1)


def test_weights_that_are_not_finite_are_not_factored(run):
    network = kaldi.load("dense.raw")
    network.set_parameter_vector(network.parameter_vector() * np.nan)
    network.save("broken")
    for edit in ("reduce-rank name=natural rank=1", "apply-svd name=natural bottleneck-dim=1"):
        assert "'natural' are not all finite" in run("nnet3-copy", f"--edits={edit}", "broken", "out", status=1)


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
        (
            "nnet3-compute dense.raw ark:cut ark:out",
            "cannot read 'cut' at byte 74, in the entry 'long': the file ends too early",
        ),
        (
            "nnet3-compute dense.raw ark:words ark:out",
            "'words' at line 2, in the entry 'b': expected a number, found 'x'",
        ),
        ("nnet3-compute dense.raw ark:narrow ark:out", "utterance 'a': the features must be a matrix with 6 columns"),
        ("nnet3-compute dense.raw ark:features.ark ark:.", "cannot save to '.', which is a folder"),
        ("nnet3-copy --edits-config=edits dense.raw out", "edits:1: 'naturel' matches nothing that set-learning-rate"),
        ("nnet3-compute --use-priors dense.raw ark:features.ark ark:out", "is a raw network"),
        (
            "nnet3-compute --debug-computation dense.raw ark:features.ark ark:out",
            "--debug-computation is not supported",
        ),
        ("nnet3-xvector-compute --acoustic-scale=2 speaker.raw ark:features.ark ark:out", "--acoustic-scale is not"),
        ("nnet3-copy --edits=shrink dense.raw out", "--edits:1: there is no edit called 'shrink'"),
        ("nnet3-train speaker.raw ark:examples.ark out", "example 'batch0': 'output' has 4 columns in the example"),
        ("nnet3-train dense.raw ark:chain out", "The nnet3-chain commands"),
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
        "edits": "set-learning-rate name=naturel learning-rate=0",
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
