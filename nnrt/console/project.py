"""A whole project as a `Description`: its datasets, its jobs, and the networks that they name."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import NamedTuple, TypeVar

from nnrt.base.errors import NnrtWarning, located, require
from nnrt.base.names import Names
from nnrt.console.diagrams import MAIN, Diagrams
from nnrt.console.flattening import flattened, require_room
from nnrt.console.ini import Entry, Section, Sections, read_sections
from nnrt.console.networks import Translation, Translator, WeightFile
from nnrt.console.solvers import Calendar, read_solver
from nnrt.network.description import (
    DatasetSpec,
    Description,
    ExecutorSpec,
    Job,
    MonitorSpec,
    OptimizerSpec,
    Role,
    TrainingConfig,
    find,
)

AnyJob = TypeVar("AnyJob", bound=Job)
RowCounter = Callable[[DatasetSpec], int | None]  # None if the data are not at hand

_VALIDATION, _RUNTIME = f"{MAIN}Validation", f"{MAIN}Runtime"
# The name, the network and the dataset of each job that a project has unless it lists its own.
_USUAL_JOBS = {
    "Optimizer": [("Optimizer", MAIN, "Training")],
    "Monitor": [
        ("train_error", _VALIDATION, "Training"),
        ("valid_error", _VALIDATION, "Validation"),
    ],
    "Executor": [("Executor", _RUNTIME, "Validation")],
}
_NOT_RUN = {
    "Script": "scripts",
    "TrainingPlugin": "plug-in",
    "StructureSearch": "structure search",
}
_COMBINATIONS = {"0": "mean", "1": "last", "2": "std"}


class Project(NamedTuple):
    description: Description
    files: Mapping[str, WeightFile]  # by parameter


def read_project(content: bytes, count_rows: RowCounter = lambda dataset: None) -> Project:
    """Console counts the rows of the main dataset anew before it trains, as `count_rows` does."""
    sections = read_sections(content)
    require(sections, "expected a project of Neural Network Console, found an empty file")
    sections["Engine"].choice("SDeepEngineType", ["NNabla"], "NNabla")
    project = _Reader(sections).project(count_rows)
    for name, what in _NOT_RUN.items():
        if sections[name].flag("Enabled", False):
            warnings.warn(f"nnrt does not run the project's {what}", NnrtWarning, stacklevel=2)
    return project


class _Reader:
    def __init__(self, sections: Sections) -> None:
        self._sections, self._config = sections, sections["Config"]
        self._diagrams = Diagrams(sections)
        self._translator = Translator(self._config.whole("BatchSize", 64, least=1))
        self._translations: dict[str, Translation] = {}
        self._datasets: dict[str, DatasetSpec] = {}

    def project(self, count_rows: RowCounter) -> Project:
        config = self._config
        training = TrainingConfig(
            max_epoch=config.whole("MaxEpoch", 100),
            iter_per_epoch=self._read_datasets(count_rows),
            save_best=config.flag("SaveBest", True),
            monitor_interval=config.whole("MonitorInterval", 10),
        )
        optimizers, monitors, executors = map(self._job_sections, _USUAL_JOBS)
        names = [self._network_name(x) for x in (*optimizers, *monitors, *executors)]
        names = list(dict.fromkeys(names or self._diagrams.names[:1]))
        require_room(self._diagrams, (MAIN if x not in self._diagrams else x for x in names))
        description = Description(
            networks={name: self._translation(name).network for name in names},
            optimizers=_by_name((x, self._optimizer(x, training)) for x in self._able(optimizers)),
            monitors=_by_name((x, self._monitor(x)) for x in self._able(monitors)),
            executors=_by_name((x, self._executor(x)) for x in executors),
            datasets={name: x for name, x in self._datasets.items() if x.uri},
            training=training,
        )
        return Project(description, self._translator.files)

    def _read_datasets(self, count_rows: RowCounter) -> int:
        """Returns the steps of an epoch, or 0."""
        with self._config.at("DatasetURI_0"):
            require(
                "Dataset" in self._sections or "DatasetURI_0" not in self._config.entries,
                "this is an early form of a dataset; save the project again in Console",
            )
        sections = self._sections.numbered("Dataset", "Num", "Dataset_#")
        usual = [_stand_in("Dataset", Name=name) for name in ("Training", "Validation")]
        self._datasets = _by_name((x, self._dataset(x)) for x in sections or usual)
        main = max(0, self._sections["Dataset"].whole("MainIndex", 0, least=-1))  # -1: none chosen
        with self._sections["Dataset"].at("MainIndex"):
            require(main < len(self._datasets), f"there is no [Dataset_{main}]")
        stated = (sections or usual)[main].whole("NumData", 0)
        rows = count_rows(list(self._datasets.values())[main]) or stated
        return rows and max(1, rows // self._translator.batch_size)

    def _dataset(self, section: Section) -> DatasetSpec:
        uri = section.text("URI", "")
        return DatasetSpec(
            section.text("Name"),
            uri,
            self._translator.batch_size,
            shuffle=section.flag("Shuffle", True),
            takes_raw_pixels=not section.flag("ImageNormalization", True),
            cache_dir=uri.removesuffix(PureWindowsPath(uri).suffix) + ".cache",
            overwrite_cache=not section.flag("EnableCache", False),
            create_cache_explicitly=True,
        )

    def _job_sections(self, kind: str) -> list[Section]:
        sections = self._sections.numbered("Config", f"Num{kind}", f"{kind}_#")
        if sections or f"Num{kind}" in self._config.entries or MAIN not in self._diagrams:
            return sections
        keys = [f"{kind}_{key}" for key in ("Name", "NetworkName", "DatasetName")]
        shared = self._config.entries  # early releases kept the solver's settings there
        usual = (dict(zip(keys, map(Entry, job), strict=True)) for job in _USUAL_JOBS[kind])
        return [Section(kind, entries=shared | entries) for entries in usual]

    def _network_name(self, section: Section) -> str:
        name = section.text(key := _key(section, "NetworkName"))
        is_derived = name in (_VALIDATION, _RUNTIME) and MAIN in self._diagrams
        if name not in self._diagrams and not is_derived:
            with section.at(key):
                self._diagrams[name]  # which refuses it
        return name

    def _translation(self, name: str) -> Translation:
        if name not in self._translations:
            is_drawn = name in self._diagrams
            with located(f"network {name!r}"):
                nodes = flattened(self._diagrams, name if is_drawn else MAIN)
                made = self._translator.translate(name, nodes, is_test=not is_drawn)
            is_runtime = name == _RUNTIME and not is_drawn
            self._translations[name] = made.without_losses() if is_runtime else made
        return self._translations[name]

    def _able(self, sections: Iterable[Section]) -> Iterable[Section]:
        """Console cannot train a network called Main that has no loss. It can still be run."""
        for section in sections:
            name = self._network_name(section)
            if name not in (MAIN, _VALIDATION) or self._translation(name).losses:
                yield section

    def _job(self, kind: type[AnyJob], section: Section) -> tuple[AnyJob, Translation]:
        made = self._translation(self._network_name(section))
        job = kind(section.text(_key(section, "Name")), made.network.name)
        job.inputs, job.generators = _copies(made.inputs), _copies(made.generators)
        job.datasets = [dataset.name for dataset in self._datasets_of(section) if dataset.uri]
        return job, made

    def _datasets_of(self, section: Section) -> list[DatasetSpec]:
        names = section.text(key := _key(section, "DatasetName"), "").split(",")
        with section.at(key):
            return [find(self._datasets, x.strip(), "dataset") for x in names if x.strip()]

    def _optimizer(self, section: Section, training: TrainingConfig) -> OptimizerSpec:
        job, made = self._job(OptimizerSpec, section)
        job.results, job.parameters = (
            [Role(x.variable) for x in made.ends],
            _copies(made.parameters),
        )
        calendar = Calendar(section, training.max_epoch, training.iter_per_epoch)
        job.solver, (job.start_iter, job.end_iter) = read_solver(section, calendar), calendar.span()
        job.update_interval = section.whole("UpdateInterval", 1, least=1)
        return job

    def _monitor(self, section: Section) -> MonitorSpec:
        job, made = self._job(MonitorSpec, section)
        job.results = [Role(role.variable, type="Error") for role in made.ends]
        return job

    def _executor(self, section: Section) -> ExecutorSpec:
        job, made = self._job(ExecutorSpec, section)
        job.results, job.datasets = _distinct([*made.ends, *made.outputs]), []
        job.takes_raw_pixels = any(x.takes_raw_pixels for x in self._datasets_of(section)[:1])
        job.evaluations = section.whole("NumEvaluations", 1, least=1)
        job.combination = _COMBINATIONS[section.choice("RepeatEvaluationType", _COMBINATIONS, "0")]
        job.runs_backward = section.flag("NeedBackPropagation", False)
        if job.runs_backward:
            job.losses = [Role(role.variable) for role in made.ends]
            job.parameters = _copies(made.parameters)
        else:
            job.parameters = [Role(role.variable) for role in made.parameters]
        return job


def _key(section: Section, name: str) -> str:
    return f"{section.name.partition('_')[0]}_{name}"


def _stand_in(name: str, **settings: str) -> Section:
    return Section(name, entries={key: Entry(text) for key, text in settings.items()})


def _copies(roles: Sequence[Role]) -> list[Role]:
    return [replace(role) for role in roles]


def _distinct(outputs: Iterable[Role]) -> list[Role]:
    """Two losses against one column give their predictions one name, which would hide one."""
    names = Names()
    pairs = dict.fromkeys((role.variable, role.data_name) for role in outputs)
    return [Role(variable, names.fresh(name)) for variable, name in pairs]


_Item = TypeVar("_Item", bound=Job | DatasetSpec)


def _by_name(items: Iterable[tuple[Section, _Item]]) -> dict[str, _Item]:
    table: dict[str, _Item] = {}
    for section, item in items:
        require(item.name not in table, f"{section}: the name {item.name!r} is taken")
        table[item.name] = item
    return table
