"""From the logits of a text's passages to the text's."""

import numpy as np

from kmhas.decision.rule import DecisionRule


def merge_passages(rule: DecisionRule, logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One row for each `counts` rows. A text is flagged if, and only if, one of its passages is."""
    if len(logits) == len(counts):
        return logits
    space, starts = rule.space, np.cumsum(counts) - counts
    if not space.knows_harm:
        return (np.add.reduceat(logits, starts) / counts[:, None]).astype(logits.dtype)
    scores = rule.scores(logits)
    harm, flagged = space.harm(scores), rule.flags(scores)
    texts = np.repeat(np.arange(len(counts)), counts)
    if not space.multilabel:
        return logits[np.lexsort((-harm, ~flagged, texts))[starts]]
    # Labels come from the flagged passages and the worst one, or many mild ones could add up.
    worst = np.lexsort((-harm, texts))[starts]
    flagged[worst] = True
    merged = np.maximum.reduceat(np.where(flagged[:, None], logits, -np.inf), starts)
    if space.clean_index is not None:
        merged[:, space.clean_index] = logits[worst, space.clean_index]
    return merged
