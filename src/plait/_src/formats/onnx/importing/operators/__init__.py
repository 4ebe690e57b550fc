"""A converter for each operator, by family. An operator without one may still have a definition in ONNX's terms."""

from plait._src.formats.onnx.importing.operators import (
    control,
    elementwise,
    indexing,
    lists,
    normalizations,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
    transformers,
    windows,
)

_FAMILIES = (
    control,
    elementwise,
    indexing,
    lists,
    normalizations,
    products,
    quantization,
    recurrent,
    reductions,
    resizing,
    shapes,
    signals,
    windows,
)
CONVERTERS = {name: converter for family in _FAMILIES for name, converter in family.CONVERTERS.items()}
RUNTIME_CONVERTERS = quantization.RUNTIME_CONVERTERS | transformers.RUNTIME_CONVERTERS
"""For ONNX Runtime's own domain."""
