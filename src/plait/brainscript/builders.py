"""The network of a configuration's block."""

from __future__ import annotations

from plait.brainscript.config import Block
from plait.brainscript.library import evaluate_network
from plait.brainscript.network import Network
from plait.brainscript.simple_builder import simple_network
from plait.ir.types import FLOAT32, FLOAT64

_SCRIPTS = ("BrainScriptNetworkBuilder", "ExperimentalNetworkBuilder")
_SIMPLE = "SimpleNetworkBuilder"


def has_builder(block: Block) -> bool:
    return block.find(*_SCRIPTS, _SIMPLE) is not None


def build_network(block: Block) -> Network:
    """The network of the nearest builder."""
    builder = block.value(*_SCRIPTS, _SIMPLE)
    precision = block.choice("precision", ("float", "double"), "float")
    dtype = FLOAT32 if precision == "float" else FLOAT64
    if builder.key.lower() == _SIMPLE.lower():
        return simple_network(builder.block(), dtype)
    settings: dict[str, float | str | bool] = {
        "precision": precision,
        "deviceId": -1.0,
        "traceLevel": block.real("traceLevel", 0.0),
    }
    return evaluate_network(builder.source(), dtype=dtype, folders=block.folders, settings=settings)
