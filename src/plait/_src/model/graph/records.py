"""`Record`, and the record that describes a variable's type."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from plait._src.base.errors import ArgumentError
from plait._src.model.graph.axis import Axis
from plait._src.model.graph.dialects import Dialect
from plait._src.model.graph.dimensions import UNKNOWN_SHAPE


class Record(dict[str, Any]):
    """A dict whose entries also read as attributes, which cannot be assigned.

    Args:
        **args_dict: The entries. `plait.io.StreamDefs` is this class, with a `StreamDef` for each stream's name.

    Example:
        >>> sizes = P.variables.Record(hidden=128, layers=2)
        >>> sizes.hidden, sizes["layers"]
        (128, 2)
    """

    def __init__(self, **args_dict: Any) -> None:
        super().__init__(args_dict)
        vars(self).update(args_dict)  # So that an entry named like a method of dict, such as `values`, wins.

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(f"the record has no entry {key!r}") from None

    def __setattr__(self, key: str, value: Any) -> NoReturn:
        raise AttributeError("a record cannot be changed; updated_with makes a changed copy")

    def updated_with(self, **kwargs: Any) -> Record:
        """A copy in which the entries `kwargs` are added or replaced.

        Example:
            >>> P.variables.Record(hidden=128, layers=2).updated_with(layers=3)
            {'hidden': 128, 'layers': 3}
        """
        return Record(**(dict(dict.items(self)) | kwargs))


class VariableType(Record):
    """The arguments of `input_variable` that an annotation such as `Sequence[Tensor[3]]` stands for."""

    dialect = Dialect.UNSTATED

    def __init__(
        self,
        shape: Any = None,
        dtype: Any = None,
        needs_gradient: bool | None = None,
        is_sparse: bool | None = None,
        dynamic_axes: Sequence[Axis] | None = None,
    ) -> None:
        given = {"shape": shape, "dtype": dtype, "needs_gradient": needs_gradient, "is_sparse": is_sparse}
        super().__init__(**{k: v for k, v in (given | {"dynamic_axes": dynamic_axes}).items() if v is not None})

    def in_dialect(self, dialect: Dialect) -> VariableType:
        """It is no entry, since `input_variable` has no such argument."""
        type = VariableType(**self)
        vars(type)["dialect"] = dialect
        return type

    @staticmethod
    def of(annotation: Any) -> VariableType | None:
        """The type that an annotation declares, if it declares one. `float` is a scalar for each sample."""
        if isinstance(annotation, VariableType):
            return annotation
        if typing.get_origin(annotation) is Sequence:
            raise ArgumentError(
                "Python's typing.Sequence is not the type of a variable", hint="Import Sequence from plait.layers."
            )
        if any(annotation is scalar for scalar in (float, np.float16, np.float32, np.float64)):
            return VariableType(
                (), None if annotation is float else annotation, None, False, [Axis.default_batch_axis()]
            )
        return None

    @property
    def shape_is_known(self) -> bool:
        """Whether the type gives a shape."""
        return bool(self.get("shape", UNKNOWN_SHAPE) != UNKNOWN_SHAPE)

    def __call__(self) -> NoReturn:
        raise ArgumentError(f"{self} is a type, and cannot be called", hint=f"Write input_variable(**{self}).")

    def __str__(self) -> str:
        axes, dtype = self.get("dynamic_axes", ()), np.dtype(self["dtype"]) if self.get("dtype") else None
        if not self.shape_is_known:
            text = "tensor"
        elif self.shape == ():
            text = "float" if dtype is None else f"np.{dtype}"
        else:
            kind = "Sparse" if self.get("is_sparse") else "" if axes else "Parameter"
            precision = [] if dtype is None or dtype == np.float32 else [f"np.{dtype}"]
            text = f"{kind}Tensor[{','.join([*precision, *map(str, self.shape)])}]"
        for axis in axes:
            if axis in (Axis.default_dynamic_axis(), *Axis.unknown_dynamic_axes()):
                text = f"Sequence[{text}]"
            elif not axis.is_batch_axis:
                text = f"SequenceOver[{axis.name}][{text}]"
        return text
