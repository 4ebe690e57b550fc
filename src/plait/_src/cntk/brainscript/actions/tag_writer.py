"""`LUSequenceWriter`: the best tags of each sentence, as a line of text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from plait._src.base.outputs import replacing_together
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.config import Block
from plait._src.data.files import DataFile, read_labels
from plait._src.engine.ir.types import Array
from plait._src.model.graph.variable import Variable


class _Output(NamedTuple):
    path: str
    tags: list[str]
    best: int

    def line(self, scores: Array) -> str:
        """Among several for a step, those that score 0 are left out, so that labels come out as they went in."""
        ranks = np.argsort(-scores[:, : len(self.tags)], axis=1, kind="stable")[:, : self.best]
        chosen = [n for row, ranked in zip(scores, ranks, strict=True) for n in ranked if self.best == 1 or row[n]]
        return "".join(f"{self.tags[n]} " for n in chosen) + "\n"


class TagWriter:
    """Each node has a block, with the `file` to write and a list of its tags in `token`."""

    def __init__(self, block: Block, nodes: Mapping[str, Variable]) -> None:
        self._outputs: dict[str, _Output] = {}
        for name, node in nodes.items():
            own = block.block(name, inherit=False)
            tags = list(read_labels(DataFile(own.value("token").existing_file())))
            best = own.integer("nbest", 1, minimum=1, maximum=math.prod(node.shape))
            self._outputs[name] = _Output(own.value("file").new_file(), tags, best)

    def write(self, minibatches: Iterable[Mapping[str, Sequence[Array]]], is_all_data: bool) -> None:
        with replacing_together() as new, ExitStack() as stack:
            paths = dict.fromkeys(output.path for output in self._outputs.values())
            files = {path: stack.enter_context(new.open(path)) for path in paths}
            for results in minibatches:
                for name, output in self._outputs.items():
                    files[output.path].write(encoded("".join(map(output.line, results[name]))))
