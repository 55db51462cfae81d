"""The comments that a model and its ancestors have met, by short hashes that hold no text."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kmhas.corpora.split import Split, fingerprints

NO_ROWS = np.zeros(0, np.uint64)
# Of 100,000 rows, one new comment in ten million matches by chance. More bits would make it
# easier to find short comments by trying them all.
HASH_BITS = 40


def _short(hashes: np.ndarray) -> np.ndarray:
    return hashes & np.uint64(2**HASH_BITS - 1)


def _merge_hashes(*arrays: np.ndarray) -> np.ndarray:
    """Return the distinct short hashes, sorted. `np.unique` is ten times as slow on random keys."""
    hashes = np.sort(_short(np.concat(arrays)))
    return np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])


def _among(known: np.ndarray, *forms: np.ndarray) -> np.ndarray:
    known, hashes = np.sort(_short(known)), _short(np.stack(forms))
    return (np.searchsorted(known, hashes, "right") > np.searchsorted(known, hashes)).any(axis=0)


def marked(rows: Split, corpus: str) -> np.ndarray:
    """Two corpora may put one comment in different splits, so each has hashes of its own."""
    return rows.fingerprints ^ fingerprints([corpus])


@dataclass(frozen=True)
class Lineage:
    """The default is that of a pre-trained encoder, which has met none."""

    trained: np.ndarray = field(default_factory=NO_ROWS.copy)
    cut_to: Mapping[str, np.ndarray] = field(default_factory=dict)  # by split
    complete: bool = True  # false if it was also trained on comments that are not recorded
    chosen_on: np.ndarray = field(default_factory=NO_ROWS.copy)  # its epoch or thresholds were
    labelled: np.ndarray = field(default_factory=NO_ROWS.copy)  # of `trained`, those with labels
    tested: np.ndarray = field(default_factory=NO_ROWS.copy)

    def trained_on(self, rows: Split) -> np.ndarray:
        """[rows], true for each comment that the model is known to have learned from."""
        return _among(self.trained, rows.keys, rows.fingerprints)

    def was_cut_to(self, split: str, rows: Split, corpus: str) -> np.ndarray:
        """[rows], true for each that an earlier run put there, with this corpus alone or not."""
        return _among(self.cut_to.get(split, NO_ROWS), rows.fingerprints, marked(rows, corpus))

    def extended(self, trained: Split, cut_to: Mapping[str, np.ndarray]) -> "Lineage":
        """Add one run's rows. If it put a comment in another split, the newer split wins."""
        moved, merged = np.concat([NO_ROWS, *cut_to.values()]), {}
        for split in sorted({*self.cut_to, *cut_to}):
            earlier = self.cut_to.get(split, NO_ROWS)
            kept = earlier[~_among(moved, earlier)]
            merged[split] = _merge_hashes(kept, cut_to.get(split, NO_ROWS))
        labelled = _merge_hashes(self.labelled, trained.keys)
        return replace(self.having_read(trained.keys), cut_to=merged, labelled=labelled)

    def having_read(self, keys: np.ndarray) -> "Lineage":
        """Add comments that were learned without labels."""
        return replace(self, trained=_merge_hashes(self.trained, keys))

    def joined(self, other: "Lineage") -> "Lineage":
        """That of a model which learns from both. This one's splits hold."""
        return replace(
            self.having_read(other.trained),
            complete=self.complete and other.complete,
            chosen_on=np.union1d(self.chosen_on, other.chosen_on),
            labelled=np.union1d(self.labelled, other.labelled),
            tested=np.union1d(self.tested, other.tested),
        )

    def had_labels(self, rows: Split) -> np.ndarray:
        """[rows], true for each comment that is known to have been in a labelled split."""
        known = np.concat([self.labelled, self.chosen_on, self.tested, *self.cut_to.values()])
        return _among(known, rows.keys, rows.fingerprints)

    def fitted(self, rows: Split) -> "Lineage":
        return replace(self, chosen_on=np.union1d(self.chosen_on, _short(rows.keys)))

    def tested_on(self, rows: Split) -> "Lineage":
        return replace(self, tested=np.union1d(self.tested, _short(rows.keys)))

    def was_held_out(self, split: str, rows: Split) -> np.ndarray:
        """[rows], true for each that looks like a row of that split, whether cut or given."""
        return _among({"valid": self.chosen_on, "test": self.tested}[split], rows.keys)


UNKNOWN = Lineage(complete=False)
