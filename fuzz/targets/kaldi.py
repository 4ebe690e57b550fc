"""Kaldi's configs, models, examples, lists, graphs and trees."""

import contextlib
import functools
from pathlib import Path

import numpy as np

from fuzz import mutations
from fuzz.targets import TESTS, Target, samples, saved
from plait import PlaitError, kaldi
from plait._src.kaldi.files.chain_examples import read_chain_example
from plait._src.kaldi.files.examples import read_example
from plait._src.kaldi.files.tables import in_order
from plait._src.kaldi.files.transitions import read_topology
from plait._src.kaldi.files.trees import initial_transitions, read_tree
from plait._src.kaldi.locations import reader_of
from plait._src.kaldi.tokens import Reader
from plait._src.kaldi.training.chain import Chain, ChainOptions

_LARGEST_COMPUTED = 2000
_DESCRIPTORS = [
    "Append(Offset(input, -1), a, Offset(input, 2, 0))",
    "Sum(Scale(0.5, a), IfDefined(Offset(a, -3)))",
    "Failover(Offset(a, -2), Const(1.5, 3))",
    "Switch(a, Round(input, 3), Offset(a, 1))",
    "Append(part, ReplaceIndex(ivector, t, 0))",
]
_RECURRENCE = """input-node name=input dim=3
input-node name=ivector dim=2
component name=c type=AffineComponent input-dim=6 output-dim=3
component-node name=a component=c input=Append(input, IfDefined(Offset(a, -1)))
dim-range-node name=part input-node=a dim-offset=1 dim=2
output-node name=output input={} objective=quadratic
"""
_TEXT_EXAMPLE = b"""key <Nnet3Eg> <NumIo> 2 <NnetIo> input <I1V> 2 <I1> 0 0 0 <I1> 0 1 0 [
 1 2
 3 4 ]
</NnetIo> <NnetIo> output <I1V> 1 <I1> 0 0 0 rows=1 dim=3 [ 2 0.5 ] </NnetIo> </Nnet3Eg>
"""


def _run(network):
    if max(network._dims.values()) <= _LARGEST_COMPUTED and sum(network.context) <= _LARGEST_COMPUTED:
        ivector = np.ones(network.inputs["ivector"]) if "ivector" in network.inputs else None
        network.compute(np.ones((4, network.inputs["input"])), ivector)


def _single_components():
    """A network for each component of the recorded configs, since a small input is tried much faster."""
    for config in samples("kaldi/recorded/*.config"):
        components = kaldi.from_config(config.decode())._components
        for line in config.decode().splitlines():
            if line.startswith("component "):
                name = line.split("name=")[1].split()[0]
                yield (
                    f"input-node name=input dim={components[name].input_dim}\n{line}\n"
                    f"component-node name=a component={name} input=input\noutput-node name=output input=a\n"
                )


def _configs():
    return [*_single_components(), *map(_RECURRENCE.format, _DESCRIPTORS)]


def _file_seeds():
    seeds = samples("kaldi/recorded/acoustic.[mt]*", "kaldi/recorded/speaker.raw")
    for config in _configs():
        for binary in True, False:
            with contextlib.suppress(PlaitError):
                kaldi.from_config(config).save("seed", binary)
                seeds.append(Path("seed").read_bytes())
    examples = (TESTS / "kaldi/recorded/examples.ark").read_bytes()
    first = examples[: examples.index(b"</Nnet3Eg> ") + 11]
    saved("examples.ark", first)
    seeds += [*samples("kaldi/recorded/features.ark"), b"u [\n 1 2\n 3 4 ]\n", _TEXT_EXAMPLE]
    saved("features.ark", b"u [\n 1 2\n 3 4 ]\n")
    lists = [b"one examples.ark:%d\n" % (first.index(b" ") + 1), b"u features.ark:2\nv features.ark:2[0:1,1:1]\n"]
    return [*seeds, first, *lists]


def _file(data):
    name = saved("file", data)
    if b"<Nnet3>" in data:
        network = kaldi.load(name)
        network.save("copy", binary=len(data) % 2 == 0)
        return _run(network)
    kind = "scp" if b".ark" in data else "ark"
    read = read_example if b"<Nnet" in data or b"examples.ark" in data else Reader.matrix
    with in_order(f"{kind}:{name}", read) as table:
        return [key for key, _ in table]


def _chain_seeds():
    folder = TESTS / "kaldi/iteration"
    examples = [
        (folder / name).read_bytes() for name in ("lattices.ark", "end-to-end.ark", "weighted.txt", "end-to-end.txt")
    ]
    firsts = [data[: data.index(b"</Nnet3ChainEg> ") + 16] for data in examples]
    return [*firsts, *samples("kaldi/iteration/den.fst", "kaldi/iteration/*.tree", "kaldi/iteration/triphone.txt")]


@functools.cache
def _chain():
    folder = TESTS / "kaldi/iteration"
    with reader_of(folder / "chain.topo", may_run=False) as reader:
        topology = read_topology(reader)
    return kaldi.load(folder / "0.raw"), Chain(kaldi.load_denominator(folder / "den.fst"), ChainOptions()), topology


def _chain_file(data):
    name, (network, chain, topology) = saved("file", data), _chain()
    if b"Context" in data:
        with reader_of(name, may_run=False) as reader:
            return initial_transitions(read_tree(reader), topology)
    if b"<Nnet" not in data:
        return kaldi.load_denominator(name)
    with in_order(f"ark:{name}", read_chain_example) as table:
        for _, example in table:
            minibatch = chain.minibatch(network, example)
            minibatch.judge({key: np.zeros((len(rows), 6), "f") for key, rows in minibatch.outputs.items()}, True)


_MODULES = ("plait._src.kaldi",)
CONFIG = Target(
    lambda: [config.encode() for config in _configs()] + samples("kaldi/recorded/speaker.config"),
    lambda data: _run(kaldi.from_config(data.decode(errors="surrogateescape"))),
    mutations.text,
    _MODULES,
)
FILE = Target(_file_seeds, _file, mutations.text_or_binary, _MODULES)
CHAIN = Target(_chain_seeds, _chain_file, mutations.text_or_binary, _MODULES)
