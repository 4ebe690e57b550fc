"""Derivatives of programs, cycles included. Their results are ordinary nodes, so they nest. Private."""

from plait._src.engine.autodiff.forward import jvp
from plait._src.engine.autodiff.reverse import vjp

__all__ = ["jvp", "vjp"]
