"""Matplotlib with our settings, whatever the user's shell, files or notebook have set. Import it before Matplotlib."""

import os
import sys
from contextlib import AbstractContextManager, suppress
from typing import Any

from mesa_ray.environment import environment

__all__ = ["Figure", "house_style"]

_first_import = "matplotlib" not in sys.modules
# A notebook's backend may not be installed here, which fails the import. Files need none.
with environment({"MPLBACKEND": None, "MATPLOTLIBRC": None}):
    import matplotlib
    from matplotlib.figure import Figure

if _first_import and os.environ.get("MPLBACKEND"):
    with suppress(ValueError):  # The user's own plots should still find it.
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
