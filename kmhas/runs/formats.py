"""Reading a stored record of any format version up to this release's."""

from pathlib import Path

import msgspec

from kmhas.errors import KmhasError


class _Versioned(msgspec.Struct):
    format_version: int


def decode[T](content: bytes | str, kind: type[T], newest: int, path: Path) -> T:
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if version > newest:
            raise KmhasError(
                f"{path} has format version {version}, and this kmhas reads up to {newest}: "
                "upgrade kmhas"
            )
        return msgspec.json.decode(content, type=kind)
    except msgspec.MsgspecError as error:
        raise KmhasError(f"{path} is damaged, or is not from kmhas: {error}") from error
