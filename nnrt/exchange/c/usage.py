"""The part of a C header that says how to prepare the inputs, and what the classes are called."""

from collections.abc import Iterator

from nnrt.base.errors import NnrtError
from nnrt.data.class_names import class_names_in
from nnrt.data.recipe import Recipe
from nnrt.exchange.c.program import Program
from nnrt.exchange.deployment import Deployment
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.recipes import input_recipes


def usage(model: ModelData, deployment: Deployment, program: Program) -> str:
    recipes, macro = input_recipes(model, deployment.executor), program.prefix.upper()
    lines: list[str] = []
    for x in program.arguments:
        if x.is_input and x.name in recipes:
            could_be_picture = len(x.view.shape) > 2 or recipes[x.name] != Recipe(pixels="unit")
            if could_be_picture:
                lines += _preparation(f"{macro}_{x.identifier.upper()}", recipes[x.name])
    if names := class_names_in(model.attachments):
        lines += [
            "",
            "/* The classes in the order of their scores, in UTF-8. */",
            f"#define {macro}_CLASS_COUNT {len(names)}",
            f"#define {macro}_CLASS_NAMES {{ \\",
            *(f"  {_string(name)}, \\" for name in names),
            "}",
        ]
    return "".join(f"{line}\n" for line in lines)


def _preparation(macro: str, recipe: Recipe) -> Iterator[str]:
    yield ""
    if recipe.sample_rate:
        yield "/* For a sound, pass samples of 16 bits at SAMPLE_RATE, times SOUND_SCALE. */"
        yield f"#define {macro}_SAMPLE_RATE {recipe.sample_rate}"
        yield f"#define {macro}_SOUND_SCALE {recipe.sound_scale or 1.0!r}f"
    try:
        scale = recipe.pixel_scale()
    except NnrtError:
        yield "/* The model does not say how the pixels of a picture are to be scaled. */"
        return
    yield "/* For a picture, pass (pixel * SCALE - MEAN) / STD, with pixels from 0 to 255."
    yield "   MEAN and STD have one number for all channels, or one for each as it is passed. */"
    yield f"#define {macro}_SCALE {scale!r}f"
    for name, numbers in zip(("MEAN", "STD"), recipe.statistics, strict=True):
        yield f"#define {macro}_{name} {{{', '.join(f'{float(x)!r}f' for x in numbers)}}}"
    yield f"#define {macro}_BLUE_FIRST {int(bool(recipe.bgr))}"
    yield f'#define {macro}_RESIZE "{recipe.resize or "crop"}"'
    yield f'#define {macro}_BACKGROUND "{recipe.background or "white"}"'


def _string(text: str) -> str:
    """Octal escapes, because a hexadecimal one would swallow the letters after it."""
    parts = (
        chr(byte) if chr(byte) in " _-.,()" or bytes([byte]).isalnum() else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(parts)}"'
