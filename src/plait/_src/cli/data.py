"""The data of `plait eval`, a minibatch at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait._src.base.errors import ArgumentError, DataError
from plait._src.base.files import existing_file
from plait._src.base.text import decoded
from plait._src.data.ctf import CTFDeserializer
from plait._src.data.source import MinibatchSource
from plait._src.data.streams import StreamDef
from plait._src.engine.ir.types import Array
from plait._src.engine.runtime.batches import fits
from plait._src.model.graph.variable import Variable

_FIELD = re.compile(rb"\|([^#|\s][^|\s]*)([^|\n]*)")
_PEEKED_BYTES = 1 << 22


def minibatches(
    inputs: Sequence[Variable], files: Sequence[str], fields: Sequence[str], size: int
) -> Iterator[dict[Variable, Any]]:
    if not inputs and not files:
        return iter([{}])
    if all(file.lower().endswith(".npy") for file in files):
        if fields:
            raise ArgumentError("--field is for a CTF file, and none is given")
        return _from_arrays(inputs, files, size)
    if len(files) > 1:
        raise ArgumentError("the data must be one CTF file, or only .npy files")
    return _from_text(inputs, files[0], fields, size)


def _label(variable: Variable) -> str:
    return variable.name or variable.uid


def _assignments(inputs: Sequence[Variable], texts: Sequence[str], form: str) -> dict[Variable, str]:
    """Each text is INPUT=VALUE, or with only one input just VALUE."""
    assigned: dict[Variable, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not (named := [x for x in inputs if equals and name in (x.name, x.uid)]) and len(inputs) == 1:
            named, value = list(inputs), text
        if len(named) != 1 or named[0] in assigned:
            problem = "is for an input that is given already" if len(named) == 1 else "does not name one input"
            raise ArgumentError(f"{text!r} {problem}", hint=f"Write {form}. {_listing(inputs)}")
        assigned[named[0]] = value
    return assigned


def _distinct_labels(inputs: Sequence[Variable]) -> dict[Variable, str]:
    names = [x.name for x in inputs]
    return {x: x.name if x.name and names.count(x.name) == 1 else x.uid for x in inputs}


def _listing(inputs: Sequence[Variable]) -> str:
    return f"The inputs are: {', '.join(_distinct_labels(inputs).values())}." if inputs else "The model has no inputs."


def _from_arrays(inputs: Sequence[Variable], files: Sequence[str], size: int) -> Iterator[dict[Variable, Any]]:
    paths = _assignments(inputs, files, "INPUT=FILE.npy")
    if missing := [x for x in inputs if x not in paths]:
        raise ArgumentError(
            f"no data is given for the input {_label(missing[0])!r}",
            hint=f"Add {_label(missing[0])}=FILE.npy, or give a CTF file. {_listing(inputs)}",
        )
    arrays = {x: _array_for(x, paths[x]) for x in inputs}
    batched = {x: array for x, array in arrays.items() if x.has_batch_axis()}
    if len(counts := set(map(len, batched.values()))) > 1 or 0 in counts:
        found = ", ".join(f"{len(array):,} in {paths[x]!r}" for x, array in batched.items())
        raise DataError(
            f"the files must hold equally many samples or sequences, and at least one, but there are {found}"
        )
    longest = max((array.shape[1] for x, array in batched.items() if x.has_sequence_axis()), default=1)
    step = max(size // max(longest, 1), 1)
    for start in range(0, max(counts, default=1), step):
        chunks = {x: array[start : start + step] if x in batched else array for x, array in arrays.items()}
        yield {x: np.array(chunk) for x, chunk in chunks.items()}


def _array_for(variable: Variable, path: str) -> Array:
    """With all the variable's dynamic axes. The batch axis may be missing from the file."""
    try:
        array = np.lib.format.open_memmap(existing_file(path), "r")
    except DataError:
        raise
    except (ValueError, EOFError, SyntaxError, OverflowError) as error:
        raise DataError(f"{path!r} is not a .npy file of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise DataError(f"{path!r} holds {array.dtype}, not real numbers")
    dynamic = len(variable.dynamic_axes)
    for leading in range(dynamic, max(dynamic - 2, -1), -1):
        if array.ndim >= leading and fits(array.shape[leading:], variable.shape):
            return array if leading == dynamic else array[None]
    axes = [[], ["samples"], ["sequences", "steps"]][dynamic] + [str(n) if n >= 0 else "any" for n in variable.shape]
    raise DataError(f"{path!r} has shape {array.shape}, and the input {_label(variable)!r} takes ({', '.join(axes)})")


def _fields_in(path: str) -> Mapping[str, bool]:
    """The fields near the start of a file, and whether each is sparse."""
    found: dict[str, bool] = {}
    with existing_file(path).open("rb") as file:
        for name, values in _FIELD.findall(file.read(_PEEKED_BYTES)):
            field = decoded(name)
            found[field] = found.get(field, False) or b":" in values or not values.strip()
    return found


def _from_text(
    inputs: Sequence[Variable], path: str, fields: Sequence[str], size: int
) -> Iterator[dict[Variable, Any]]:
    found, streams = _fields_in(path), {}
    if not found:
        raise DataError(f"{path!r} is not a CTF file: no line has a |field", hint="An array's file must end in .npy.")
    given = _assignments(inputs, fields, "--field INPUT=FIELD")
    names = _distinct_labels(inputs)
    for x in inputs:
        field = given.get(x, next(iter(found)) if len(inputs) == len(found) == 1 else _label(x))
        if field not in found:
            raise DataError(
                f"{path!r} has no field {field!r} for the input {_label(x)!r}",
                hint=f"Choose one with --field {_label(x)}=FIELD. The fields are: {', '.join(list(found)[:20])}.",
            )
        if min(x.shape, default=0) < 0:
            raise DataError(f"the input {_label(x)!r} has a free dimension, which CTF cannot give", hint="Use .npy.")
        streams[names[x]] = StreamDef(field, math.prod(x.shape), found[field])
    source = MinibatchSource(CTFDeserializer(path, streams), randomize=False, max_sweeps=1)
    while batch := source.next_minibatch(size, {x: source.stream_info(names[x]) for x in inputs}):
        yield batch
