"""Files of training data."""

import base64
import functools
import re
import zipfile
from io import BytesIO
from itertools import islice
from typing import NamedTuple

import numpy as np
from readers import samples, writers

from fuzz import mutations
from fuzz.targets import Target, saved
from plait import io, sequence
from plait._src.cntk.brainscript import config
from plait._src.cntk.brainscript.readers import open_reader
from plait._src.data.ctf_scanner import Field, scan

_NUMBER = rb"([+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)"
_ENTRIES = {b"x": re.compile(_NUMBER), b"y": re.compile(rb"0*[0-4]:" + _NUMBER)}
_TEXTS = [
    b"|x 1 2 3 |y 0:1 4:-2.5\n|y 3:1e-3 |x -0.5 +7 .25E2 |# a comment\n",
    b"7 |x 1 2 3 |y 1:1\n7 |x 4 5 6\n|x 7 8 9\n08\t|y 2:1 0:3\t|x 1 2 |other 5\r\n\r\n",
    b"\xef\xbb\xbfone |x 1e38 1e-45 123456789012345678901234567890 |y 4:1\rtwo |y 0:inf |x nan 0 -0",
]


def _sweep(deserializers, **options):
    source = io.MinibatchSource(deserializers, max_sweeps=1, trace_level=0, multithreaded_deserializer=False, **options)
    for _ in range(5):
        source.next_minibatch(64)


def _numbers_in(line):
    """What the native scanner should make of a line: the values of each field, or None if the line is bad."""
    head, *fields = line.split(b"|")
    if not re.fullmatch(rb"[ \t]*+[^ \t]*+[ \t]*+" if fields else rb"[ \t]*+", head):
        return None
    found = {}
    for name, *words in (re.split(rb"[ \t]+", field.rstrip(b" \t")) for field in fields):
        if not name or name in found:
            return None
        if name in _ENTRIES:
            entries = [_ENTRIES[name].fullmatch(word) for word in words]
            if not all(entries) or (name == b"x" and len(words) != 3):
                return None
            with np.errstate(over="ignore"):
                found[name] = np.array([float(entry[1]) for entry in entries], np.float32)
    return found if all(np.isfinite(values).all() for values in found.values()) else None


def _compare_scanner(text):
    """Coverage cannot see into native code, but it can see into this second reading of the format."""
    found = scan(text, [Field(b"x", 3, False), Field(b"y", 5, True)], np.dtype(np.float32))
    lines = [_numbers_in(re.compile(rb"[^\r\n]*").match(text, start)[0]) for start in found.starts]
    assert found.is_bad.tolist() == [line is None for line in lines]
    for name, field in zip(_ENTRIES, found.fields, strict=True):
        for line, start, end in zip(field.lines, field.starts, field.starts[1:], strict=False):
            if lines[line] is not None:
                values, expected = field.values[start:end], lines[line].pop(name)
                assert len(values) == len(expected) and (abs(values - expected) <= np.spacing(abs(values))).all()
    assert not any(lines)


def _ctf(data):
    _compare_scanner(data + b"\n")
    streams = {"x": io.StreamDef("x", 3), "y": io.StreamDef("y", 5, is_sparse=True)}
    name, way = saved("data.ctf", data), len(data) % 4
    parts = [{key: stream} for key, stream in streams.items()] if way == 3 else [streams]
    _sweep([io.CTFDeserializer(name, part) for part in parts], randomize=way == 1, max_errors=100 * (way > 0))


def _cbf_seeds():
    doubles = [("x", 2, False, "d"), ("y", 4, True, "d")]
    return [writers.cbf(fields, samples.CBF_CHUNKS[:n]) for fields in (samples.CBF_FIELDS, doubles) for n in (1, 2)]


def _cbf(data):
    name = saved("data.cbf", data)
    _sweep(io.CBFDeserializer(name), randomize=False)
    _sweep(io.CBFDeserializer(name, {"features": io.StreamDef("x", 2)}))


class Reading(NamedTuple):
    settings: str
    sizes: dict[str, int]
    files: str


_SPEECH = "{ type = HTKFeatureDeserializer ; input = { x = { dim = 6 ; scpFile = scp ; contextWindow = 3 } } }"
_LABELS = "{ type = %s ; input = { y = { dim = 3 ; mlfFile = %s ; labelMappingFile = states } } }"
_WORDS = "readerType = LMSequenceReader ; file = words ; x = [ dim = 0 ] ; y = [ labelType = nextWord ]"
_WORDS += " ; a = [ labelType = category ; labelMappingFile = states ]"
_IMAGES = """deserializers = ({ type = %s ; file = %s ; input = { y = { labelDim = 3 } ; x = { transforms = (
    { type = Crop ; sideRatio = 0.5 } : { type = Scale ; width = 2 ; height = 2 ; channels = 3 } :
    { type = Mean ; meanFile = mean } : { type = Intensity ; intensityFile = pca ; intensityStdDev = 1 }) } } })"""
