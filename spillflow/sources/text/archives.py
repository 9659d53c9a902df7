"""The one file of text in a zip archive."""

import zipfile
from typing import IO, Any

from spillflow.core.errors import InputError
from spillflow.sources.files import is_hidden

_NAMES_SHOWN = 3


def open_only_member(raw: Any, path: str) -> IO[bytes]:
    """Folders and hidden files, such as those that macOS adds, do not count."""
    archive = zipfile.ZipFile(raw)
    if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(archive.namelist()):
        raise InputError(f"{path} is an Excel workbook or another office document. Save it as CSV.")
    members = [
        each
        for each in archive.infolist()
        if not each.is_dir() and not is_hidden(each.filename.rpartition("/")[2])
    ]
    if len(members) != 1:
        names = ", ".join(f"`{each.filename}`" for each in members[:_NAMES_SHOWN])
        such = f", such as {names}" if members else ""
        raise InputError(
            f"{path} is a zip archive of {len(members):,} files{such}. Only one with a single file "
            "can be read. Unpack it."
        )
    if members[0].flag_bits & 1:
        raise InputError(f"{path} is a zip archive with a password. Unpack it.")
    return archive.open(members[0])
