"""Finding the runs under a folder, and sorting them into tasks and systems."""

import json
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kmhas.config import Settings, flatten
from kmhas.config.data import OWN_CORPORA
from kmhas.errors import KmhasError
from kmhas.metrics.records import Part
from kmhas.reporting.results import Result, pool_folds
from kmhas.reporting.sections import task_name
from kmhas.runs.folder import CONFIG_FILE, FAILURE_FILE, is_run_folder, read_config
from kmhas.runs.report import REPORT_FILE, FinishedRun, is_adaptation

log = logging.getLogger(__name__)

PATH_KEYS = ("encoder.source", "data.train", "data.path", "lexicon", "unlabelled", "checkpoint")


@dataclass
class System:
    """Results that differ in nothing but their seed."""

    results: list[Result]
    name: str = ""

    @property
    def model(self) -> str:
        return self.results[0].report.provenance.encoder.name

    @cached_property
    def settings(self) -> Settings:
        return self.results[0].model_settings() | {"seed": None}

    @cached_property
    def key(self) -> str:
        return json.dumps(self.settings, sort_keys=True)

    def values(self, metric: str, part: tuple[str, str] | None = None) -> list[float]:
        """Each seed's score, on the whole split or on a breakdown's (title, name) part."""
        parts: list[Part] = [result.report.scores for result in self.results]
        if part:
            found = (result.breakdowns.get(part[0], {}).get(part[1]) for result in self.results)
            parts = list(filter(None, found))
        return [value for part in parts if (value := part.metrics[metric]) is not None]

    @property
    def leaks(self) -> bool:
        """Earlier releases learned the rows that users' own splits share."""
        every = (own.report.provenance.data for own in self.results if not own.is_evaluation)
        return any(d.name in OWN_CORPORA and any(d.shared_with_train.values()) for d in every)

    def valid_scores(self, metric: str) -> list[float]:
        """Each run's score for choosing by. An evaluation on test rows has none."""
        reports = (own for result in self.results for own in result.folds or [result.report])
        return [score for own in reports if (score := own.selection_score(metric)) is not None]

    def label_f1(self, label: str) -> list[float]:
        found = (result.report.scores.by_label[label].f1 for result in self.results)
        return [value for value in found if value is not None]


@dataclass
class Task:
    """Systems that were scored on the same rows with the same labels."""

    name: str
    systems: list[System]


def find_runs(root: Path) -> tuple[list[Task], dict[str, str]]:
    """The finished runs by task, and why each of the others has no report."""
    folders = {file.parent for mark in (FAILURE_FILE, CONFIG_FILE) for file in root.rglob(mark)}
    finished, unfinished = [], {}
    for folder in sorted(folders):
        name = str(folder.relative_to(root))
        if (folder / REPORT_FILE).exists() and is_run_folder(folder):
            try:
                if not is_adaptation(folder):
                    finished.append(FinishedRun.read(folder))
            except KmhasError as error:
                unfinished[name] = str(error)
        elif (folder / FAILURE_FILE).exists():
            cause = (folder / FAILURE_FILE).read_text("utf-8").partition("\n")[0]
            unfinished[name] = f"failed: {cause}"
        elif is_run_folder(folder):
            unfinished[name] = "not finished"
    by_task = defaultdict(list)
    for result in pool_folds(finished):
        report = result.report
        name = f"{task_name(report)}, {result.rows_name}"
        by_task[name, result.rows_checksum, report.rule.space.names].append(result)
    repeats = Counter(name for name, *_ in by_task)
    tasks = []
    for (name, *_), results in by_task.items():
        which = f" (the rows of {results[0].folders[0].name})" if repeats[name] > 1 else ""
        tasks.append(Task(name + which, _systems(results)))
    return tasks, unfinished


def _systems(results: Iterable[Result]) -> list[System]:
    systems: dict[str, System] = {}
    for result in results:
        alone = System([result])
        system = systems.setdefault(alone.key, alone)
        if system is alone:
            continue
        # A second run with the same seed is no further evidence.
        if twin := next((r for r in system.results if r.seed == result.seed), None):
            log.info("%s repeats %s, and is left out", result.folders[0], twin.folders[0])
        else:
            system.results.append(result)
    found = list(systems.values())
    for system, name in zip(found, distinct_names(found), strict=True):
        system.name = f"{name} (trained on scored rows)" if system.leaks else name
    return sorted(found, key=lambda system: system.name)


def distinguishing_keys(models: Sequence[str], settings: Sequence[Settings]) -> list[str]:
    """As few settings as tell apart the systems that share a model. Checksums are never used."""
    every = dict.fromkeys(key for own in settings for key in own if " " not in key)
    rows: list[tuple[str, ...]] = [(model,) for model in models]
    keys: list[str] = []
    for key in sorted(every, key=lambda key: key not in ("recipe.name", "data.name", "layers")):
        longer = [(*row, repr(own.get(key))) for row, own in zip(rows, settings, strict=True)]
        if len(set(longer)) > len(set(rows)):
            rows, keys = longer, [*keys, key]
    return keys


def distinct_names(systems: Sequence[System], leave_out: str = "") -> list[str]:
    """By the settings that differ; failing that, by their files; failing that, by their folders."""
    models = [system.model for system in systems]
    names = _named_by(models, [system.settings for system in systems], leave_out)
    if len(set(names)) < len(names) and not leave_out:
        configs = (flatten(read_config(system.results[0].folders[0])) for system in systems)
        paths = [{k: Path(str(c[k])).name for k in PATH_KEYS if c.get(k)} for c in configs]
        names = _named_by(names, paths)
        names = _named_by(names, [{"run": system.results[0].folders[0].name} for system in systems])
    return names


def _named_by(names: Sequence[str], settings: Sequence[Settings], leave_out: str = "") -> list[str]:
    keys = [key for key in distinguishing_keys(names, settings) if key != leave_out]
    values = defaultdict(set)
    for name, own in zip(names, settings, strict=True):
        for key in keys:
            values[name, key].add(repr(own.get(key)))

    def named(name: str, own: Settings) -> str:
        differing = (key for key in keys if len(values[name, key]) > 1)
        return " ".join([name, *(f"{k.removesuffix('.name')}={own.get(k)}" for k in differing)])

    return list(map(named, names, settings))
