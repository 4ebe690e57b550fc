"""Raw networks, and acoustic models, which put a transition model before the network and priors after it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from plait._src.base.files import FilePath
from plait._src.base.messages import excerpt
from plait._src.base.text import marks_as_blanks
from plait._src.kaldi import components
from plait._src.kaldi.config_lines import NAME, ConfigLine
from plait._src.kaldi.files.transitions import TransitionModel, read_transitions, write_transitions
from plait._src.kaldi.locations import output_stream, reader_of
from plait._src.kaldi.tokens import Array, Reader, Writer

_START = re.compile(rb"(\0B|\s*)<(Nnet3|TransitionModel)>")


@dataclass
class Acoustic:
    """What a `.mdl` file has besides its network. `priors` may be empty."""

    transitions: TransitionModel
    priors: Array
    left_context: int = 0
    right_context: int = 0


@dataclass
class ModelFile:
    """Reading gives each of `node_lines` as a `ConfigLine`. Writing also takes plain strings."""

    node_lines: Sequence[ConfigLine] | Sequence[str]
    components: dict[str, components.Component]
    acoustic: Acoustic | None = None


def is_model(head: bytes) -> bool:
    """Whether a file that starts with these bytes is one of Kaldi's models."""
    return bool(_START.match(marks_as_blanks(head)))


def _read_node_lines(reader: Reader) -> list[ConfigLine]:
    lines: list[ConfigLine] = []
    while reader.peek() != "<NumComponents>":
        if reader.peek().startswith("<"):
            raise reader.unexpected("a node or <NumComponents>")
        where = f"{reader.name}:{len(lines) + 2 if reader.binary else reader.line_number}"
        if content := reader.line().partition("#")[0]:
            lines.append(ConfigLine(content, where, may_repeat_keys=False))
    return lines


def _read_network(reader: Reader) -> ModelFile:
    if reader.peek() != "<Nnet3>":
        if reader.peek() in ("#", "input-node", "component"):
            raise reader.unexpected("<Nnet3>", "This looks like a config: give it to nnet3-init or kaldi.from_config.")
        raise reader.unexpected("<Nnet3>", "Plait reads nnet3 models, and not those of nnet1, nnet2 or GMMs.")
    reader.token()
    model = ModelFile(_read_node_lines(reader), {})
    reader.token()
    for _ in range(reader.count()):
        reader.expect("<ComponentName>")
        if not NAME.fullmatch(name := reader.token()) or name in model.components:
            raise reader.error(f"expected a new component's name, found {excerpt(name)}")
        reader.context = f"in component {name!r}"
        model.components[name] = components.read(reader)
        reader.context = ""
    reader.expect("</Nnet3>")
    return model


def read_model(path: FilePath, may_run: bool = False) -> ModelFile:
    """With `may_run`, a string may also be `-` or a command."""
    with reader_of(path, may_run) as reader:
        transitions = read_transitions(reader) if reader.peek() == "<TransitionModel>" else None
        model = _read_network(reader)
        if transitions:
            reader.expect("<LeftContext>")
            left = reader.integer()
            reader.expect("<RightContext>")
            right = reader.integer()
            reader.expect("<Priors>")
            model.acoustic = Acoustic(transitions, reader.vector(), left, right)
        return model


def write_model(model: ModelFile, path: FilePath, binary: bool, may_run: bool = False) -> None:
    with output_stream(path, may_run) as stream:
        writer = Writer(stream, binary)
        if model.acoustic:
            write_transitions(model.acoustic.transitions, writer)
        writer.text("<Nnet3> \n" + "".join(f"{line}\n" for line in model.node_lines) + "\n<NumComponents> ")
        writer.integer(len(model.components))
        writer.newline()
        for name, component in model.components.items():
            writer.token("<ComponentName>", name)
            components.write(component, writer)
            writer.newline()
        writer.token("</Nnet3>")
        if model.acoustic:
            writer.token("<LeftContext>")
            writer.integer(model.acoustic.left_context)
            writer.token("<RightContext>")
            writer.integer(model.acoustic.right_context)
            writer.token("<Priors>")
            writer.vector(model.acoustic.priors)
