"""Operations on images: convolution, pooling and normalisation."""

from plait._src.model.ops.spatial.batch_norm import batch_normalization
from plait._src.model.ops.spatial.convolutions import convolution, convolution_transpose
from plait._src.model.ops.spatial.cropping import crop_automatic, crop_automatic_with_ancestors, crop_manual
from plait._src.model.ops.spatial.normalizers import (
    image_scaler,
    local_response_normalization,
    mean_variance_normalization,
    per_dim_mean_variance_normalize,
)
from plait._src.model.ops.spatial.pools import AVG_POOLING, MAX_POOLING, MAX_UNPOOLING, pooling, unpooling
from plait._src.model.ops.spatial.regions import roipooling
from plait._src.model.ops.spatial.subpixel import depth_to_space, space_to_depth

__all__ = [
    "AVG_POOLING",
    "MAX_POOLING",
    "MAX_UNPOOLING",
    "batch_normalization",
    "convolution",
    "convolution_transpose",
    "crop_automatic",
    "crop_automatic_with_ancestors",
    "crop_manual",
    "depth_to_space",
    "image_scaler",
    "local_response_normalization",
    "mean_variance_normalization",
    "per_dim_mean_variance_normalize",
    "pooling",
    "roipooling",
    "space_to_depth",
    "unpooling",
]
