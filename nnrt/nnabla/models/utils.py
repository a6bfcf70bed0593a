"""Where pretrained models come from, and where they are kept."""

import os
from pathlib import Path

from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.utils.download import get_data_home


def get_model_home() -> str:
    (folder := Path(get_data_home(), "nnp_models")).mkdir(exist_ok=True)
    return str(folder)


def get_model_url_base() -> str:
    sonys = "https://nnabla.org/pretrained-models/nnp_models/"
    return os.environ.get("NNABLA_MODELS_URL_BASE", sonys)


__getattr__ = missing_names(__name__)
