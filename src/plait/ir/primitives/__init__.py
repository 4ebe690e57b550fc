"""The primitives. Each has its type rule, NumPy meaning and derivative in one class.

| Module        | Primitives                                                              |
|---------------|-------------------------------------------------------------------------|
| `sources`     | Input, Fill, Iota, RowIndex, SizeOf                                     |
| `maps`        | Map (the functions of `functions`), Cast, StopGradient, Mark            |
| `shapes`      | Reshape, Transpose, Broadcast, Slice, Concat, Strided, Place            |
| `reductions`  | Reduce, ReduceRows                                                      |
| `rows`        | BroadcastRows, GatherRows (which includes shifts), Regroup, DefineAxis  |
| `products`    | Product, Outer, Densify                                                 |
| `convolution` | Correlate, CorrelateWeights                                             |
"""
