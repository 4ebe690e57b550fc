"""One step of a cell, as a graph of the operators that Plait has rules for.

TorchDynamo reads the cell's Python code, and decides on every call whether what it read still holds (`watching`). Its
graph is run on tensors without data to record operators and gradients (`recording`, `gradients`). Those that read only
weights are left to PyTorch (`prologue`), and the others are decomposed (`expanding`).

Only `adjustments`, `forgetting`, `idioms`, `side_effects` and `watching` depend on Dynamo's internals.
"""
