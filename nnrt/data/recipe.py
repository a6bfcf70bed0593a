"""How a picture, a sound or a table becomes numbers, and the place of that in a saved model."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from nnrt.base.arrays import Array
from nnrt.base.entries import RECIPE
from nnrt.base.errors import NnrtError, listing, require
from nnrt.data.encoding import Encoding

Resize = Literal["crop", "pad", "stretch", "none"]
Background = Literal["white", "black"]
Preset = Literal["imagenet", "unit", "raw"]
# What the model shows of the range that it needs. The first two are nnabla's own. "confirmed" is
# "unit" for a model that was trained so in spite of its large mean or deviation.
Pixels = Literal["unit", "raw", "unstated", "disputed", "confirmed"]

FORMAT_VERSION = 3
_MOST_UNIT_STATISTIC = 10  # a larger mean or deviation belongs to pixels of 0 to 255
_HIGHEST_RATE = 10**7
_LONGEST_SOUND = 2**31
_OPEN_QUESTIONS = {
    "unstated": "the model's ONNX or NNB file does not say how to scale pictures; give "
    "`preset='imagenet'`, unit or raw, or `scale`, `mean` and `std`",
    "disputed": "the network takes pixels of 0 to 255, but its training data are set to be divided "
    "by 255; give `scale=1/255` if it was trained that way, and otherwise `scale=1`",
}


class Recipe(NamedTuple):
    """A pixel of 0 to 255 becomes `(pixel * scale - mean) / std`. None leaves a setting open."""

    scale: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool | None = None
    resize: Resize | None = None
    background: Background | None = None  # behind transparent pixels
    sound_scale: float | None = None  # multiplies samples of 16 bits
    sample_rate: int | None = None
    pixels: Pixels | None = None  # decides where there is no `scale`
    # These come from `nnrt.dataset`, and never from the user.
    sound_shape: Sequence[int] | None = None  # the samples and channels that a sound is fitted to
    sound_level: float | None = None  # what the network's first layer divides samples by
    table: Encoding | None = None

    @classmethod
    def of(cls, preset: Preset | None = None, **settings: Any) -> Self:
        """What a user gave. Single settings win over the preset."""
        require(
            preset is None or preset in PRESETS,
            f"preset must be one of {listing(PRESETS)}, found {preset!r}",
        )
        return cls(**settings).over(PRESETS[preset] if preset else cls())._checked()

    @classmethod
    def saved_in(cls, attachments: Mapping[str, bytes]) -> Self:
        return cls.parsed(attachments.get(RECIPE, b"{}"), f"the model's {RECIPE}")

    @classmethod
    def parsed(cls, content: bytes, label: object) -> Self:
        try:
            settings = {**json.loads(content)}
            is_known = (version := settings.pop("format_version", 1)) <= FORMAT_VERSION
            if is_known and "table" in settings:
                settings["table"] = Encoding.parsed({**settings["table"]})
            recipe = cls(**settings)._checked() if is_known else cls()
        except (NnrtError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise NnrtError(f"{label} is damaged ({error})") from error
        require(
            is_known,
            f"{label} has format version {version}, and this release of nnrt reads up to "
            f"{FORMAT_VERSION}; upgrade nnrt",
        )
        # Version 1 applied the usual scale whatever the mean and the deviation were.
        if version == 1 and recipe.scale is None and recipe._largest() > _MOST_UNIT_STATISTIC:
            return recipe._replace(pixels="confirmed")
        return recipe

    def serialized(self) -> bytes:
        table = {"table": self.table.as_record()} if self.table else {}
        return json.dumps({"format_version": FORMAT_VERSION, **self.given, **table}).encode()

    def added_to(self, attachments: Mapping[str, bytes]) -> dict[str, bytes]:
        """`attachments` with these settings saved, over any that were."""
        return self.over(self.saved_in(attachments)).replacing_that_of(attachments)

    def replacing_that_of(self, attachments: Mapping[str, bytes]) -> dict[str, bytes]:
        others = {name: content for name, content in attachments.items() if name != RECIPE}
        return others | ({RECIPE: self.serialized()} if self.given else {})

    def over(self, other: "Recipe") -> Self:
        return self._replace(**other.given | self.given)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def states_scaling(self) -> bool:
        return any(value is not None for value in (self.scale, self.mean, self.std))

    @property
    def changes_pixels(self) -> bool:
        """If not, a picture is scaled by its depth or not at all, as in nnabla."""
        return self.states_scaling or bool(self.bgr)

    def require_use(self, has_pictures: bool, has_sounds: bool) -> None:
        """For what a user gave: a setting that applies to no input is a misunderstanding."""
        for_sound = self.sound_scale is not None or self.sample_rate is not None
        require(
            (self.changes_pixels and has_pictures)
            or (for_sound and has_sounds)
            or not (self.changes_pixels or for_sound),
            "`preset`, `scale`, `mean`, `std` and `bgr` apply to pictures, and `sound_scale` and "
            "`sample_rate` to sounds, but no input is one; arrays and numbers are fed as they are",
        )

    def pixel_scale(self) -> float:
        """Refuses where neither the user nor the model has told."""
        if self.scale is not None:
            return self.scale
        if self.pixels in _OPEN_QUESTIONS and not self.states_scaling:
            raise NnrtError(_OPEN_QUESTIONS[self.pixels])
        largest = self._largest()
        require(
            self.pixels in ("raw", "confirmed") or largest <= _MOST_UNIT_STATISTIC,
            f"a mean or deviation of {largest:g} suits pixels of 0 to 255, but they would go from "
            "0 to 1; give `scale` too, which is 1 for the former and 1/255 for the latter",
        )
        return 1.0 if self.pixels == "raw" else 1 / 255

    def sample_scale(self) -> float:
        require(
            self.sound_level is None or self.sound_scale in (None, 1),
            "the network scales samples of 16 bits itself; leave out `preset` and `sound_scale`",
        )
        require(
            self.sound_scale is not None or self.pixels != "unstated",
            "the model's ONNX or NNB file does not say how to scale sound; give "
            "`preset='unit'` for samples from -1 to 1, `preset='raw'` for 16 bits, or "
            "`sound_scale`",
        )
        return 1.0 if self.sound_scale is None else self.sound_scale

    def applied(self, pixels: Array, channel_last: bool) -> Array:
        """`pixels` has one picture on its last three axes, or many."""
        pixels = pixels if channel_last else np.moveaxis(pixels, -3, -1)
        channels, (mean, std) = pixels.shape[-1], self.statistics
        if self.bgr and channels >= 3:
            pixels = pixels[..., [2, 1, 0, *range(3, channels)]]
        for name, numbers in (("mean", mean), ("std", std)):
            require(
                len(numbers) in (1, channels),
                f"{name} must be 1 or {channels} numbers, found {len(numbers)}",
            )
        scaled = (pixels * np.float64(self.pixel_scale()) - mean) / std
        ordered = scaled if channel_last else np.moveaxis(scaled, -1, -3)
        with np.errstate(over="ignore"):
            return np.asarray(ordered, np.float32, order="C")

    @property
    def statistics(self) -> tuple[list[float], list[float]]:
        """The mean and the deviation."""
        mean, std = (0 if self.mean is None else self.mean), (1 if self.std is None else self.std)
        return np.atleast_1d(mean).tolist(), np.atleast_1d(std).tolist()

    def for_pictures(self) -> str:
        scale = self.pixel_scale()
        factor = "1/255" if math.isclose(scale, 1 / 255) else f"{scale:g}"
        mean, std = (",".join(f"{x:g}" for x in numbers) for numbers in self.statistics)
        order = "BGR" if self.bgr else "RGB"
        return f"scale {factor}, mean {mean}, std {std}, colour order {order}"

    def for_sounds(self) -> str:
        rate = f", at {self.sample_rate:,} Hz" if self.sample_rate else ""
        return f"samples of 16 bits times {self.sample_scale():g}{rate}"

    def _largest(self) -> float:
        return float(np.abs(np.hstack(self.statistics)).max())

    def _checked(self) -> Self:
        """With plain Python numbers, which compare and can be saved."""
        for name, kind in (("resize", Resize), ("background", Background), ("pixels", Pixels)):
            require(
                (value := getattr(self, name)) is None or value in get_args(kind),
                f"{name} must be one of {listing(get_args(kind))}, found {value!r}",
            )
        most_axes = {"scale": 0, "mean": 1, "std": 1, "sound_scale": 0, "sound_level": 0}
        numbers = {n: np.asarray(x, float) for n, x in self.given.items() if n in most_axes}
        for name, values in numbers.items():
            is_fit = values.size and values.ndim <= most_axes[name] and np.isfinite(values).all()
            require(is_fit, f"{name} must be finite, found {values.tolist()}")
        require(np.all(numbers.get("std", 1)), "std must not be 0")
        require(numbers.get("sound_level", 1) > 0, "sound_level must be above 0")
        if (shape := self.sound_shape) is not None:
            require(
                len(shape) == 2 and all(type(n) is int and 0 < n < _LONGEST_SOUND for n in shape),
                f"sound_shape must be the samples and the channels, found {shape}",
            )
        rate = self.sample_rate
        require(
            rate is None or (rate == int(rate) and 0 < rate <= _HIGHEST_RATE),
            f"sample_rate must be a whole number from 1 to {_HIGHEST_RATE:,}, found {rate}",
        )
        plain: dict[str, Any] = {name: values.tolist() for name, values in numbers.items()}
        return self._replace(**plain, sample_rate=rate and int(rate))


PRESETS: dict[str, Recipe] = {
    "imagenet": Recipe(1 / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], bgr=False),
    "unit": Recipe(1 / 255, 0.0, 1.0, sound_scale=2.0**-15),
    "raw": Recipe(1.0, 0.0, 1.0, sound_scale=1.0),
}
