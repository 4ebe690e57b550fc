"""The examples of chain training: inputs as in other examples, and for each output the graphs of its transcripts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from plait._src.base.messages import excerpt
from plait._src.kaldi.files.examples import Example, read_indexes, read_named_rows
from plait._src.kaldi.files.fsts import Fst, read_binary_fst, read_text_fsts
from plait._src.kaldi.tokens import Array, Reader


@dataclass(frozen=True)
class Supervision:
    """Its rows are ordered by time, and then by sequence."""

    indexes: Array
    weight: float
    sequences: int
    pdf_count: int
    is_end_to_end: bool
    fsts: list[Fst]
    """If it is end to end, one for each sequence. Otherwise one lattice, which has the sequences one after another."""
    derivative_weights: Array
    """One for each row, or none."""

    @property
    def frames(self) -> int:
        return len(self.indexes) // self.sequences


@dataclass(frozen=True)
class ChainExample:
    inputs: Example
    outputs: dict[str, Supervision]


def _count_after(reader: Reader, tag: str) -> int:
    reader.expect(tag)
    if not (count := reader.count()):
        raise reader.error("expected a positive number, found 0")
    return count


def _read_fsts(reader: Reader, count: int) -> list[Fst]:
    return [read_binary_fst(reader) for _ in range(count)] if reader.binary else read_text_fsts(reader, count)


def _read_derivative_weights(reader: Reader) -> Array:
    tag = reader.expect("<DW>", "<DW2>", "</NnetChainSup>")
    if tag == "</NnetChainSup>":
        return np.zeros(0, np.float32)
    if tag == "<DW>" and reader.binary:
        _, count = reader.unpack("Bi")
        weights = reader.array("u1", count) / np.float32(255)
    else:
        weights = reader.vector()
    reader.expect("</NnetChainSup>")
    return weights


def _is_by_time(indexes: Array, sequences: int) -> bool:
    n, t, _ = indexes.reshape(-1, sequences, 3).transpose(2, 0, 1)
    return bool((n == n[0]).all() and (t == t[:, :1]).all() and (np.diff(t[:, 0]) > 0).all())


def _read_supervision(reader: Reader) -> Supervision:
    indexes = read_indexes(reader)
    reader.expect("<Supervision>")
    reader.expect("<Weight>")
    if not math.isfinite(weight := reader.real()):
        raise reader.error(f"the weight is {weight}")
    sequences, frames, pdfs = (_count_after(reader, tag) for tag in ("<NumSequences>", "<FramesPerSeq>", "<LabelDim>"))
    if len(indexes) != sequences * frames:
        raise reader.error(f"there are {len(indexes)} indexes for {sequences} sequences of {frames} frames")
    if not _is_by_time(indexes, sequences):
        raise reader.error("the indexes are not ordered by time and then by sequence")
    reader.expect("<End2End>")
    if is_end_to_end := reader.flag():
        reader.expect("<Fsts>")
        fsts = _read_fsts(reader, sequences)
        reader.expect("</Fsts>")
    else:
        fsts = _read_fsts(reader, 1)
    if (largest := max(fst.pdfs.max(initial=0) for fst in fsts)) >= pdfs:
        raise reader.error(f"an arc has pdf {largest}, and <LabelDim> is {pdfs}")
    if reader.accept("<AlignmentPdfs>"):
        reader.integers()
    reader.expect("</Supervision>")
    weights = _read_derivative_weights(reader)
    if len(weights) not in (0, len(indexes)):
        raise reader.error(f"there are {len(weights)} weights of derivatives for {len(indexes)} indexes")
    return Supervision(indexes, weight, sequences, pdfs, is_end_to_end, fsts, weights)


def read_chain_example(reader: Reader) -> ChainExample:
    if reader.peek() != "<Nnet3ChainEg>":
        is_plain = reader.peek() == "<Nnet3Eg>"
        raise reader.unexpected(
            "<Nnet3ChainEg>", "Use the command without -chain for this example." if is_plain else ""
        )
    reader.token()
    example = ChainExample(read_named_rows(reader, _count_after(reader, "<NumInputs>")), {})
    for _ in range(_count_after(reader, "<NumOutputs>")):
        reader.expect("<NnetChainSup>")
        if (name := reader.token()) in example.outputs:
            raise reader.error(f"the example has {excerpt(name)} twice")
        example.outputs[name] = _read_supervision(reader)
    reader.expect("</Nnet3ChainEg>")
    return example
