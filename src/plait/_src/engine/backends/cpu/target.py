"""The processor to generate code for, and the tile sizes that suit it."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm

from plait._src.base.errors import ArgumentError
from plait._src.engine.ir.types import DType

_X86_LEVELS = {"avx2": "x86-64-v3", "sse2": "x86-64"}


@dataclass(frozen=True)
class Target:
    """A processor: LLVM's three names for it, and the size and number of its vector registers."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fast_masks(self) -> bool:
        """Whether a store of some lanes costs no more than one of all."""
        return self.vector_bytes >= 64

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def tile_rows(self) -> int:
        return 6

    @property
    def tile_vectors(self) -> int:
        """With `tile_rows`, as many sums as leave registers for one row of weights and a broadcast."""
        return 4 if self.registers >= 32 else 2

    def panel(self, dtype: DType) -> int:
        """The columns of one tile."""
        return self.tile_vectors * self.lanes(dtype)


@functools.cache
def host_target() -> Target:
    """This processor, or with PLAIT_CPU=avx2 or sse2 an older one that it can stand in for."""
    triple = llvm.get_process_triple()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system. The processor's name then implies them.
        features = llvm.FeatureMap()
    if level := os.environ.get("PLAIT_CPU"):
        if level not in _X86_LEVELS or not features.get(level):
            usable = [name for name in _X86_LEVELS if features.get(name)]
            choices = " or ".join(usable) if usable else "empty"
            raise ArgumentError(f"PLAIT_CPU is {level!r}; on this processor it may be {choices}")
        return Target(triple, _X86_LEVELS[level], features="", vector_bytes=32 if level == "avx2" else 16, registers=16)
    if features.get("avx512f"):
        vector_bytes = 64
    elif features.get("avx"):
        vector_bytes = 32
    else:
        vector_bytes = 16
    registers = 16 if triple.startswith("x86_64") and vector_bytes < 64 else 32
    return Target(triple, llvm.get_host_cpu_name(), features.flatten(), vector_bytes, registers)
