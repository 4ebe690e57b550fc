"""The table between Plait's operations and what files hold, by family.

An operation that CNTK lacks is written, wherever that is possible, as a block of its primitives, and a block is
read back as one operation only if it is exactly what that operation would write. Otherwise its parts are evaluated,
so a later change to how something is written can slow an older file, but never change its meaning.
"""

from plait._src.formats.operations import (
    arithmetic,
    criteria,
    derivatives,
    imported,
    randomness,
    retiming,
    sequences,
    shapes,
    spatial,
)

_TABLES = [
    family.TABLE
    for family in (arithmetic, criteria, derivatives, imported, randomness, retiming, sequences, shapes, spatial)
]
READERS = {op: reader for table in _TABLES for op, reader in table.readers.items()}
WRITERS = {kind: writer for table in _TABLES for kind, writer in table.writers.items()}
BLOCKS = {name: guess for table in _TABLES for name, guess in table.blocks.items()}
