"""`CNTKTextFormatReader` and `CNTKBinaryReader`, and the deserializers of their formats."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from plait._src.base.errors import DataError
from plait._src.base.messages import excerpt
from plait._src.cntk.brainscript.config import Block
from plait._src.cntk.brainscript.readers.request import Request, data_file, declaration, defines_size, dimension
from plait._src.data.cbf import BinaryReader
from plait._src.data.ctf import text_deserializer
from plait._src.data.files import DataFile
from plait._src.data.reader import Reader, readers_of
from plait._src.data.streams import Declaration

_BYTES_SURVEYED, _FIELDS_SHOWN = 1 << 20, 20
_FIELD = re.compile(rb"\|([^#|\s][^|\s]{0,99})([^|\r\n]*)")
_INDEX = re.compile(rb"\s(\d{1,18}):")


def open_text(block: Block, request: Request) -> Sequence[Reader]:
    file, skips_ids = data_file(block, "file"), block.flag("skipSequenceIds", False)
    declared = [
        declaration(
            stream,
            dimension(stream, "dim"),
            source=stream.text("alias", stream.name, inherit=False),
            is_sparse=stream.choice("format", ("dense", "sparse"), inherit=False) == "sparse",
        )
        for stream in _wanted_streams(block, request)
    ]
    if not declared:
        return []
    (reader,) = readers_of(text_deserializer(file, declared, skips_ids=skips_ids), request.settings)
    if fault := _fatal_fault(reader):
        fault.notes += _comparison(file, declared)
        raise fault
    return [reader]


def open_binary(block: Block, request: Request) -> Sequence[Reader]:
    """Without an `input` block, the streams have the names that they have in the file."""
    file, streams = data_file(block, "file"), _wanted_streams(block, request) if block.has("input") else []
    declared = [declaration(x, None, source=x.text("alias", x.name, inherit=False)) for x in streams]
    reader = BinaryReader(file, declared, request.settings)
    request.offered.update({x.name: block for x in reader.streams if x.name not in request.offered})
    return [reader]


def _wanted_streams(block: Block, request: Request) -> list[Block]:
    streams = block.block("input").sub_blocks()
    for stream in streams:
        stream.ignore("alias", "dim", "format")
    return [stream for stream in streams if request.wants(stream) | defines_size(stream)]


def _fatal_fault(reader: Reader) -> DataError | None:
    """The first fault in the file, if its start cannot be used even by skipping what `maxErrors` allows.

    Data of another form than the declared one thus gives one explanation, and not a warning for each line.
    """
    settings, first = reader.settings, None
    try:
        for allowed in (0, settings.max_errors):
            reader.settings = replace(settings, max_errors=allowed, show=lambda message: None)
            try:
                return None if len(reader.read(0)) else first
            except DataError as fault:
                first = first or fault
        if first and settings.max_errors:
            first.notes.append(f"there are more faults than maxErrors={settings.max_errors} allows")
        return first
    finally:
        reader.settings = settings


def _comparison(file: DataFile, declared: Sequence[Declaration]) -> list[str]:
    """What the start of the file holds, beside what the configuration expects."""
    with file.open() as data:
        head = data.read(_BYTES_SURVEYED)
    sizes: dict[bytes, tuple[bool, int]] = {}
    for name, values in _FIELD.findall(head):
        indices = _INDEX.findall(values)
        size = (True, max(map(int, indices))) if indices else (False, len(values.split()))
        sizes[name] = max(size, sizes.get(name, size))
    found = [
        excerpt(name) + (f" (sparse, indices up to {size})" if is_sparse else f" (dense, {size} values)")
        for name, (is_sparse, size) in list(sizes.items())[:_FIELDS_SHOWN]
    ]
    expected = [f"{x.field!r} ({'sparse' if x.is_sparse else 'dense'}, dim {x.width}) for {x.name}" for x in declared]
    return [
        f"the file starts with the fields {', '.join(found)}" if found else "the start of the file has no '|field'",
        f"the reader expects {', '.join(expected)}",
    ]
