"""Changes that leave most of a file's structure standing, so that an input gets past the outer checks.

Each takes the input, a `random.Random`, the seeds to borrow from, and `havoc`, which changes bytes blindly.
"""

import re
import struct

INTEGERS = [0, 1, 2, 3, 4, 5, 7, -1, -2, -3, 255, 1000, 65536, 10**6, 2**31 - 1, -(2**31), 2**32, 2**62, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1.0, 1e-30, 1e30, float("inf"), float("nan")]
SPELLINGS = [*map(str, INTEGERS + FLOATS), "9" * 30, "9" * 5000, "1e400", "1_0", "0x10", "+1", "²", "٣", "", "\0"]
_WORD = re.compile(rb"[A-Za-z_<][\w<>/-]*|-?\d[\d.]*|[^ ]", re.DOTALL)
_NUMBER = re.compile(rb"-?\d[\d.]*")


def _replaced(data, match, new):
    return data[: match.start()] + new + data[match.end() :]


def with_a_number_replaced(data, rng, spellings=SPELLINGS):
    numbers = list(_NUMBER.finditer(data))
    return _replaced(data, rng.choice(numbers), rng.choice(spellings).encode()) if numbers else data


def text(data, rng, seeds, havoc):
    """Change a number, a word, a run of words or a line."""
    choice, other = rng.random(), rng.choice(seeds)
    words, theirs = list(_WORD.finditer(data)), _WORD.findall(other)
    if choice < 0.15 or not words or not theirs:
        return havoc(data)
    if choice < 0.45 and _NUMBER.search(data):
        return with_a_number_replaced(data, rng)
    if choice < 0.7:
        word, pool = rng.choice(words), rng.choice([theirs, [x[0] for x in words]])
        alike = [x for x in pool if x[:1].isupper() == word[0][:1].isupper() and (len(x) > 1) == (len(word[0]) > 1)]
        return _replaced(data, word, rng.choice(alike or pool))
    if choice < 0.85:
        first = rng.randrange(len(words))
        start, end = words[first].start(), words[min(first + rng.randrange(5), len(words) - 1)].end()
        return data[:start] + data[start:end] * rng.choice([0, 0, 0, 2, 2, 300]) + data[end:]
    lines = data.splitlines(keepends=True)
    at = rng.randrange(len(lines))
    lines[at : at + rng.randrange(2)] = rng.sample(other.splitlines(keepends=True), rng.randrange(2))
    return b"".join(lines)


def binary(data, rng, seeds, havoc):
    """Overwrite a number in place, more often one that looks like a size."""
    if rng.random() < 0.4 or len(data) < 8:
        return havoc(data)
    sizes = [found.start() for found in re.finditer(rb"[^\0]\0\0\0", data)]
    at = rng.choice(sizes) if sizes and rng.random() < 0.8 else rng.randrange(len(data))
    width = rng.choice([1, 2, 4, 4, 4, 8])
    new = (rng.choice(INTEGERS) % 256**width).to_bytes(width, "little")
    new = struct.pack("<f", rng.choice(FLOATS)) if rng.random() < 0.1 else new
    return data[:at] + new + data[at + len(new) :]


def text_or_binary(data, *tools):
    return (binary if b"\0" in data[:200] else text)(data, *tools)


def _slots(message, found):
    """Each field that is set, at any depth, as its message and its descriptor."""
    for field, value in message.ListFields():
        if field.name != "version":
            found.append((message, field))
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                _slots(inner, found)
    return found


def _scalar(old, peers, rng, havoc):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return rng.choice([rng.choice(INTEGERS), old + rng.choice([-1, 1]), rng.randrange(8), rng.randrange(110)])
    if isinstance(old, float):
        return rng.choice(FLOATS)
    if isinstance(old, bytes):
        return binary(old, rng, (), havoc)[: len(old)].ljust(len(old), b"\0")
    if rng.random() < 0.7:
        return rng.choice(peers)
    return text(old.encode(), rng, [rng.choice(peers).encode()], havoc).decode(errors="ignore")


def value(old, rng, havoc):
    """A copy of nested dicts and lists, in which one item is changed, removed or repeated."""
    if isinstance(old, dict):
        key = rng.choice([*old])
        return old | {key: value(old[key], rng, havoc)}
    if isinstance(old, list | tuple):
        at = rng.randrange(len(old))
        return [*old[:at], *[value(old[at], rng, havoc)] * rng.choice([0, 1, 1, 1, 2]), *old[at + 1 :]]
    return _scalar(old, ["", old], rng, havoc)


def protobuf(kind, data, rng, seeds, havoc):
    """Change, remove or repeat one field of a message of this class, or put another like it in its place."""
    from google.protobuf.message import DecodeError

    try:
        root = kind.FromString(data)
    except DecodeError:
        return rng.choice(seeds)
    slots = _slots(root, [])
    if not slots or rng.random() < 0.03:
        return havoc(data)
    donors = slots if rng.random() < 0.7 else slots + _slots(kind.FromString(rng.choice(seeds)), [])
    # A kind of field is drawn first, or else the commonest ones would take all the turns.
    field = rng.choice(list(dict.fromkeys(field for _, field in slots)))
    message = rng.choice([message for message, other in slots if other is field])
    peers = [getattr(donor, field.name) for donor, other in donors if other is field]
    peers = [item for peer in peers for item in peer] if field.is_repeated else peers
    held, action = getattr(message, field.name), rng.random()
    at = rng.randrange(len(held)) if field.is_repeated else None
    try:
        if action < 0.15:
            held.pop(at) if field.is_repeated else message.ClearField(field.name)
        elif field.is_repeated and action < 0.4:
            held.append(rng.choice(peers))
        elif field.message_type:
            (held[at] if field.is_repeated else held).ParseFromString(rng.choice(peers).SerializeToString())
        elif field.is_repeated:
            held[at] = _scalar(held[at], peers, rng, havoc)
        else:
            setattr(message, field.name, _scalar(held, peers, rng, havoc))
    except (ValueError, TypeError):  # A number outside the field's range.
        return havoc(data)
    return root.SerializeToString()
