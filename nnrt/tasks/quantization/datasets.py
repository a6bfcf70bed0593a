"""Letting a trainable file find its data from where it is written."""

import os
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from nnrt.base.files import seen_from
from nnrt.data.cache import is_cache
from nnrt.data.dataset import places_of
from nnrt.runtime.model_data import ModelData


def with_data_for(
    out: Path, model: ModelData, data: Path, test: Path | None
) -> tuple[ModelData, list[str]]:
    """A dataset that is not found becomes `data`, or `test` if no optimizer reads it.

    The notes say which did. A training run's results are seldom beside the data that they name.
    """
    description, notes = deepcopy(model.description), []
    trained_on = {
        name for optimizer in description.optimizers.values() for name in optimizer.datasets
    }
    for dataset in description.datasets.values():
        places = {
            field: next(filter(os.path.exists, places_of(stated, model.paths)), None)
            for field, stated in (("uri", dataset.uri), ("cache_dir", dataset.cache_dir))
        }
        for field, place in places.items():
            if place and not Path(getattr(dataset, field)).is_absolute():
                setattr(dataset, field, seen_from(out.parent, place))
        spare = data if dataset.name in trained_on else test or data
        if not any(places.values()) and (spare.is_file() or is_cache(spare)):
            dataset.uri, dataset.cache_dir = seen_from(out.parent, spare), ""
            notes.append(f"The dataset {dataset.name!r} was not found, so it is now {spare}")
    return replace(model, description=description), notes
