"""The `writeWordAndClass` action, which lists a text's words for `LMSequenceReader`."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence

from plait._src.base.errors import DataError
from plait._src.base.outputs import replacing_together
from plait._src.base.text import encoded
from plait._src.cntk.brainscript.actions.action import Action, Context
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.running.log import log, warn
from plait._src.data.files import DataFile
from plait._src.engine.runtime.world import world


class WriteWordAndClass(Action):
    def __init__(self, block: Block, context: Context) -> None:
        super().__init__(block, context)
        self._text = block.value("inputFile").existing_file()
        self._size, self._cutoff = block.integer("vocabSize", minimum=1), block.integer("cutoff", 1)
        self._classes, self._unknown = block.integer("nbrClass", 0, minimum=0), block.text("unk", "<unk>")
        self._first, self._last = block.text("beginSequence"), block.text("endSequence")
        self._keeps_newer = block.flag("makeMode", True)
        block.ignore("outputWord2Cls", "outputCls2Index", "printValues")
        keys = ["outputVocabFile"]
        if self._classes:
            keys += ["outputWord2Cls", "outputCls2Index"]
        if block.text("outputMappingFile", ""):
            keys.append("outputMappingFile")
        self._paths = {key: block.value(key).new_file() for key in keys}
        self.summary = f"Listing the words of {self._text} in {self._paths['outputVocabFile']}."

    def has_written(self) -> bool:
        return all(map(os.path.exists, self._paths.values()))

    def run(self) -> None:
        log(self.summary)
        world().on_main("listing the words", self._write)

    def _write(self) -> None:
        # A model that was trained with the lists depends on their order, which CNTK leaves to chance among equals.
        if self._keeps_newer and all(map(self._is_up_to_date, self._paths.values())):
            log("All output files up to date.")
            return
        found = self._counts()
        counts = self._commonest(found) if self._classes else dict(sorted(found.items()))
        classes = _classes_of(list(counts.values()), self._classes)
        entries = enumerate(zip(counts.items(), classes, strict=True))
        contents: dict[str, Sequence[object]] = {
            "outputVocabFile": [f"     {n}\t     {count}\t{word}\t{group}" for n, ((word, count), group) in entries],
            "outputMappingFile": list(counts),
            "outputWord2Cls": classes,
            "outputCls2Index": [classes.index(n) if n in classes else 0 for n in range(self._classes)],
        }
        with replacing_together() as files:
            for key, path in self._paths.items():
                with files.open(path) as file:
                    file.writelines(encoded(f"{line}\n") for line in contents[key])
        log(f"Created vocabulary file with {len(counts)} entries.")

    def _is_up_to_date(self, path: str) -> bool:
        return os.path.exists(path) and os.path.getmtime(path) >= os.path.getmtime(self._text)

    def _counts(self) -> Counter[str]:
        """Each sentence counts with its marks, whether it has them or not. One mark for both ends counts once."""
        counts: Counter[str] = Counter()
        for _, line in DataFile(self._text).lines():
            words = line.split()
            if words[0] != self._first:
                words.insert(0, self._first)
            if words[-1] != self._last:
                words.append(self._last)
            counts.update(words[1:] if self._first == self._last else words)
        return counts

    def _commonest(self, counts: Counter[str]) -> Mapping[str, int]:
        """The others are counted as the unknown word."""
        frequent = sum(count > self._cutoff for count in counts.values())
        if not frequent:
            raise DataError(f"no word of {self._text} is more frequent than cutoff = {self._cutoff}")
        if frequent < self._size:
            warn(f"vocabSize is {self._size}, but {self._text} has only {frequent} words above the cutoff")
        known = [(word, count) for word, count in counts.most_common() if word != self._unknown]
        kept = Counter(dict(known[: min(frequent, self._size) - 1]))
        kept[self._unknown] = counts.total() - kept.total()
        return dict(kept.most_common())


def _classes_of(counts: Sequence[int], number: int) -> list[int]:
    """Runs of words that have equal shares of the square roots of the counts."""
    total = sum(map(math.sqrt, counts))
    classes, current, share = [], 0, 0.0
    for count in counts:
        share += math.sqrt(count) / total
        if current + 1 < number and share > (current + 1) / number:
            current += 1
        classes.append(current)
    return classes
