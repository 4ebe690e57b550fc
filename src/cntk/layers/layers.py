"""Layers that treat each sample or frame alone."""

from plait._src.model.layers.convolution import (
    Convolution,
    Convolution1D,
    Convolution2D,
    Convolution3D,
    SequentialConvolution,
)
from plait._src.model.layers.dense import Activation, Dense, Dropout, Embedding, Label
from plait._src.model.layers.normalization import BatchNormalization, LayerNormalization
from plait._src.model.layers.pooling import (
    AveragePooling,
    GlobalAveragePooling,
    GlobalMaxPooling,
    MaxPooling,
    MaxUnpooling,
)
from plait._src.model.layers.transposed_convolution import (
    ConvolutionTranspose,
    ConvolutionTranspose1D,
    ConvolutionTranspose2D,
    ConvolutionTranspose3D,
)

__all__ = [
    "Activation",
    "AveragePooling",
    "BatchNormalization",
    "Convolution",
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionTranspose",
    "ConvolutionTranspose1D",
    "ConvolutionTranspose2D",
    "ConvolutionTranspose3D",
    "Dense",
    "Dropout",
    "Embedding",
    "GlobalAveragePooling",
    "GlobalMaxPooling",
    "Label",
    "LayerNormalization",
    "MaxPooling",
    "MaxUnpooling",
    "SequentialConvolution",
]
