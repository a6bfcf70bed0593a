"""Making a cache folder from a CSV dataset."""

from pathlib import Path

from nnrt.base.files import PathLike
from nnrt.nnabla.errors import missing_names
from nnrt.nnabla.utils._chunks import write_cache
from nnrt.nnabla.utils.data_source import Rng
from nnrt.nnabla.utils.data_source_implements import CsvDataSource


class CreateCache(CsvDataSource):
    def __init__(
        self,
        input_csv_filename: PathLike,
        rng: Rng = None,
        shuffle: bool = False,
        num_of_threads: int | None = None,
    ) -> None:
        super().__init__(input_csv_filename, shuffle, rng)
        self._num_of_threads = num_of_threads

    def create(
        self,
        output_cache_dirname: PathLike,
        normalize: bool = True,
        cache_file_name_prefix: str = "cache",
    ) -> None:
        self._normalize = normalize
        write_cache(self, Path(output_cache_dirname), cache_file_name_prefix, self._num_of_threads)


__getattr__ = missing_names(__name__)
