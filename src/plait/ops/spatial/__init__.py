"""Operations on images: convolution, pooling and normalisation."""

from plait.ops.spatial.convolutions import convolution

__all__ = ["convolution"]
