"""The transition model that an acoustic model starts with."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from plait._src.kaldi.tokens import Array, Reader, Writer

NO_PDF = -1
_LARGEST_PHONE = 1 << 20


@dataclass(frozen=True)
class State:
    forward_pdf_class: int
    self_loop_pdf_class: int
    transitions: list[tuple[int, float]]


@dataclass(frozen=True)
class Entry:
    """The states that some phones share."""

    phones: list[int]
    states: list[State]


@dataclass(frozen=True)
class TransitionModel:
    """`rows` has a phone, a state and a pdf for each transition state, and in chain models a pdf for the self-loop."""

    topology: list[Entry]
    rows: list[list[int]]
    log_probabilities: Array


def _is_hmm(topology: list[Entry]) -> bool:
    return all(state.forward_pdf_class == state.self_loop_pdf_class for entry in topology for state in entry.states)


def _read_text_state(reader: Reader, number: int) -> State:
    if reader.integer() != number:
        raise reader.error(f"expected state {number}")
    forward = self_loop = NO_PDF
    if reader.accept("<PdfClass>"):
        forward = self_loop = reader.integer()
    elif reader.accept("<ForwardPdfClass>"):
        forward = reader.integer()
        reader.expect("<SelfLoopPdfClass>")
        self_loop = reader.integer()
    transitions = []
    while reader.expect("<Transition>", "</State>") == "<Transition>":
        transitions.append((reader.integer(), reader.real()))
    return State(forward, self_loop, transitions)


def _read_text_topology(reader: Reader) -> list[Entry]:
    topology = []
    while reader.accept("<TopologyEntry>"):
        entry = Entry([], [])
        reader.expect("<ForPhones>")
        while not reader.accept("</ForPhones>"):
            if not 0 <= (phone := reader.integer()) <= _LARGEST_PHONE:
                raise reader.error(f"a phone must be from 0 to {_LARGEST_PHONE}, not {phone}")
            entry.phones.append(phone)
        while reader.expect("<State>", "</TopologyEntry>") == "<State>":
            entry.states.append(_read_text_state(reader, len(entry.states)))
        topology.append(entry)
    return topology


def _read_binary_topology(reader: Reader) -> list[Entry]:
    reader.integers()  # The list of phones, which follows from the next.
    entry_of_phone = reader.integers()
    is_hmm = (count := reader.integer()) != -1

    def state() -> State:
        forward = reader.integer()
        self_loop = forward if is_hmm else reader.integer()
        return State(forward, self_loop, [(reader.integer(), reader.real()) for _ in range(reader.count())])

    topology = [Entry([], [state() for _ in range(reader.count())]) for _ in range(count if is_hmm else reader.count())]
    for phone, number in enumerate(entry_of_phone):
        if not -1 <= number < len(topology):
            raise reader.error(f"phone {phone} has entry {number} of a topology with {len(topology)}")
        if number >= 0:
            topology[number].phones.append(phone)
    return topology


def read_topology(reader: Reader) -> list[Entry]:
    reader.expect("<Topology>")
    topology = _read_binary_topology(reader) if reader.binary else _read_text_topology(reader)
    reader.expect("</Topology>")
    return topology


def read_transitions(reader: Reader) -> TransitionModel:
    reader.expect("<TransitionModel>")
    topology = read_topology(reader)
    width = 3 if reader.expect("<Triples>", "<Tuples>") == "<Triples>" else 4
    rows = reader.integer_rows(reader.count(), width)
    reader.expect("</Triples>", "</Tuples>")
    reader.expect("<LogProbs>")
    model = TransitionModel(topology, [row + row[2:] * (4 - width) for row in rows], reader.vector())
    reader.expect("</LogProbs>")
    reader.expect("</TransitionModel>")
    return model


def _write_text_topology(topology: list[Entry], writer: Writer) -> None:
    writer.newline()
    is_hmm = _is_hmm(topology)
    for entry in topology:
        writer.text(f"<TopologyEntry> \n<ForPhones> \n{''.join(f'{x} ' for x in entry.phones)}\n</ForPhones> \n")
        for number, state in enumerate(entry.states):
            writer.text(f"<State> {number} ")
            if state.forward_pdf_class != NO_PDF:
                self_loop = "" if is_hmm else f"<SelfLoopPdfClass> {state.self_loop_pdf_class} "
                writer.text(f"{'<PdfClass>' if is_hmm else '<ForwardPdfClass>'} {state.forward_pdf_class} {self_loop}")
            for target, probability in state.transitions:
                writer.text(f"<Transition> {target} ")
                writer.real(probability)
            writer.text("</State> \n")
        writer.text("</TopologyEntry> \n")


def _write_binary_topology(topology: list[Entry], writer: Writer) -> None:
    entry_of_phone = {phone: number for number, entry in enumerate(topology) for phone in entry.phones}
    writer.integers(sorted(entry_of_phone))
    writer.integers(entry_of_phone.get(phone, -1) for phone in range(max(entry_of_phone, default=-1) + 1))
    if not (is_hmm := _is_hmm(topology)):
        writer.integer(-1)
    writer.integer(len(topology))
    for entry in topology:
        writer.integer(len(entry.states))
        for state in entry.states:
            writer.integer(state.forward_pdf_class)
            if not is_hmm:
                writer.integer(state.self_loop_pdf_class)
            writer.integer(len(state.transitions))
            for target, probability in state.transitions:
                writer.integer(target)
                writer.real(probability)


def write_transitions(model: TransitionModel, writer: Writer) -> None:
    def line(token: str) -> None:
        writer.token(token)
        writer.newline()

    line("<TransitionModel>")
    writer.token("<Topology>")
    (_write_binary_topology if writer.binary else _write_text_topology)(model.topology, writer)
    line("</Topology>")
    name, width = ("Triples", 3) if _is_hmm(model.topology) else ("Tuples", 4)
    writer.token(f"<{name}>")
    for row in [[len(model.rows)], *model.rows]:
        for number in row[:width]:
            writer.integer(number)
        writer.newline()
    line(f"</{name}>")
    line("<LogProbs>")
    writer.vector(np.asarray(model.log_probabilities))
    line("</LogProbs>")
    line("</TransitionModel>")
