"""Published scores, to set beside runs on the official files."""

from kmhas.config import SIX_METRICS
from kmhas.runs.report import Report

OTHER_PROTOCOLS = ("limit", "gold_bias", "folds", "label_map")

Scores = dict[str, float]


def _six(**rows: tuple[float, ...]) -> dict[str, Scores]:
    return {
        name.replace("_", "-"): dict(zip(SIX_METRICS, row, strict=True))
        for name, row in rows.items()
    }


def _only(metric: str, **rows: float) -> dict[str, Scores]:
    return {name.replace("_", "-"): {metric: value} for name, value in rows.items()}


# By corpus, target and number of labels; then by encoder or method.
PUBLISHED: dict[tuple[str, str | None, int], tuple[str, dict[str, Scores]]] = {
    ("kmhas", None, 9): (
        "Lee et al. 2022, Table 5",
        _six(
            mbert=(0.6912, 0.8139, 0.8119, 0.7579, 0.8878, 0.0464),
            koelectra=(0.7245, 0.8493, 0.8480, 0.7994, 0.9122, 0.0380),
            kobert=(0.7651, 0.8413, 0.8424, 0.7926, 0.9083, 0.0401),
            krbert_char=(0.7444, 0.8500, 0.8470, 0.7901, 0.9028, 0.0368),
            krbert_subchar=(0.7245, 0.8445, 0.8437, 0.7825, 0.9076, 0.0390),
        ),
    ),
    ("kmhas", None, 2): (
        "Lee et al. 2022, Table 9",
        _six(
            mbert=(0.8495, 0.8507, 0.8505, 0.8507, 0.8488, 0.1493),
            koelectra=(0.8756, 0.8766, 0.8765, 0.8766, 0.8750, 0.1234),
            kobert=(0.8687, 0.8692, 0.8693, 0.8692, 0.8696, 0.1308),
            krbert_char=(0.8846, 0.8850, 0.8851, 0.8850, 0.8862, 0.1150),
            krbert_subchar=(0.8869, 0.8879, 0.8877, 0.8879, 0.8857, 0.1121),
        ),
    ),
    ("beep", "hate", 3): (
        "the KoELECTRA and TUNiB repositories",
        _only("f1_macro", koelectra=0.6307, kobert=0.6621, koelectra_base=0.6761, kcelectra=0.7449),
    ),
    ("otam", None, 2): (
        "Abainia et al. 2022, on a split of their own",
        _only(
            "exact_match",
            lexcheck=0.7795,
            fasttext=0.7371,
            cnn=0.7131,
            bilstm=0.7371,
            nb_tfidf=0.7099,
            svm_tfidf=0.6858,
            nb_bow=0.7163,
            svm_bow=0.6794,
        ),
    ),
}


def published_for(report: Report) -> tuple[str, dict[str, Scores]]:
    """The source and its scores, or nothing if the run was not on the whole official data."""
    data, settings = report.provenance.data, report.identity.settings
    official = data.files and all(file.official for file in data.files)
    comparable = "seed" in settings and settings["data.train_fraction"] == 1
    comparable = comparable and not any(settings[f"data.{key}"] for key in OTHER_PROTOCOLS)
    key = (data.name, data.target, len(report.rule.space))
    return PUBLISHED.get(key, ("", {})) if official and comparable else ("", {})
