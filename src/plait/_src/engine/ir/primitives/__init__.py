"""The primitives. Each has its type rule, NumPy meaning, derivative and traits in one class.

These fuse into kernels:

| Module           | Primitives                                                   |
|------------------|--------------------------------------------------------------|
| `sources`        | Fill, Iota, RowIndex, SizeOf                                 |
| `maps`           | Map (the functions of `functions`), Cast, StopGradient, Mark |
| `shapes`         | Reshape, Transpose, Broadcast, Slice, Concat, Strided, Place |
| `reductions`     | Reduce, ReduceRows                                           |
| `rows`           | BroadcastRows, GatherRows (which includes shifts), Regroup   |
| `indexing`       | Gather, Scatter, ScatterShared, AddToEntries (as an update)  |
| `indices`        | CheckedIndices                                               |
| `ir.stopping`    | Going                                                        |

These have routines:

| Module           | Primitives                               |
|------------------|------------------------------------------|
| `products`       | Product, Outer, Densify                  |
| `matrices`       | RowProduct, Solve, Determinant, Cholesky |
| `ordering`       | Leaders, RunningSum                      |
| `convolution`    | Correlate, CorrelateWeights              |
| `sparse_filters` | Filter, FilterWeights                    |
| `arcs`           | LogSumOverArcs, SumOfShares              |

These run on the host. Only those of `calls` and `scientific` can make Python step a loop:

| Module           | Primitives                                                  |
|------------------|-------------------------------------------------------------|
| `calls`          | HostCall and its companions, for functions written by users |
| `indices`        | Indicator                                                   |
| `sparse_bags`    | ReshapeSparse, WeightedBags, BagScores                      |
| `sparse_windows` | SparsePatches                                               |
| `sampling`       | DrawClasses, ExpectedCounts                                 |
| `regions`        | LargestInBoxes                                              |
| `edits`          | EditRate                                                    |
| `ranking`        | TopGain, RankingLoss, Lambdas                               |
| `scientific`     | Factors                                                     |

Input, DefineAxis and the custom derivatives of `custom` compute nothing.
"""
