"""Steps that prepare an image, for the `transforms` of a `StreamDef`.

They apply in the order given, usually `crop`, `scale`, `color` and `mean`, to images of shape (channels, height, width)
in blue, green and red from 0 to 255. Their random draws follow the source's `randomization_seed`, and resume with it.
"""

from plait._src.data.image_transforms import color, crop, mean, scale

__all__: list[str] = ["color", "crop", "mean", "scale"]
