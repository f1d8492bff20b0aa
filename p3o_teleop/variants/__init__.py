"""A variant says how CarRacing is drawn: a palette, a camera, and effects added to the frame."""

from p3o_teleop.variants.builtin import BUILT_IN, mixed_variant, random_variant
from p3o_teleop.variants.definition import Colour, Overlay, Picture, Season, Stripes, Variant
from p3o_teleop.variants.loading import VariantLike, load_variant

__all__ = [
    "BUILT_IN",
    "Colour",
    "Overlay",
    "Picture",
    "Season",
    "Stripes",
    "Variant",
    "VariantLike",
    "load_variant",
    "mixed_variant",
    "random_variant",
]
