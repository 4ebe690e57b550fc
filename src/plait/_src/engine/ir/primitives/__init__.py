"""The primitives. Each has its type rule, NumPy meaning and derivative in one class.

These have native code:

| Module           | Primitives                                                             |
|------------------|------------------------------------------------------------------------|
| `sources`        | Input, Fill, Iota, RowIndex, SizeOf                                    |
| `maps`           | Map (the functions of `functions`), Cast, StopGradient, Mark           |
| `shapes`         | Reshape, Transpose, Broadcast, Slice, Concat, Strided, Place           |
| `reductions`     | Reduce, ReduceRows                                                     |
| `rows`           | BroadcastRows, GatherRows (which includes shifts), Regroup, DefineAxis |
| `products`       | Product, Outer, Densify                                                |
| `convolution`    | Correlate, CorrelateWeights                                            |
| `sparse_filters` | Filter, FilterWeights                                                  |

These run on the host:

| Module           | Primitives                                              |
|------------------|---------------------------------------------------------|
| `calls`          | Call and its companions, for functions written by users |
| `indices`        | Indicator, CheckedIndices, Leaders                      |
| `lookups`        | LookUp, Tally                                           |
| `sparse_bags`    | ReshapeSparse, WeightedBags, BagScores                  |
| `sparse_windows` | SparsePatches                                           |
| `sampling`       | DrawClasses, ExpectedCounts                             |
| `regions`        | LargestInBoxes                                          |
| `edits`          | EditRate                                                |
| `ranking`        | TopGain, RankingLoss, Lambdas                           |
"""