READERS = {
    "speech": Reading(
        f"deserializers = ({_SPEECH} : {_LABELS % ('HTKMLFDeserializer', 'mlf')})",
        {"x": 6, "y": 3},
        "scp mlf states plain.htk small.htk",
    ),
    "frames": Reading(
        f"frameMode = true ; deserializers = ({_SPEECH} : {_LABELS % ('HTKMLFBinaryDeserializer', 'mlf.bin')})",
        {"x": 6, "y": 3},
        "scp mlf.bin",
    ),
    "columns": Reading(
        "readerType = UCIFastReader ; file = columns ; x = [ start = 1 ; dim = 2 ] ; maxErrors = 1"
        " ; y = [ start = 0 ; dim = 1 ; labelDim = 3 ; labelMappingFile = states ]",
        {"x": 2, "y": 3},
        "columns states",
    ),
    "words": Reading(_WORDS, {"x": 3, "y": 3}, "words states"),
    "classes": Reading(f"{_WORDS} ; wordclass = classes ; mode = class", {"x": 3, "y": 4}, "classes"),
    "noise": Reading(f"{_WORDS} ; wordclass = classes ; mode = nce ; noise_number = 2", {"x": 3, "y": 6}, "classes"),
    "images": Reading(_IMAGES % ("ImageDeserializer", "map"), {"x": 12, "y": 3}, "map mean pca image.png images.zip"),
    "base64": Reading(_IMAGES % ("Base64ImageDeserializer", "base64"), {"x": 12, "y": 3}, "base64"),
}


@functools.cache
def data_files():
    from PIL import Image

    def opencv(**parts):
        return f"<opencv_storage>{''.join(f'<{key}>{text}</{key}>' for key, text in parts.items())}</opencv_storage>"

    image, archive = BytesIO(), BytesIO()
    Image.frombytes("RGB", (4, 4), bytes(range(48))).save(image, "PNG")
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr(zipfile.ZipInfo("inner.png"), image.getvalue(), zipfile.ZIP_DEFLATED)
    encoded = base64.b64encode(image.getvalue()).decode()
    files = {
        "plain.htk": writers.htk([[n, -n / 2] for n in range(5)]),
        "small.htk": writers.compressed_htk([[2, 4], [6, -8], [10, 12]], [2, 4], [0, 2]),
        "scp": "a.mfc=plain.htk[0,2]\nb.mfc=.../small.htk[1,2]\n",
        "states": "sil\nah\noh\n",
        "mlf": samples.MLF,
        "mlf.bin": writers.binary_mlf({"b": [(0, 2)], "a": [(1, 1), (2, 2)]}, 2),
        "columns": "sil 1 2\nah -0.5 3e2\noh 7 8\n",
        "words": "sil ah oh sil\nsil oh sil\n",
        "classes": "0 6 sil 0\n1 1 ah 1\n2 1 oh 1\n",
        "image.png": image.getvalue(),
        "images.zip": archive.getvalue(),
        "map": ".../image.png\t1\nimages.zip@/inner.png\t2\n",
        "base64": f"7\t1\t{encoded}\n8\t2\t{encoded}\n",
        "mean": opencv(Channel=3, Row=2, Col=2, MeanImg=f"<data>{'1 2 3 ' * 4}</data>"),
        "pca": opencv(EigVal="<data>9 0 0</data>", EigVec="<data>1 0 0 0 1 0 0 0 1</data>"),
    }
    return {name: data if isinstance(data, bytes) else data.encode() for name, data in files.items()}


def write_data_files():
    for name, data in data_files().items():
        saved(name, data)


def minibatches(reading, training=True):
    inputs = {name: sequence.input_variable(size, name=name) for name, size in reading.sizes.items()}
    block = config.parse(f"reader = [ {reading.settings} ]").block("reader")
    return list(islice(open_reader(block, inputs, training=training).epoch(16), 5))


_CASES = [(reading, name) for reading in READERS.values() for name in reading.files.split()]


def _other_seeds():
    write_data_files()
    return [bytes([number]) + data_files()[name] for number, (_, name) in enumerate(_CASES)]


def _other(data):
    """The first byte chooses a reader and one of its files, and the rest takes that file's place."""
    reading, name = _CASES[sum(data[:1]) % len(_CASES)]
    saved(name, data[1:])
    try:
        minibatches(reading)
    finally:
        saved(name, data_files()[name])


def _mutate_other(data, rng, seeds, havoc):
    alike = [seed[1:] for seed in seeds if seed[:1] == data[:1]]
    return data[:1] + mutations.text_or_binary(data[1:], rng, alike, havoc) if alike else rng.choice(seeds)


OTHERS = Target(_other_seeds, _other, _mutate_other, ("plait._src.data", "plait._src.cntk.brainscript.readers"))
CTF = Target(lambda: _TEXTS, _ctf, mutations.text, ("plait._src.data.ctf", __name__), backend="cpu")
CBF = Target(_cbf_seeds, _cbf, mutations.binary, ("plait._src.data",))
