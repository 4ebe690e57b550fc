"""Layers: functions with parameters, whose input sizes are settled by their first use.

A call such as `Dense(10)` makes a layer, and a second call applies it to a variable. Every application of one layer
shares its parameters, which are its attributes, as in `layer.W`. `Sequential` or `>>` chains layers, `Recurrence` runs
a step such as `LSTM(n)` along a sequence, and `default_options` sets arguments for many layers at once. Types such as
`Sequence[Tensor[13]]` declare the arguments of a `Function`.
"""

from plait._src.model.graph.axis import Axis
from plait._src.model.graph.defaults import default_options
from plait._src.model.graph.function import Function
from plait._src.model.graph.initializers import glorot_uniform
from plait._src.model.graph.records import Record
from plait._src.model.graph.stored import Constant, Parameter
from plait._src.model.graph.variable import Variable
from plait._src.model.layers.attention import AttentionModel
from plait._src.model.layers.cells import GRU, LSTM, MinGRU, RNNStep, RNNUnit
from plait._src.model.layers.compositions import For, ResNetBlock, Sequential, SequentialClique
from plait._src.model.layers.convolution import (
    Convolution,
    Convolution1D,
    Convolution2D,
    Convolution3D,
    SequentialConvolution,
)
from plait._src.model.layers.crf import CRF
from plait._src.model.layers.delays import Delay, PastValueWindow
from plait._src.model.layers.dense import Activation, Dense, Dropout, Embedding, Label
from plait._src.model.layers.matrix_states import DeltaNet, SelectiveScan
from plait._src.model.layers.normalization import BatchNormalization, LayerNormalization, Stabilizer
from plait._src.model.layers.pooling import (
    AveragePooling,
    GlobalAveragePooling,
    GlobalMaxPooling,
    MaxPooling,
    MaxUnpooling,
)
from plait._src.model.layers.recurrence import Fold, ForwardDeclaration, Recurrence, RecurrenceFrom, UnfoldFrom
from plait._src.model.layers.transposed_convolution import (
    ConvolutionTranspose,
    ConvolutionTranspose1D,
    ConvolutionTranspose2D,
    ConvolutionTranspose3D,
)
from plait._src.model.layers.typing import (
    ParameterTensor,
    Sequence,
    SequenceOver,
    Signature,
    SparseTensor,
    Tensor,
    tensor,
)
from plait._src.model.layers.wiring import identity
from plait._src.model.ops import (
    alias,
    batch_normalization,
    combine,
    convolution,
    convolution_transpose,
    dropout,
    placeholder,
    pooling,
    reconcile_dynamic_axes,
    reduce_mean,
    reshape,
    sigmoid,
    softplus,
    splice,
    sqrt,
    tanh,
    times,
    unpooling,
)
from plait._src.model.ops.functions import BlockFunction
from plait.layers import sequence

# The operations, variables and initializer among these are here because CNTK's scripts take them from this module.
__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "Activation",
    "AttentionModel",
    "AveragePooling",
    "Axis",
    "BatchNormalization",
    "BlockFunction",
    "Constant",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "Delay",
    "DeltaNet",
    "Dense",
    "Dropout",
    "Embedding",
    "Fold",
    "For",
    "ForwardDeclaration",
    "Function",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "Label",
    "LayerNormalization",
    "MaxPooling",
    "MaxUnpooling",
    "MinGRU",
    "Parameter",
    "ParameterTensor",
    "PastValueWindow",
    "RNNStep",
    "RNNUnit",
    "Record",
    "Recurrence",
    "RecurrenceFrom",
    "ResNetBlock",
    "SelectiveScan",
    "Sequence",
    "SequenceOver",
    "Sequential",
    "SequentialClique",
    "SequentialConvolution",
    "Signature",
    "SparseTensor",
    "Stabilizer",
    "Tensor",
    "UnfoldFrom",
    "Variable",
    "alias",
    "batch_normalization",
    "combine",
    "convolution",
    "convolution_transpose",
    "default_options",
    "dropout",
    "glorot_uniform",
    "identity",
    "placeholder",
    "pooling",
    "reconcile_dynamic_axes",
    "reduce_mean",
    "reshape",
    "sequence",
    "sigmoid",
    "softplus",
    "splice",
    "sqrt",
    "tanh",
    "tensor",
    "times",
    "unpooling",
]
