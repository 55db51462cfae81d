"""Which label space some labelled rows have."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from kmhas.errors import KmhasError
from kmhas.labels.harmless import NEGATIVES, harmless_name, milder_class
from kmhas.labels.rows import LabelledRows
from kmhas.labels.space import LabelSpace
from kmhas.tables.text import name_key

log = logging.getLogger(__name__)


def scored_space(rows: LabelledRows, model: LabelSpace, clean_label: str | None) -> LabelSpace:
    """For rows that a model is scored on: its labels, unless they plainly have others."""
    found = {name_key(label) for labels in set(rows.labels) for label in labels}
    names = {name_key(name): name for name in model.names}
    shared = found & names.keys()
    if len(found) == 1 and rows.has_minus_one:
        raise rows.unlabelled[0].error(
            "-1 could be a class, or mark an unscored row; if it is a class, list every class in "
            "data.label_names, and else empty those cells"
        )
    # Beside two of the model's labels, an unknown one is a typing mistake, and is refused later.
    if shared != found and len(shared) < 2:
        is_there = model.clean is not None and name_key(model.clean) in shared
        return infer_space(rows, clean_label or (model.clean if is_there else None))
    if clean_label is None:
        return model
    if name_key(clean_label) not in names:
        return infer_space(rows, clean_label)
    return replace(model, clean=names[name_key(clean_label)])


def check_not_turned(splits: Iterable[LabelledRows], model: LabelSpace | None) -> None:
    """Names such as 0 and 1 do not say which is harmless, and files differ in it."""
    files: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for rows in splits:
        classes = {labels: name_key(",".join(labels)) for labels in set(rows.labels)}
        if len(set(classes.values())) == 2 and not harmless_name(classes.values()):
            for text, labels, place in zip(rows.texts, rows.labels, rows.places, strict=True):
                files[place.table.name].append((text, classes[labels]))
    harmless = {name: milder_class(*zip(*rows, strict=True)) for name, rows in files.items()}
    found = {mild: name for name, mild in harmless.items() if mild}
    if model and model.clean and found.keys() <= set(map(name_key, model.names)):
        found[name_key(model.clean)] = "the model"
    if len(found) > 1:
        where = ", and ".join(f"{mild!r} in {name}" for mild, name in found.items())
        raise KmhasError(
            f"to judge by insults, the harmless label is {where}; make the files agree, or pass "
            "data.clean_label= with the one that is harmless in all of these rows"
        )


def infer_space(train: LabelledRows, clean_label: str | None) -> LabelSpace:
    combinations = Counter(train.labels)
    if len({frozenset(map(name_key, labels)) for labels in combinations}) < 2:
        only = ", ".join(train.labels[0]) or "no label"
        blanks = "; if a blank label is a class, write its name" if train.unlabelled else ""
        raise train.error_at(train.labels[0], f"every row has the single class {only!r}{blanks}")
    names = train.flag_names or _usual_spellings(combinations)
    multilabel = any(len(labels) != 1 for labels in combinations)
    shared = {name_key(label) for labels in combinations if len(labels) > 1 for label in labels}
    alone = {name_key(name): name for name in names if name_key(name) not in shared}
    if clean_label is not None:
        if name_key(clean_label) not in alone:
            raise KmhasError(
                f"data.clean_label={clean_label!r} must be a label that never occurs with another: "
                f"{', '.join(map(repr, alone.values()))}"
            )
        return LabelSpace(tuple(names), multilabel, alone[name_key(clean_label)])
    clean = harmless_name(alone.values())
    if clean is None and not multilabel:
        usual = {labels: alone[name_key(labels[0])] for labels in combinations}
        mild = milder_class(train.texts, [usual[labels] for labels in train.labels])
        # Some corpora use 0 for abuse, so the name alone is not enough.
        clean = mild if mild and name_key(mild) in NEGATIVES else None
    if clean is not None:
        log.info("Taking %r as the harmless label; data.clean_label sets another", clean)
    elif () not in combinations:
        log.warning("The data does not show which label is harmless; data.clean_label=NAME sets it")
    return LabelSpace(tuple(names), multilabel, clean)


def _usual_spellings(combinations: Counter[tuple[str, ...]]) -> list[str]:
    """Each label as it is most often written; numbers in order, then names in order."""
    counts: Counter[str] = Counter()
    for labels, count in combinations.items():
        counts.update(dict.fromkeys(labels, count))
    usual = {name_key(label): label for label in sorted(counts, key=lambda s: (counts[s], s))}
    order = sorted(usual, key=lambda k: (not k.isdecimal(), k.zfill(20) if k.isdecimal() else k))
    return [usual[key] for key in order]
