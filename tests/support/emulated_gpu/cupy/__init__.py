"""An emulated GPU behind the part of CuPy that Plait uses. With this folder's parent on the path, Plait finds a card.

Kernels are compiled for the host, with a C++ compiler, and run by `threads.cpp`. Streams do their work as late as they
may, so a missing wait shows. New memory is full of NaNs, and ends at a page that cannot be touched.
It shows that the kernels and the host code are consistent with CUDA's rules as they are written here, and says nothing
of speed or of a card's caches.
"""

from . import cuda
from .cuda import get_default_memory_pool, get_default_pinned_memory_pool

__all__ = ["cuda", "get_default_memory_pool", "get_default_pinned_memory_pool"]
