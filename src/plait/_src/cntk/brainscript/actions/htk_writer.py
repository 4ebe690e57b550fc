"""The `writer` block: a node's values for each utterance as a file of HTK features."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Mapping, Sequence

from plait._src.base.outputs import replacing_together
from plait._src.cntk.brainscript.config import Block, Value
from plait._src.data.files import DataFile
from plait._src.engine.ir.types import Array
from plait._src.model.graph.variable import Variable

_HEADER = struct.Struct(">iihh")
_FRAME_PERIOD, _USER_KIND = 100000, 9
_WIDEST = (2**15 - 1) // 4


class HtkWriter:
    """Each node has a block, whose `scpFile` lists the files to write in the order of the utterances."""

    def __init__(self, block: Block, nodes: Mapping[str, Variable]) -> None:
        self._lists: dict[str, tuple[Value, list[str]]] = {}
        for name, node in nodes.items():
            own, size = block.block(name, inherit=False), math.prod(node.shape)
            if own.integer("dim", size) != size:
                raise own.value("dim").error(f"the node {name!r} has {size} values for each frame")
            if size > _WIDEST:
                raise own.error(f"{size} values for each frame are too many: HTK's format holds {_WIDEST}")
            own.choice("type", ("real",), "real", inherit=False)
            script = own.value("scpFile", "file")
            self._lists[name] = script, [path for _, path in DataFile(script.existing_file()).lines()]

    def write(self, minibatches: Iterable[Mapping[str, Sequence[Array]]], is_all_data: bool) -> None:
        """All the files or none. Were some of a list left over, the utterances might not be those that it means."""
        counts = dict.fromkeys(self._lists, 0)
        with replacing_together() as files:
            for results in minibatches:
                for name, sequences in results.items():
                    script, paths = self._lists[name]
                    if counts[name] + len(sequences) > len(paths):
                        raise script.error(f"it lists {len(paths)} files, and there are more utterances")
                    for number, frames in enumerate(sequences, counts[name]):
                        with files.open(paths[number]) as file:
                            file.write(_HEADER.pack(len(frames), _FRAME_PERIOD, 4 * frames.shape[1], _USER_KIND))
                            file.write(frames.astype(">f4").tobytes())
                    counts[name] += len(sequences)
            for name, (script, paths) in self._lists.items():
                if is_all_data and counts[name] < len(paths):
                    raise script.error(f"it lists {len(paths)} files, and there are {counts[name]} utterances")
