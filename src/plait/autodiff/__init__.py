"""Derivatives of programs, cycles included. Their results are ordinary nodes, so they nest. Private."""

from plait.autodiff.forward import jvp
from plait.autodiff.reverse import vjp

__all__ = ["jvp", "vjp"]
