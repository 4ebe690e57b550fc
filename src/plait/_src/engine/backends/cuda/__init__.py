"""The CUDA back end. A recurrence is one launch, and a call waits for the card only if the host needs a value. Private.

| Module                 | Job                                                                      |
|------------------------|--------------------------------------------------------------------------|
| `runner`, `calls`      | compiles a program; binds one call's sizes and memory                    |
| `launches`, `hosted`   | starts each step of the schedule; runs the tasks that only Python can    |
| `loops`                | chooses how a loop runs, and writes the kernel of a resident one         |
| `checks`               | moves each check of indices to where the host must know its result       |
| `fused`, `routine`     | divides a fused kernel among threads; a kernel with its grid             |
| `kernels`, `passes`    | CUDA C++ for fused statements                                            |
| `formulas`             | CUDA C++ for element types, numbers and functions                        |
| `library`, `headers/`  | products, convolutions and routines that follow indices                  |
| `target`, `preparation`| the card and precision to compile for; the steps that routines need      |
| `memory`               | arrays on the card, and the way there                                    |
| `locks`                | reserving a card                                                         |
| `cards`, `nvrtc`       | the only modules that use CuPy                                           |
"""
