"""A variant is a look of CarRacing: a palette, a camera, and effects composed onto the frame."""

from p3o_teleop.variants.builtin import BUILT_IN, random_variant
from p3o_teleop.variants.definition import Colour, Overlay, Picture, Variant
from p3o_teleop.variants.loading import VariantLike, load_variant

__all__ = [
    "BUILT_IN",
    "Colour",
    "Overlay",
    "Picture",
    "Variant",
    "VariantLike",
    "load_variant",
    "random_variant",
]
