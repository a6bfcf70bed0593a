"""What the classifiers for ImageNet have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnrt.base.errors import listing
from nnrt.nnabla._variable import Variable
from nnrt.nnabla.errors import UsageError, lacks, missing_names
from nnrt.nnabla.models.utils import get_model_home, get_model_url_base
from nnrt.nnabla.utils.download import download
from nnrt.nnabla.utils.nnp_graph import NnpLoader, NnpNetworkPass


class ImageNetBase:
    """Programs derive from it too, and use the names that begin with an underscore."""

    _KEY_VARIABLE: Mapping[str, str] = {}  # the variable that each value of `use_up_to` means

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one image."""
        return self._input_shape()

    @property
    def category_names(self) -> list[str]:
        raise AttributeError(lacks("list of ImageNet's category names"))

    def get_input_var(self, input_var: Variable | None) -> Variable:
        images = Variable((1, *self.input_shape)) if input_var is None else input_var
        if images.ndim != 4 or images.shape[1] != 3:
            raise UsageError(f"expected images of shape (N, 3, H, W), found {images.shape}")
        return images

    def use_up_to(self, key: str, callback: NnpNetworkPass, **variable_format_dict: Any) -> None:
        if key not in self._KEY_VARIABLE:
            raise UsageError(f"use_up_to must be one of {listing(self._KEY_VARIABLE)}, not {key!r}")
        callback.use_up_to(self._KEY_VARIABLE[key].format(**variable_format_dict))

    def configure_global_average_pooling(
        self,
        callback: NnpNetworkPass,
        force_global_pooling: bool,
        check_global_pooling: bool,
        name: str,
        by_type: bool = False,
    ) -> None:
        if force_global_pooling:
            callback.force_average_pooling_global(name, by_type)
        elif check_global_pooling:
            callback.check_average_pooling_global(name, by_type)

    def _input_shape(self) -> tuple[int, ...]:
        raise NotImplementedError(f"{type(self).__name__} must define _input_shape")

    def _load_nnp(self, rel_name: str, rel_url: str) -> None:
        """It is downloaded unless the user has it."""
        path = Path(get_model_home(), "imagenet", rel_name)
        download(f"{get_model_url_base().rstrip('/')}/imagenet/{rel_url}", path, open_file=False)
        self.nnp = NnpLoader(path)


__getattr__ = missing_names(__name__)
