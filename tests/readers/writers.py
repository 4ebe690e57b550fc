"""Writes each binary format from its description, with `struct` alone, and reads a source back as lists.

This also runs on CNTK's Python 3.6, where the recorded values in these tests come from.
"""

import struct
from pathlib import Path

import numpy as np

CBF_MAGIC = b"nib_ktnc"


def cbf(fields, chunks):
    """`fields` is (name, width, is sparse, struct code). A chunk is sequences: for each field, a list of samples."""
    data, table = CBF_MAGIC + struct.pack("<I", 1), b""
    for sequences in chunks:
        lengths = [max(map(len, sequence)) for sequence in sequences]
        table += struct.pack("<qII", len(data), len(sequences), sum(lengths))
        data += packed("<I", lengths)
        for n, (_, _, is_sparse, code) in enumerate(fields):
            for samples in (sequence[n] for sequence in sequences):
                data += struct.pack("<I", len(samples))
                if is_sparse:
                    pairs = [pair for sample in samples for pair in sorted(sample.items())]
                    data += struct.pack("<i", len(pairs)) + packed("<" + code, [value for _, value in pairs])
                    data += packed("<i", [index for index, _ in pairs]) + packed("<i", map(len, samples))
                else:
                    data += packed("<" + code, [value for sample in samples for value in sample])
    header = CBF_MAGIC + struct.pack("<II", len(chunks), len(fields))
    for name, width, is_sparse, code in fields:
        header += struct.pack("<BI", is_sparse, len(name)) + name.encode() + struct.pack("<BI", code == "d", width)
    return data + header + table + struct.pack("<q", len(data))


def htk(frames, order=">"):
    return struct.pack(order + "iiHH", len(frames), 100000, 4 * len(frames[0]), 9) + packed(
        order + "f", np.ravel(frames)
    )


def compressed_htk(integers, scales, offsets):
    header = struct.pack(">iiHH", len(integers) + 4, 100000, 2 * len(scales), 9 | 0o2000)
    return header + packed(">f", scales + offsets) + packed(">h", np.ravel(integers))


def binary_mlf(utterances, version):
    """`utterances` maps keys to runs (class, frames)."""
    data = b"MLF" + struct.pack("<h", version)
    for key, runs in utterances.items():
        data += struct.pack("<I", int(key)) if version == 1 else struct.pack("<H", len(key)) + key.encode()
        data += struct.pack("<IH", sum(frames for _, frames in runs), len(runs)) + packed("<H", np.ravel(runs))
    return data


def packed(layout, values):
    return b"".join(struct.pack(layout, value) for value in values)


def save(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def sequences(toolkit, data):
    """One stream's part of a minibatch as nested lists."""
    variable = toolkit.sequence.input_variable(data.shape[2:], is_sparse=data.is_sparse)
    return [(x.toarray() if data.is_sparse else x).tolist() for x in data.as_sequences(variable)]


def read_all(toolkit, deserializers, **options):
    """One sweep in file order, by stream name."""
    source = toolkit.io.MinibatchSource(deserializers, randomize=False, max_sweeps=1, **options)
    return {info.m_name: sequences(toolkit, data) for info, data in source.next_minibatch(10**6).items()}
