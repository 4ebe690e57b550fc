"""The results of `plait eval`, as text or as arrays."""

from __future__ import annotations

import itertools
import re
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.base.outputs import replacing
from plait._src.cli.summary import printable
from plait._src.engine.ir.types import Array
from plait._src.model.graph.facts import node_of
from plait._src.model.graph.function import Function
from plait._src.model.graph.node import nodes_under
from plait._src.model.graph.variable import Variable

_Results = Iterable[Mapping[Variable, Any]]


def chosen_outputs(model: Function, nodes: Sequence[str]) -> dict[str, Variable]:
    """By names that are distinct, and can be fields of a CTF file."""
    variables = [] if nodes else list(model.outputs)
    for name in nodes:
        everything = [(node, y) for node in nodes_under(node_of(model)) for y in node.outputs if node_of(y) is node]
        if not (found := [y for node, y in everything if name in (node.name, node.uid, y.uid)]):
            raise ArgumentError(f"the model has no node {name!r}", hint="`plait info` lists them.")
        variables += found
    variables = list(dict.fromkeys(variables))
    names = [re.sub(r"[^\w.-]", "_", printable(y.name)) for y in variables]
    if names == [""]:
        return {"output": variables[0]}
    return {
        name if name and names.count(name) == 1 else f"{name or 'output'}#{position}": y
        for position, (name, y) in enumerate(zip(names, variables, strict=True))
    }


def _dense(value: Any) -> Array:
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def _items(variable: Variable, value: Any) -> list[Array]:
    """The frames of each sequence. A sample is one frame, and so is a value for the whole minibatch."""
    if variable.has_sequence_axis():
        return [_dense(sequence) for sequence in value]
    return list(_dense(value)[:, None]) if variable.has_batch_axis() else [_dense(value)[None]]


def _as_text(frame: Array) -> str:
    """CTF has only numbers."""
    numbers = frame.astype(np.int32) if frame.dtype.kind == "b" else frame
    return " ".join(map(str, np.ravel(numbers)))


def print_results(outputs: Mapping[str, Variable], results: _Results) -> None:
    """A value for the whole minibatch goes with its first sequence."""
    numbers = itertools.count()
    for result in results:
        columns: list[Any] = [_items(y, result[y]) for y in outputs.values()]
        lines = []
        for sequences in itertools.zip_longest(*columns, fillvalue=()):
            number = next(numbers)
            for frames in itertools.zip_longest(*sequences):
                pairs = zip(outputs, frames, strict=True)
                fields = (f"|{name} {_as_text(x)}" for name, x in pairs if x is not None)
                lines.append(f"{number} {' '.join(fields)}\n")
        click.echo("".join(lines), nl=False)


def save_results(outputs: Mapping[str, Variable], results: _Results, path: Path) -> None:
    if (suffix := path.suffix.lower()) not in (".npy", ".npz"):
        raise ArgumentError(f"--output must end in .npy or .npz, not {path.name!r}", hint="For text, use > FILE.")
    if suffix == ".npy" and len(outputs) > 1:
        raise ArgumentError(
            f"a .npy file holds one array, and there are {len(outputs)} outputs",
            hint="Write a .npz file, or choose one with --node.",
        )
    collected: dict[str, list[Array]] = {name: [] for name in outputs}
    for result in results:
        for name, y in outputs.items():
            collected[name] += _items(y, result[y])
    arrays = {}
    for name, items in collected.items():
        is_sequence = outputs[name].has_sequence_axis()
        if len({x.shape[1:] for x in items}) > 1:
            raise ArgumentError(f"the shape of {name!r} differs between minibatches", hint="Raise --batch-size.")
        if is_sequence and suffix == ".npy" and len(set(map(len, items))) > 1:
            raise ArgumentError("the sequences differ in length, so they are not one array", hint="Write a .npz file.")
        arrays[name] = np.stack(items) if is_sequence and suffix == ".npy" else np.concatenate(items)
        if is_sequence and suffix == ".npz":
            arrays[f"{name}.lengths"] = np.array([len(x) for x in items])
    with replacing(path) as file:
        if suffix == ".npy":
            # Given a real file, NumPy would go around it to C's streams, which fail on a pipe and name no cause.
            np.save(SimpleNamespace(write=file.write), next(iter(arrays.values())))
            return
        # Not np.savez, whose own parameters would capture an output named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
