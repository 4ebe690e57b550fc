"""Make small chain examples with the real Kaldi, and record what it does for each line of commands.txt.

    python record.py      (with Kaldi's programs on the PATH)

A line's name is the file for the command's output, if it has any. The logs' figures go to logs.json.
"""

import json
import re
import subprocess
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
PHONES, DIM, PDFS, UTTERANCES = 3, 4, 6, 8
REPORTS = "Overall|Average obj|Combining|objective function using|objf|per layer|Norms of|Adjusting priors"
TRIPHONES = """ContextDependency 3 1 ToPdf TE 1 4 ( NULL
SE -1 [ 0 ] { SE 0 [ 0 2 ] { CE 0 CE 1 } SE 0 [ 2 ] { CE 2 SE 2 [ 1 ] { CE 3 CE 4 } } }
TE -1 2 ( SE 2 [ 0 ] { CE 0 CE 5 } CE 2 )
SE 0 [ 1 ] { TE -1 2 ( CE 1 CE 3 ) CE 5 } ) EndContextDependency
"""


def shell(command, given=""):
    done = subprocess.run(command, shell=True, cwd=HERE, input=given.encode(), capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return done


def write_graphs(transcripts):
    emitting = {
        "chain": "<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>"
        " <State> 1 </State>",
        "plain": "<State> 0 <PdfClass> 0 <Transition> 0 0.75 <Transition> 1 0.25 </State>"
        " <State> 1 <PdfClass> 1 <Transition> 1 0.6 <Transition> 2 0.4 </State> <State> 2 </State>",
    }
    for name, states in emitting.items():
        entry = f"<TopologyEntry> <ForPhones> 1 2 3 </ForPhones> {states} </TopologyEntry>"
        (HERE / f"{name}.topo").write_text(f"<Topology> {entry} </Topology>\n")
    (HERE / "triphone.txt").write_text(TRIPHONES)
    shell("copy-tree triphone.txt triphone.tree")
    shell(f"gmm-init-biphone chain.topo {DIM} /dev/null biphone.tree")
    shell(f"gmm-init-mono chain.topo {DIM} mono.gmm mono.tree")
    shell("chain-est-phone-lm --ngram-order=3 --no-prune-ngram-order=2 ark:- lm.fst", transcripts)
    shell("chain-make-den-fst mono.tree mono.gmm lm.fst den.fst normalization.fst")


def write_examples(rng):
    said, timed, features, targets = [], [], [], []
    for n in range(UTTERANCES):
        phones, lengths = rng.integers(1, PHONES + 1, 5), rng.integers(4, 9, 5)
        frames = np.repeat(np.eye(DIM)[phones], lengths, 0) + 0.5 * rng.normal(size=(lengths.sum(), DIM))
        said.append(f"u{n} {' '.join(map(str, phones))}\n")
        timed.append(f"u{n} {' ; '.join(f'{phone} {length}' for phone, length in zip(phones, lengths, strict=True))}\n")
        features.append(f"u{n} [\n" + "\n".join(" ".join(f"{x:.2f}" for x in row) for row in frames) + " ]\n")
        targets.append(f"u{n} {''.join(f'[ {2 * phone - 2} 0.7 1 0.2 ] ' for phone in np.repeat(phones, lengths))}\n")
    write_graphs("".join(said))
    (HERE / "features.txt").write_text("".join(features))
    supervision = "chain-get-supervision --frame-subsampling-factor=3 mono.tree mono.gmm ark:- ark:-"
    chunks = "nnet3-chain-get-egs --left-context=5 --right-context=2 --num-frames=15 --frame-subsampling-factor=3"
    for name, flag in {"lattices": "", "end-to-end": "--transition-model=mono.gmm"}.items():
        single = f"{supervision} | {chunks} {flag} normalization.fst ark:features.txt ark:- ark:-"
        shell(f"{single} | nnet3-chain-merge-egs --minibatch-size=1:4 ark:- ark:{name}.ark", "".join(timed))
    two = "nnet3-chain-subset-egs --n=2 --randomize-order=false ark:{}.ark ark,t:-"
    shell(two.format("end-to-end") + " > end-to-end.txt")
    shell(two.format("lattices") + " | sed 's/<Weight> 1 /<Weight> 0.4 /' > weighted.txt")
    frames = f"nnet3-get-egs --num-pdfs={PDFS} --left-context=4 --right-context=1 --num-frames=9 ark:features.txt"
    text = shell(f"{frames} ark:- ark:- | nnet3-merge-egs --minibatch-size=1:16 ark:- ark,t:-", "".join(targets)).stdout
    text = re.sub(r"(?s)<NnetIo> output (.*?</NnetIo>)", r"\g<0> <NnetIo> output-xent \1", text.decode())
    shell("nnet3-copy-egs ark:- ark:frames.ark", text.replace("<NumIo> 2", "<NumIo> 3"))
    shell("nnet3-subset-egs --n=1 --randomize-order=false ark:frames.ark ark:one.ark")


if __name__ == "__main__":
    write_examples(np.random.default_rng(0))
    shell("nnet3-init network.config 0.raw")
    (HERE / "counts.vec").write_text("[ 3 1 4 1 5 9 ]\n")
    shell("copy-vector - other-counts.vec", "[ 2 7 1 8 2 8 ]\n")
    logs = {}
    for line in (HERE / "commands.txt").read_text().splitlines():
        name, command = line.split(": ")
        if name == "large-scores":
            shell("nnet3-copy --scale=25 2.raw large.raw")
        result = shell(command)
        if result.stdout:
            (HERE / name).write_bytes(result.stdout)
        messages = re.findall(r"(?m)^LOG \S+ (.*(?:\n per frame.*)?)", result.stderr.decode())
        logs[name] = [message for message in messages if re.search(REPORTS, message) and "Numerator" not in message]
    (HERE / "logs.json").write_text(json.dumps(logs, indent=1) + "\n")
    for scrap in ("features.txt", "lm.fst", "mono.tree", "normalization.fst"):
        (HERE / scrap).unlink()
