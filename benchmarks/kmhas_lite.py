"""Build kmhas-lite, on which docs/results.md is measured, from the official K-MHaS files."""

import argparse
from pathlib import Path

from kmhas.arguments import configure
from kmhas.corpora.published import FILES, find_file

# For each split: the official file that it comes from, and its rows there.
PARTS = {
    "train": ("valid", slice(None)),
    "valid": ("test", slice(2000)),
    "test": ("test", slice(2000, 12_000)),
}


def build(output: Path, official: str | None) -> None:
    config, pinned = configure(data="kmhas", path=official)[0].data, dict(FILES["kmhas"])
    output.mkdir(parents=True)
    for split, (source, part) in PARTS.items():
        header, *rows = find_file(config, pinned[source]).read_bytes().splitlines(keepends=True)
        (output / f"kmhas_{split}.txt").write_bytes(b"".join([header, *rows[part]]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a new folder")
    parser.add_argument("--data", help="a local copy of K-MHaS; by default it is downloaded")
    options = parser.parse_args()
    build(options.output, options.data)
