"""The protobuf messages of a Dictionary file, described in code so that nothing is generated."""

from __future__ import annotations

import functools
from typing import Any

# A map is declared as its repeated entries, which keeps their order. Packed floats are declared as bytes, which is
# the same on the wire and lets NumPy view them at once.
_MESSAGES = {
    "Dictionary": ["uint64 version", "repeated Entry entries"],
    "Entry": ["string key", "Value value"],
    "Value": [
        "uint64 version",
        "int32 type",
        "bool boolean",
        "int32 int32",
        "uint64 uint64",
        "float float32",
        "double float64",
        "string text",
        "Shape shape",
        "Axis axis",
        "Vector vector",
        "Dictionary dictionary",
        "Array array",
    ],
    "Vector": ["repeated Value values"],
    "Shape": ["repeated int64 sizes"],
    "Axis": ["int32 index", "string name", "bool is_ordered"],
    "Array": [
        "int32 element_type",
        "int32 storage",
        "Shape shape",
        "Packed floats",
        "Packed doubles",
        "Packed int8s",
        "Integers int16s",
    ],
    "Packed": ["bytes data"],
    "Integers": ["repeated sint32 data"],
}
"""Each message's fields, numbered from 1."""


@functools.cache
def dictionary_message() -> Any:
    """The class of the top-level message."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="plait/dictionary.proto", package="plait", syntax="proto3")
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in enumerate(declarations, 1):
            *repeated, kind, field_name = declaration.split()
            field = message.field.add(name=field_name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".plait.{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name == "Value" and number > 2:
                field.oneof_index = 0
        if name == "Value":
            message.oneof_decl.add(name="payload")
    pool: Any = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("plait.Dictionary"))
