"""The operations that slide a kernel over an image: convolution and its transpose."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from plait._src.base.errors import ArgumentError, ShapeError, UnsupportedError
from plait._src.engine.autodiff.reverse import transpose
from plait._src.engine.ir.sizes import Shape, round_up
from plait._src.engine.ir.types import Type
from plait._src.engine.ir.value import Value, common_space
from plait._src.engine.runtime.batches import Dims
from plait._src.model.graph.dimensions import INFERRED
from plait._src.model.graph.lowering import Lowering
from plait._src.model.graph.operation import Operand, Operation
from plait._src.model.ops.spatial.windows import Sliding, declared, expect_fit, require_fit, symbolic
from plait._src.tensor.convolution import convolve
from plait._src.tensor.patches import Window

UNSPECIFIED: Dims = (0,)


@dataclass(frozen=True)
class Convolution(Operation):
    """Operands: a kernel (outputs, channels / groups, *window), and an image (channels, *lengths).

    Channels are an axis like the others. Where the kernel has several positions along it, each output has that many
    channels. A kernel without the first axis has one output. `kernel_shape` is only for show.
    """

    sliding: Sliding
    groups: int = 1
    kernel_shape: Dims = UNSPECIFIED
    pads_channels_unasked: bool = field(default=False, kw_only=True, compare=False)
    """By default CNTK gives a convolution the shape for padded channels, and then refuses to evaluate it."""

    def __post_init__(self) -> None:
        if self.groups < 1:
            raise ArgumentError(f"groups must be at least 1, not {self.groups}")

    def windows(self, kernel: Shape, image: Shape) -> list[Window]:
        channels, *sizes = kernel[-len(image) :]
        return self.sliding.windows((channels * self.groups, *sizes), image)

    def shape(self, *operands: Operand) -> Dims:
        kernel, image = operands
        return self.result_shape(kernel, image.shape)

    def result_shape(self, kernel: Operand, image: Dims) -> Dims:
        self._expect_ranks(kernel.shape, image)
        leading, (channels, *sizes) = kernel.shape[: -len(image)], kernel.shape[-len(image) :]
        if channels == INFERRED and image[0] >= 0:
            self._expect_groups("channels of the image", image[0])
            kernel.settle((*leading, channels := image[0] // self.groups, *sizes))
        if INFERRED in kernel.shape:
            return (INFERRED,) * len(image)
        self._expect_window(kernel.shape[-len(image) :])
        (outputs,) = symbolic(leading) or (1,)
        if isinstance(outputs, int):
            self._expect_groups("filters", outputs)
        windows = self.windows(kernel.shape, symbolic(image))
        too_few = isinstance(windows[0].count, int) and windows[0].count < 1
        if too_few or (self.groups > 1 and 0 <= image[0] != channels * self.groups):
            groups = f" in each of {self.groups} groups" if self.groups > 1 else ""
            raise ShapeError(
                f"{self.title} has a kernel for {channels} channels{groups}, but the image has {image[0]}",
                hint="A kernel's shape is (filters, channels, height, width), an image's (channels, height, width).",
            )
        expect_fit(self.title, windows, image)
        return declared([outputs * windows[0].count, *(w.count for w in windows[1:])])

    def _expect_ranks(self, kernel: Dims, image: Dims) -> None:
        if not image or len(kernel) - len(image) not in (0, 1) or INFERRED in kernel[len(kernel) - len(image) + 1 :]:
            raise ShapeError(
                f"{self.title} cannot slide a kernel of shape {kernel} over an image of shape {image}",
                hint="The image needs an axis of channels, then one for each axis of the window. "
                "For data without channels, pass reduction_rank=0.",
            )

    def _expect_window(self, sizes: Dims) -> None:
        if min(sizes) < 0:
            raise UnsupportedError(f"{self.title} does not support a window with free dimensions: {sizes}")
        if 0 in sizes:
            raise ShapeError(f"{self.title} cannot slide an empty window of shape {sizes}")

    def _expect_groups(self, what: str, count: int) -> None:
        if count % self.groups:
            raise ShapeError(f"{self.title} cannot divide the {count} {what} into {self.groups} groups")

    def refuse_unasked_padding(self) -> None:
        if self.pads_channels_unasked:
            raise ArgumentError(
                "this convolution would pad its channels and slide along them: auto_padding has no value for them",
                hint="Give it a value for each axis of the image, as in auto_padding=[False, True, True].",
            )

    def lower(self, context: Lowering, *operands: Value) -> Value:
        self.refuse_unasked_padding()
        kernel, image = operands
        kernel = kernel.reshape((1, *kernel.shape)[-len(image.shape) - 1 :])
        if self.groups > 1:
            channels = kernel.shape[1] * self.groups
            context.build.require(channels, image.shape[0], "the kernel is for {} channels, but the image has {}")
            context.build.require(kernel.shape[0], round_up(kernel.shape[0], self.groups), "cannot group {} filters")
            image = image.reshape((channels, *image.shape[1:]))
        windows = self.windows(kernel.shape, image.shape)
        require_fit(context.build, windows, image.shape)
        return convolve(image, kernel, windows, self.groups)

    def attributes(self) -> dict[str, Any]:
        return self.sliding.attributes() | {
            "dilation": self.sliding.dilation,
            "sharing": [True] * len(self.sliding.strides),
            "groups": self.groups,
            "kernelShape": self.kernel_shape,
            "outputShape": UNSPECIFIED,
            "transpose": False,
            "sequential": False,
            "maxTempMemSizeInSamples": 0,
        }


@dataclass(frozen=True)
class ConvolutionTranspose(Convolution):
    """The transpose of the convolution that maps the result to the image, with a kernel (channels, outputs, *window).

    A stride lets results of several sizes map to one image. The smallest is taken, unless `output_shape` is given.
    """

    output_shape: Dims = UNSPECIFIED

    def __post_init__(self) -> None:
        if self.groups != 1:
            raise UnsupportedError("convolution_transpose does not support groups")
        if self.output_shape != UNSPECIFIED and min(self.output_shape, default=0) < 1:
            raise ArgumentError(f"the sizes in output_shape must be at least 1, not {self.output_shape}")

    @property
    def op_name(self) -> str:
        return "Convolution"

    @property
    def title(self) -> str:
        return "convolution_transpose"

    def symbolic_shape(self, kernel: Shape, image: Shape) -> Shape:
        if self.output_shape != UNSPECIFIED:
            return self.output_shape
        settings, result = self.sliding.spread(len(image), len(image)), []
        counts = (image[0] // kernel[0] if len(kernel) > len(image) else image[0], *image[1:])
        for axis, (count, size) in enumerate(zip(counts, kernel[-len(image) :], strict=True)):
            rest = (size - 1) * settings.dilation[axis] - settings.lower_pad[axis] - settings.upper_pad[axis]
            result.append((count - 1) * settings.strides[axis] + 1 + (0 if settings.auto_padding[axis] else rest))
        return tuple(result)

    def result_shape(self, kernel: Operand, image: Dims) -> Dims:
        self._expect_ranks(kernel.shape, image)
        if len(kernel.shape) > len(image) and kernel.shape[0] == INFERRED and image[0] >= 0:
            kernel.settle((image[0], *kernel.shape[1:]))
        if INFERRED in kernel.shape:
            return (INFERRED,) * len(image)
        self._expect_window(kernel.shape)
        channels = kernel.shape[0] if len(kernel.shape) > len(image) else 1
        if image[0] >= 0 and (image[0] % channels or not image[0]):
            raise ShapeError(
                f"{self.title} has a kernel for {channels} channels, but the image has {image[0]}",
                hint="Its kernel's shape is (channels, filters, height, width).",
            )
        result = self.symbolic_shape(kernel.shape, symbolic(image))
        if len(result) != len(image) or any(isinstance(n, int) and n < 1 for n in result):
            raise ShapeError(f"{self.title} cannot turn an image of shape {image} into one of {declared(result)}")
        first, *others = (w.count for w in self.windows(kernel.shape, result))
        source = declared([channels * first, *others])
        if any(min(have, want) >= 0 and have != want for have, want in zip(image, source, strict=True)):
            raise ShapeError(
                f"{self.title} cannot turn an image of shape {image} into one of {declared(result)}, "
                f"which takes an image of {source}",
                hint="Change output_shape, or the strides and padding.",
            )
        return declared(result)

    def lower(self, context: Lowering, *operands: Value) -> Value:
        kernel, image = operands
        space = common_space(operands)
        result = context.build.declare(Type(image.dtype, space, self.symbolic_shape(kernel.shape, image.shape)))
        source = super().lower(context, kernel, result)
        for have, want in zip(image.shape, source.shape, strict=True):
            context.build.require(have, want, "the image has {} elements along an axis where the result takes {}")
        return transpose(context.build, [(source, image.broadcast_rows(space).reshape(source.shape))], [result])[0]

    def attributes(self) -> dict[str, Any]:
        return super().attributes() | {"transpose": True, "outputShape": self.output_shape}
