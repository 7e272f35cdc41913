"""Reading a file that the user named."""

import os
from pathlib import Path

from mesa_ray.errors import UserError


def user_path(path: str | os.PathLike[str]) -> Path:
    """A backslash separates folders on every system, so that commands written for PowerShell run anywhere."""
    return Path(os.fspath(path).replace("\\", "/")).expanduser()


def read_input(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    try:
        if (size := user_path(path).stat().st_size) > max_bytes:
            raise UserError(f"{path}: is {size / 2**20:,.1f} MiB; allowed: at most {max_bytes / 2**20:,.0f} MiB")
        return user_path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
