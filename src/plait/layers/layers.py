"""Layers that treat each sample or frame alone."""

from plait.layers._convolution import Convolution, Convolution1D, Convolution2D, Convolution3D, SequentialConvolution
from plait.layers._dense import Activation, Dense, Dropout, Embedding, Label
from plait.layers._normalization import BatchNormalization, LayerNormalization
from plait.layers._pooling import AveragePooling, GlobalAveragePooling, GlobalMaxPooling, MaxPooling, MaxUnpooling
from plait.layers._transposed_convolution import (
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
