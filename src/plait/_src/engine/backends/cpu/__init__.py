"""The LLVM back end. A whole program, loops included, is one native call. Private.

| Module                                | Job                                                          |
|---------------------------------------|--------------------------------------------------------------|
| `choosing`, `runner`, `replays`       | compiles a program, and binds each call's sizes and memory   |
| `commands`, `manifests`               | the table of native calls, and the table of their arguments  |
| `driver`, `threads`                   | the native loop over that table, and the threads that run it |
| `kernels`, `nests`, `vector_math`     | code for fused statements                                    |
| `sweeps`                              | code for loops that are one kernel                           |
| `tiles`, `dense`, `sparse`, `windows` | the library of products and convolutions                     |
| `assembly`, `jit`, `target`           | writing LLVM IR, compiling it, and freeing the code          |
"""
