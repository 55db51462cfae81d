"""What reports and models record about a corpus."""

from msgspec import Struct

HUB_CREDIT = "the hub dataset "  # and then its id


class SourceFile(Struct, frozen=True):
    name: str
    sha256: str
    official: bool  # it is the published corpus's own file, byte for byte


class DataDescription(Struct):
    name: str
    target: str | None
    credit: str
    licence: str | None
    files: list[SourceFile]
    rows: dict[str, int]
    checksums: dict[str, str]
    skipped: dict[str, int]
    shared_with_train: dict[str, int | None]  # rows that the model was trained on; None if unknown
