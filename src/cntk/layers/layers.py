"""All the layers, since a star import of `cntk.layers` puts this module in the place of that one."""

from cntk.default_options import is_default_override
from cntk.layers.blocks import *
from cntk.layers.blocks import _INFERRED, _as_tuple, _initializer_for
from cntk.layers.higher_order_layers import *
from cntk.layers.models import *
from cntk.layers.sequence import *
from cntk.layers.typing import *
from cntk.ops import (
    PoolingType_Average,
    PoolingType_Max,
    SentinelValueForAutoSelectRandomSeed,
    batch_normalization,
    convolution,
    convolution_transpose,
    dropout,
    pooling,
    reduce_mean,
    reshape,
    sqrt,
    unpooling,
)
from plait._src.cntk.internal.layers import pad_to_shape as _pad_to_shape
from plait._src.cntk.internal.layers import window as _window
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
