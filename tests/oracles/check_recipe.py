"""Checks that CNTK's G2P recipe runs unchanged, on a small network and a few words: check_recipe.py SHARED"""

import contextlib
import io
import itertools
import math
import re
import runpy
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from plait._src.cli.check import check as command
from plait.cli.cntk import main as cntk

CONFIG = Path(sys.argv[1]).resolve() / "conformance" / "brainscript" / "G2P.cntk"
example = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / "g2p_recipe.py"))

SMALL = ["DataDir=Data", "OutDir=Out", "hiddenDim=16", "maxLayer=1", "decodeModel=1", "train=[SGD=[maxEpochs=3]]"]
TEXT_FORMAT = [
    *["readerType=CNTKTextFormatReader", "useCNTKTextFormatReader=true", "inputVocabSize=29", "labelVocabSize=41"],
    *["mbSizes=72:72:144:288", "shareEmbeddings=false", "fileExt=bsf.ctf"],
]
"""The block that the recipe has commented out."""
PUBLISHED_ALIASES = "cntkReaderInputDef=[rawInput=[alias=S0];rawLabels=[alias=S1]]"


def run(name, *settings, status=0):
    """What the command shows on the console, and what it adds to the log."""
    log = Path("Out", name, "G2P")
    earlier = log.read_text() if log.exists() else ""
    with contextlib.redirect_stderr(io.StringIO()) as console:
        found = cntk([f"configFile={CONFIG}", *SMALL, f"ExpId={name}", *settings])
    assert found == status, console.getvalue()
    return console.getvalue(), log.read_text().removeprefix(earlier)


def expect(text, *patterns):
    for pattern in patterns:
        assert re.search(pattern, text), f"{pattern!r} is not in:\n{text}"


def train(name, classes, *settings):
    console, log = run(name, *settings)
    expect(console, r"WARNING: .*deviceId is 0.*CPU")
    assert console.count("WARNING") == 1, console
    first = float(re.search(r"Minibatch\[ +1- +1.*ce = (\S+)", log)[1])
    losses = [float(loss) for loss in re.findall(r"\[Validate\] ce = (\S+)", log)]
    assert abs(first - math.log(classes)) < 0.05 and len(losses) == 3 and losses[2] < losses[0] < first, (first, losses)


def decode(name, *settings):
    """Each depth gives a symbol for each one of the reference. The first is the same with the true history."""
    references = [line.split("<s/>")[1].split() for line in Path("Data/cmudict-0.7b.test.txt").read_text().splitlines()]

    def written(suffix):
        lines = [line.split() for line in Path("Out", name, f"G2P.dnn.1.{suffix}").read_text().splitlines()]
        assert list(map(len, lines)) == list(map(len, references)), suffix
        return lines

    for depth in (1, 3):
        run(name, *settings, "command=write", f"beamDepth={depth}")
        written(f"{depth}.decodeOut")
        assert "inputVocabSize=29" in settings or written(f"{depth}.labelsOut") == references
    run(name, *settings, "command=write", "beamDepth=0")
    assert [line[0] for line in written("0.scoreSequence")] == [line[0] for line in written("1.decodeOut")]


def check_the_sequence_reader():
    train("words", 69)
    decode("words")
    run("words", "command=dump")
    expect(Path("Out/words/G2P.dnn.2.txt").read_text(), r"(?m)^W=LearnableParameter \[69,16\]")


def check_the_text_format_reader():
    train("text", 41, *TEXT_FORMAT, "fileExt=st.ctf")
    decode("text", *TEXT_FORMAT, "fileExt=st.ctf")


def check_the_published_text_files():
    for extension in ("bsf.ctf", "ctf"):
        train(
            extension,
            69,
            *TEXT_FORMAT,
            PUBLISHED_ALIASES,
            "inputVocabSize=69",
            "labelVocabSize=69",
            f"fileExt={extension}",
        )


def check_a_bidirectional_encoder():
    train("both", 69, "isBidirectional=true")
    decode("both", "isBidirectional=true")


def check_the_size_of_the_full_network():
    report = CliRunner().invoke(command, [str(CONFIG), "DataDir=Data"])
    expect(report.output, "12,?005,?090", "128", "No errors found")


def check_that_mistakes_are_explained_on_the_console():
    def mistake(*settings):
        return run("words", *settings, status=1)[0]

    expect(mistake("makeMode=auto"), "makeMode is 'auto'", "command-line argument", "true or false")
    expect(mistake(*TEXT_FORMAT, "train=[reader=[randomize=often]]"), "randomize is 'often'", "true, false, auto")
    expect(
        mistake(*TEXT_FORMAT, "startSymbol=x", "train=[reader=[skipSequenceIds=$startSymbol$]]"),
        "skipSequenceIds is 'x'",
    )
    expect(
        mistake(*TEXT_FORMAT),
        r"bsf.ctf:1: .*no field 's'",
        r"'S1' \(sparse, indices up to 6\d\)",
        r"'t' \(sparse, dim 41\)",
    )
    expect(mistake(*TEXT_FORMAT, PUBLISHED_ALIASES), r"bsf.ctf:\d+: the index '\d+'", r"dim 41\) for rawLabels")
    expect(mistake("fileExt=ctf"), "CNTKTextFormatReader")
    expect(mistake("command=write", "decodeModel=9"), r"G2P.dnn.9", r"(?s)0.*1.*2")


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    example["write_data"](Path("Data"), dict(itertools.islice(example["read_dictionary"]().items(), 0, None, 400)))
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            print("ok  ", name.removeprefix("check_").replace("_", " "), flush=True)
