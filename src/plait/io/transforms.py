"""Steps that prepare an image, for the `transforms` of a `StreamDef`. They apply in the order given."""

from plait._src.data.image_transforms import color, crop, mean, scale

__all__: list[str] = ["color", "crop", "mean", "scale"]
