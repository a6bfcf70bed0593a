"""The logger named "nnabla". Programs use this module's name for the module and for the logger."""

import logging
import sys

from nnrt.nnabla.config import nnabla_config

_settings = nnabla_config["LOG"]


def _root_is_silent(_record: logging.LogRecord) -> bool:
    """Records also reach the root logger, and a console there would show each a second time."""
    return not any(type(handler) is logging.StreamHandler for handler in logging.root.handlers)


logger = logging.getLogger("nnabla")
logger.setLevel(_settings["log_console_level"].upper())

_console = logging.StreamHandler()
_console.setFormatter(logging.Formatter(_settings["log_console_format"]))
_console.addFilter(_root_is_silent)
logger.addHandler(_console)

if _settings["log_file_name"]:
    _file = logging.FileHandler(_settings["log_file_name"], encoding="utf-8")
    _file.setFormatter(logging.Formatter(_settings["log_file_format"]))
    _file.setLevel(_settings["log_file_level"].upper())
    logger.addHandler(_file)
    if _file.level < logger.level:
        _console.setLevel(logger.level)
        logger.setLevel(_file.level)

# An import binds the package's attribute `logger` to whatever is in sys.modules. With the logger
# there, every way of importing it gives the same object, in any order.
vars(logger).update(logger=logger, __spec__=__spec__)
sys.modules[__name__] = logger  # type: ignore[assignment]
