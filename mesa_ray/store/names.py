"""Where things go in a results folder. Users script against these names."""

import re

from mesa_ray.errors import UserError

TRAINING = "phase2-matched-capacity"
PROBE_SLATE = "phase3-probe-slate"
BATTERY = "phase4-intervention-battery"
PHASE5 = "phase5-selection-pressure"
PHASE6 = "phase6-v3-8"
CONTROLS = "phase6-controls"
EXPLAINED = "phase6-explain"
REPLICATION = "phase6-replication"
SEARCH = "search-policies"
FIGURES = "figures"
EARLIER = "earlier"
TENSORBOARD = "tensorboard"
PHASE5_NOTE = "PHASE5_RESULTS.md"
PHASE6_NOTE = "PHASE6_V38_RESULTS.md"
EXPLORER = "explorer"
PAGE = "report.html"

MAX_LABEL_LENGTH = 100


def file_label(label: str) -> str:
    """`L-Mixed-λ0.3` becomes `l-mixed-lambda0-3`."""
    return _safe(label.lower(), r"[\W_]+")


def slug_label(label: str) -> str:
    """A run label keeps its case, its underscores and its inner dots."""
    return _safe(label, r"(?:[^\w.-]|\.(?=\.))+")


def _safe(label: str, unsafe: str) -> str:
    name = re.sub(unsafe, "-", label.replace("λ", "lambda")).strip("-.")
    if not 0 < len(name.encode()) <= MAX_LABEL_LENGTH:
        raise UserError(f"label {label[:120]!r} cannot name a file; allowed: 1 to {MAX_LABEL_LENGTH} letters or digits")
    return name
