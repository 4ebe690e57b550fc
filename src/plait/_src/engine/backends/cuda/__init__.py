"""The CUDA back end. A recurrence is one launch, and a call waits for the card only if the host needs a value. Private.

| Module                  | Job                                                                     |
|-------------------------|-------------------------------------------------------------------------|
| `runner`, `calls`       | compiles a program; binds one call's sizes and memory                   |
| `linking`               | gathers kernels into a module, and launches that recur into graphs      |
| `launches`, `hosted`    | starts each task outside loops; runs those that only Python can         |
| `loops/`, `sweeps/`     | the kernels that run a whole loop, with weights and without             |
| `checks`                | moves each check of indices to where the host must know its result      |
| `fused`, `routine`      | divides a fused kernel among threads; a kernel with its grid            |
| `kernels`, `phases`     | CUDA C++ for fused statements                                           |
| `places`, `formulas`    | CUDA C++ for elements and expressions; for types, numbers and functions |
| `library`, `headers/`   | products, convolutions and routines that follow indices                 |
| `stacks`, `structs`     | the routines for stacks of matrices; the header of routines' arguments  |
| `target`, `preparation` | the card and precision to compile for; the steps that routines need     |
| `memory`                | arrays on the card, and the way there                                   |
| `locks`                 | reserving a card                                                        |
| `cards`, `nvrtc`        | the only modules that use CuPy                                          |
"""
