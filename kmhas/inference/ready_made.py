"""Opening a transformers classifier that was trained elsewhere, and so has no kmhas.json."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from kmhas.config.training import encoder_at
from kmhas.corpora.published import sample_comments
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.inference.torch_backend import TorchBackend
from kmhas.labels.harmless import harmless_name
from kmhas.model.adapters import locate_merged
from kmhas.model.anatomy import longest_input
from kmhas.model.checks import check_vocabulary
from kmhas.model.encoders import load_tokenizer, read_config
from kmhas.model.heads import classifier_labels
from kmhas.model.tokenizer import TextTokenizer
from kmhas.runs.manifest import EncoderOrigin, Manifest, Origin

log = logging.getLogger(__name__)

LONGEST_WINDOW = 512
COMMENTS_TRIED = 32
# Of the mean logit. A softmax ignores it, so its training leaves it near 0, but sigmoids learn
# that most labels are absent.
SOFTMAX_WITHIN, SIGMOIDS_BELOW = 0.5, -1.5
# Sigmoids for common labels have a mean near 0 too, but theirs moves from comment to comment.
STEADY_MEAN, STEADY_SHARE = 0.15, 0.2  # its deviation, alone and against the other logits'
NAME_A_TOKENIZER = "; pass tokenizer= with the folder or hub id of the one that it was trained with"


def open_ready_made(
    source: str, device: str, precision: str, head: str, tokenizer_source: str | None
) -> tuple[Path, Manifest, TextTokenizer, TorchBackend]:
    """It decides as transformers' pipeline does: by softmax, or by sigmoids at 0.5."""
    files = locate_merged(encoder_at(source))
    config = read_config(files.path)
    space = classifier_labels(config)
    if space is None:
        raise KmhasError(
            f"{source} has no kmhas.json, and is no classifier; to fine-tune it, run "
            f"`kmhas train encoder=auto encoder.source={source}`"
        )
    try:
        tokenizer = load_tokenizer(encoder_at(tokenizer_source or str(files.path)), config=config)
    except KmhasError as error:
        raise KmhasError(f"{error}{NAME_A_TOKENIZER}") from error
    check_vocabulary(config, tokenizer, source, NAME_A_TOKENIZER)
    backend = TorchBackend.load(files.path, device, precision)
    max_length = min(longest_input(config), LONGEST_WINDOW)

    if len(space) == 1:
        if head not in ("auto", "multilabel") or harmless_name(space.names):
            raise KmhasError(f"{source} has one logit, which kmhas takes for a sigmoid of harm")
        if space.names[0].isdecimal():  # in data, 0 is most often the harmless class
            space = replace(space, names=("harmful",))
    elif head != "auto":
        space = replace(space, multilabel=head == "multilabel")
    elif config.problem_type != "single_label_classification" and not space.multilabel:
        comments = tokenizer.encode(sample_comments("test")[0][:COMMENTS_TRIED], max_length)
        space = replace(space, multilabel=_has_sigmoids(backend.logits(comments), source))
    space = replace(space, clean=harmless_name(space.names))
    kind = "a sigmoid for each label" if space.multilabel else "a softmax"
    log.info("%s has no kmhas.json, so it has config.json's labels, and %s", source, kind)
    name = files.hub_id or Path(source).absolute().name
    manifest = Manifest(
        rule=DecisionRule(space),
        max_length=max_length,
        windows=True,
        bidirectional=tokenizer.bidirectional,
        origin=Origin(EncoderOrigin(name, files.hub_id, files.revision)),
    )
    return files.path, manifest, tokenizer, backend


def _has_sigmoids(logits: np.ndarray, source: str) -> bool:
    means = logits.mean(axis=1, keepdims=True)
    mean, spread = float(means.mean()), (logits - means).std(axis=0).mean()
    is_steady = means.std() <= max(STEADY_MEAN, STEADY_SHARE * spread)
    if mean > SIGMOIDS_BELOW and not (is_steady and abs(mean) <= SOFTMAX_WITHIN):
        raise KmhasError(
            f"the config.json of {source} has no problem_type, and its logits do not show whether "
            "its labels can occur together; pass head=multilabel or head=multiclass"
        )
    return mean <= SIGMOIDS_BELOW
