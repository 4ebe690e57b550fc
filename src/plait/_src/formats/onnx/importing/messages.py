"""Reading a file's messages, and the arrays that they hold or point to."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from plait._src.base.errors import DataError, UnsupportedError
from plait._src.base.files import Source, as_path, damaged
from plait._src.engine.ir.types import FLOAT32, Array, DType
from plait._src.formats.onnx.importing.tensors import Tensor, check_shape, constant

_MOST_REREADS = 4
_HALF_TYPES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
_NUMPY_TYPES = "FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"


def parse(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = None
    if model is None or not model.graph.output:
        raise DataError("it is not an ONNX model, or it is damaged or truncated", hint="Copy or save it again.")
    return model


def element_type(code: int) -> DType:
    """Half precision is computed in single precision."""
    if code in _HALF_TYPES:
        return FLOAT32
    if code not in TensorProto.DataType.values() or code == TensorProto.UNDEFINED:
        raise damaged(f"there is no element type {code}")
    if (name := TensorProto.DataType.Name(code)) not in _NUMPY_TYPES.split():
        raise UnsupportedError(f"it has tensors of type {name}, which Plait cannot compute with")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


class ArrayReader:
    """`source` is the model's file, or its bytes."""

    def __init__(self, source: Source) -> None:
        self._model_file = None if isinstance(source, bytes | bytearray | memoryview) else as_path(source)
        self._unread: dict[Path, int] = {}
        self._read: dict[int, tuple[TensorProto, Tensor]] = {}

    def read(self, tensor: TensorProto) -> Tensor:
        """A function's body may be read many times, so each of its arrays is kept."""
        if id(tensor) not in self._read:
            array = self._decode(tensor)
            self._read[id(tensor)] = tensor, constant(array, array.dtype)
        return self._read[id(tensor)][1]

    def _decode(self, tensor: TensorProto) -> Array:
        dtype = element_type(tensor.data_type)
        check_shape(tuple(tensor.dims))
        if tensor.data_location == TensorProto.EXTERNAL:
            width = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            data = self._external(tensor, math.prod(tensor.dims) * width)
            tensor = TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        try:
            array = onnx.numpy_helper.to_array(tensor).astype(dtype, copy=False)
        except (ValueError, TypeError):
            raise damaged(f"the data of {tensor.name!r} does not fill its shape {tuple(tensor.dims)}") from None
        if dtype == np.uint64 and array.max(initial=0) >= 2**63:
            raise UnsupportedError(f"{tensor.name!r} holds an integer of 2**63 or more, which Plait cannot")
        return array

    def _external(self, tensor: TensorProto, size: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name, offset = entries.get("location", ""), entries.get("offset", "0")
        if self._model_file is None:
            raise DataError(f"the data of {tensor.name!r} is in the file {name!r}", hint="Load the model by its path.")
        if not isinstance(name, str) or not name.isprintable() or len(name) > 255:
            raise damaged(f"{tensor.name!r} names no file for its data")
        if (path := _data_file(self._model_file, name)) is None:
            raise DataError(
                f"the data of {tensor.name!r} is in {name!r}, which leads outside the model's folder",
                hint="Put the file itself beside the model, and name it by a relative path.",
            )
        if not os.path.isfile(path):
            raise DataError(f"the data of {tensor.name!r} is in {name!r}, but there is no such file beside the model")
        length = path.stat().st_size
        if not (offset.isascii() and offset.isdigit() and len(offset) < 20) or int(offset) + size > length:
            raise damaged(f"{name!r} ends before the data of {tensor.name!r} does")
        # Tied weights may share their bytes, but a small file must not stand for any amount of memory.
        self._unread[path] = self._unread.get(path, _MOST_REREADS * length) - size
        if self._unread[path] < 0:
            raise DataError(f"its tensors read the file {name!r} more than {_MOST_REREADS} times over")
        with path.open("rb") as file:
            file.seek(int(offset))
            return file.read(size)


def _data_file(model_file: Path, name: str) -> Path | None:
    """Where a name leads, if that is within the model's folder or, as in a store of links, that of its real file.

    That is ONNX Runtime's rule, but that only a link, and no "..", may lead from the one folder to the other.
    """
    if Path(name).anchor:
        return None
    folders = [os.path.realpath(model_file.parent)]
    if os.pardir not in Path(name).parts:
        folders.append(os.path.dirname(os.path.realpath(model_file)))
    path = Path(os.path.realpath(model_file.parent / name))
    return path if any(map(path.is_relative_to, folders)) else None
