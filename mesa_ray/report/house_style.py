"""Matplotlib with our settings, whatever the user's shell, files or notebook have set. Import it before Matplotlib."""

import os
import sys
from contextlib import AbstractContextManager, chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mesa_ray.environment import environment

__all__ = ["Figure", "house_style"]

_first_import = "matplotlib" not in sys.modules
# A notebook's backend that is not installed here, or a faulty matplotlibrc, fails the import. Files need neither.
with TemporaryDirectory() as _folder, chdir(_folder), environment({"MPLBACKEND": None}):
    Path("matplotlibrc").touch()  # The working folder's is the first that it looks for.
    import matplotlib
    from matplotlib.figure import Figure

if _first_import:  # The user's own plots should still find their settings.
    with suppress(ValueError, OSError):
        _theirs = matplotlib.rc_params_from_file(matplotlib.matplotlib_fname(), use_default_template=False)
        matplotlib.rcParams.update(_theirs)
    with suppress(ValueError, KeyError):
        matplotlib.rcParams["backend"] = os.environ["MPLBACKEND"]

_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse Type 3 fonts.
    "text.parse_math": False,  # A $ in a user's label stays a $.
}


def house_style() -> AbstractContextManager[Any]:
    defaults = {name: matplotlib.rcParamsDefault[name] for name in matplotlib.rcParamsDefault if name != "backend"}
    return matplotlib.rc_context(defaults | _STYLE)  # type: ignore[arg-type]
