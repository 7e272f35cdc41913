"""Reading a file that the user named."""

import io
import os
import zipfile
from contextlib import suppress
from pathlib import Path

from mesa_ray.errors import UserError


def user_path(path: str | os.PathLike[str]) -> Path:
    """A backslash separates folders on every system, so that commands written for PowerShell run anywhere."""
    text = os.fspath(path).replace("\\", "/")
    if "\0" in text:
        raise UserError(f"{text!r}: is no path, since it holds a NUL character")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise UserError(f"{text}: names no user's home; allowed: ~/ for your own, or ./~ for such a name") from None


def read_input(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    try:
        if (size := user_path(path).stat().st_size) > max_bytes:
            raise UserError(f"{path}: is {size / 2**20:,.1f} MiB; allowed: at most {max_bytes / 2**20:,.0f} MiB")
        with user_path(path).open("rb") as file:  # A pipe or a device tells no size.
            data = file.read(size + 1 if size else max_bytes + 1)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        raise UserError(f"{path}: has no end; allowed: at most {max_bytes / 2**20:,.0f} MiB")
    return data


def check_unpacked_size(data: bytes, source: str, max_bytes: int) -> None:
    """A small zip archive, as `.pt` and `.npz` files are, can hold a huge one."""
    with suppress(zipfile.BadZipFile):  # Whoever opens it says so.
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if size > max_bytes:
            raise UserError(
                f"{source}: unpacks to {size / 2**20:,.0f} MiB; allowed: at most {max_bytes / 2**20:,.0f} MiB"
            )
