"""nnabla's settings, read from the files in which nnabla looks for them."""

import os
from configparser import RawConfigParser
from pathlib import Path

from nnrt.nnabla.errors import missing_names

_DEFAULTS = {
    "DATA_ITERATOR": {
        "cache_file_format": ".npy",
        "data_source_file_cache_num_of_threads": "10",
        "cache_file_cache_num_of_threads": "4",
        "data_source_file_cache_size": "100",
        "data_source_file_cache_location": "",
        "data_source_buffer_max_size": str(2**30),
    },
    "LOG": {
        "log_file_name": "",
        "log_file_level": "DEBUG",
        "log_file_format": "%(asctime)s [%(name)s][%(levelname)s]: "
        "%(pathname)s : %(funcName)s : %(lineno)s : %(message)s",
        "log_console_level": "INFO",
        "log_console_format": "%(asctime)s [%(name)s][%(levelname)s]: %(message)s",
    },
    "MISC": {"misc_show_progress": "True", "nnp_param_format": ".h5"},
}


def _files() -> list[Path]:
    """A later file overrides an earlier one."""
    if os.name == "nt":
        folders = filter(None, map(os.environ.get, ("PROGRAMDATA", "APPDATA")))
        shared = [Path(folder, "NNabla", "nnabla.ini") for folder in folders]
    else:
        # Unlike Path's, this expanduser accepts a user who has no home.
        shared = [Path("/etc/nnabla.conf"), Path(os.path.expanduser("~/.nnabla"))]  # noqa: PTH111
    chosen = os.environ.get("NNABLA_CONFIG_FILE_PATH")
    return [*shared, Path("nnabla.conf"), *([Path(chosen)] if chosen else [])]


nnabla_config = RawConfigParser()
nnabla_config.read_dict(_DEFAULTS)
nnabla_config.read(_files())

__getattr__ = missing_names(__name__)
