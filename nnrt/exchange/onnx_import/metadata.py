"""What an ONNX file's metadata say about its use."""

import onnx

from nnrt.base.entries import PORTABLE, RECIPE
from nnrt.data.recipe import Recipe

# By the standard's Image.NominalPixelRange.
_RANGES = {
    "nominalrange_0_255": Recipe(scale=1.0),
    "normalized_0_1": Recipe(scale=1 / 255),
    "normalized_1_1": Recipe(scale=2 / 255, mean=1.0),
    "nominalrange_16_235": Recipe(scale=219 / 255, mean=-16.0),
}


def entries_of(model: onnx.ModelProto) -> dict[str, bytes]:
    """nnrt's own entries or, in place of its recipe, the standard's facts about pictures."""
    stated = {x.key: x.value for x in model.metadata_props if isinstance(x.value, str)}
    entries = {name: stated[name].encode() for name in PORTABLE if name in stated}
    facts = {key.lower(): value.lower() for key, value in stated.items()}
    recipe = Recipe(pixels="unstated")
    if facts.get("image.colorspacegamma", "srgb") == "srgb":  # as picture files are
        recipe = _RANGES.get(facts.get("image.nominalpixelrange", ""), Recipe()).over(recipe)
    if facts.get("image.bitmappixelformat") in ("bgr8", "bgra8"):
        recipe = recipe._replace(bgr=True)
    return {RECIPE: recipe.serialized()} | entries
