"""A fault in a plugin's code is one line that names its place."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from mesa_ray.errors import UserError, first_line

MODULE_PREFIX = "mesa_ray_plugin_"  # of a loaded plugin's module name, which its functions keep on the workers


@contextmanager
def plugin_faults_explained() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        places = [
            f"{frame.f_code.co_filename}: line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").startswith(MODULE_PREFIX)
        ]
        if not places:
            raise
        raise UserError(f"{places[-1]}: {type(error).__name__}: {first_line(error)}") from error
