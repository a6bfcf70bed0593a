"""A Console project as a model, with the files that it names."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from nnrt.base.collector import collector_paused
from nnrt.base.entries import PORTABLE
from nnrt.base.errors import NnrtError, located, require
from nnrt.base.limits import check_memory
from nnrt.base.lookalikes import refuse_lookalike
from nnrt.console.networks import WeightFile
from nnrt.console.project import read_project
from nnrt.data.dataset import overview, places_of
from nnrt.exchange.parameter_texts import array_in
from nnrt.format import files
from nnrt.format.bundle import Bundle, StoredParameter
from nnrt.format.schema import encode
from nnrt.network.description import DatasetSpec
from nnrt.runtime.model_data import ModelData
from nnrt.runtime.parameters import Parameters


def read_console(
    paths: Sequence[str],
    contents: Mapping[str, bytes] = {},
    datasets: Mapping[str, Path] = {},
    data: Path | None = None,
) -> ModelData:
    """The files after the first give only parameters. `contents` has those that are not on disk.

    An epoch is as long as the main dataset, whose file `datasets` or `data` may give.
    """

    def count_rows(dataset: DatasetSpec) -> int | None:
        given = data or datasets.get(dataset.name)
        for place in [given] if given else places_of(dataset.uri, paths):
            # Whatever is wrong with the data is reported when they are used.
            with suppress(NnrtError, OSError), warnings.catch_warnings(action="ignore"):
                if place.is_file() or place.is_dir():
                    return overview(place, ()).rows
        return None

    with located(paths[0]), collector_paused():
        content = Path(paths[0]).read_bytes()
        refuse_lookalike(content, expects_project=True)
        project = read_project(content, count_rows)
    bundle = Bundle((encode(project.description),))
    for path in paths[1:]:
        later = files.read_one(Path(path), contents.get(path))
        with located(path):
            require(later.parameters, "expected parameters, found none")
            for name, parameter in later.parameters.items():
                bundle.add_parameter(name, parameter)
        ModelData(paths, project.description).require_use_for(path, later.parameters)
        bundle.attachments |= {name: x for name, x in later.attachments.items() if name in PORTABLE}
    for name, file in project.files.items():
        if name not in bundle.parameters:
            with located(paths[0]), located(file.place):
                bundle.add_parameter(name, _weights(file, paths))
    return ModelData(paths, bundle.description, Parameters(bundle.parameters), bundle.attachments)


def _weights(file: WeightFile, paths: Sequence[str]) -> StoredParameter:
    place = next(filter(Path.is_file, places_of(file.path, paths)), None)
    if place is None:
        raise NnrtError(
            f"there is no file '{file.path}'; correct or clear the property, or give the trained "
            "weights as a parameter file, such as results.nnp"
        )
    with located(place):
        check_memory(place.stat().st_size)
        array = array_in(place.read_bytes())
        require(array.shape == file.shape, f"expected shape {file.shape}, found {array.shape}")
    return StoredParameter(array, need_grad=True)
