"""The image options that a user gave, and their place in a saved model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from nnrt.base.errors import NnrtError
from nnrt.data.images import ImageSettings, Resize, default_scale

MEMBER = "image_options.json"  # of the `.nnp`; nnabla passes over it


class ImageChoices(NamedTuple):
    """None leaves an option to the saved choice, or else to the default."""

    scale: float | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool | None = None
    resize: Resize | None = None

    @classmethod
    def saved_in(cls, attachments: Mapping[str, bytes]) -> Self:
        try:
            choices = cls(**json.loads(attachments.get(MEMBER, b"{}")))
            str(choices.settings(False))  # which fails unless they are numbers
        except (NnrtError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise NnrtError(f"the model's {MEMBER} is damaged ({error})") from error
        return choices

    def added_to(self, attachments: Mapping[str, bytes]) -> dict[str, bytes]:
        """`attachments` with these choices saved, over any that were."""
        choices = self.over_saved(attachments)
        choices.settings(False)  # refuses what could not be loaded again
        given = choices.given
        return {**attachments, MEMBER: json.dumps(given).encode()} if given else dict(attachments)

    def over_saved(self, attachments: Mapping[str, bytes]) -> Self:
        return self.saved_in(attachments)._replace(**self.given)

    def settings(self, no_image_normalization: bool) -> ImageSettings:
        return replace(ImageSettings(default_scale(no_image_normalization)), **self.given)

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}

    @property
    def state_scaling(self) -> bool:
        return any(value is not None for value in (self.scale, self.mean, self.std))

    @property
    def change_values(self) -> bool:
        return self.state_scaling or bool(self.bgr)
