"""Where things go in a results folder. Users script against these names."""

import re

from mesa_ray.errors import UserError

TRAINING = "phase2-matched-capacity"
PROBE_SLATE = "phase3-probe-slate"
BATTERY = "phase4-intervention-battery"
PHASE5 = "phase5-selection-pressure"
BASES = "phase6-v3-1-validation/pca-basis"
BATTERIES = {"cliff": "phase6-v3-3-ablation/full", "J1": "phase6-v3-5/axis-n-j1", "J2": "phase6-v3-5/axis-n-j2"}
PHASE6 = "phase6-v3-8"
AXIS_T = f"{PHASE6}/axis-t-per-pc"
AXIS_U = {0.01: f"{PHASE6}/axis-u-signed-effects", 0.02: f"{PHASE6}/axis-u-signed-effects-threshold-0-02"}
CONTROLS = "phase6-controls"
REPLICATION = "phase6-replication"
ZOO = "policy-zoo"
FIGURES = "figures"
EARLIER = "earlier"
TENSORBOARD = "tensorboard"
PHASE5_NOTE = "PHASE5_RESULTS.md"
PHASE6_NOTE = "PHASE6_V38_RESULTS.md"
PAGE = "report.html"

SUMMARY_FOLDERS = (PHASE5, BASES, *BATTERIES.values(), PHASE6, CONTROLS, REPLICATION, ZOO, FIGURES)
# Which of these a run writes depends on what it finds, so all are checked before it starts.
SUMMARY_FILE = re.compile(
    r"""(manifest|summary|(policies|pretrain|replication|probes|cka|pc-partition|directional-opposition)-summary
    |axis-[abc]-(lambda-sweep|signature-shape|curriculum)|controls|protection-curve|breach-(threshold|share)
    |sundog-cost-by-shape|curriculum-persistence|predictions|probe-slate|intervention-battery|learning-curves|comparisons
    |\w+-pca-net\d+-seed.*|ablation-(table|aggregate)|critical-top-\d+-(pc|cp)|pc-neuron-ablation-matrix|pc-top\d+-jaccard
    |signed-neuron-effects|pair-sign-overlap|pairs|replicates|episodes|weight-correlation|verdicts|control-checks|rankings
    |(pc|sign)-overlaps|excess-costs|layer-patch|k-sweep|set-ablation|trajectories|probes|cka|ABOUT-THESE-POLICIES
    )\.(csv|parquet|json|npz|png|pdf|txt)""",
    re.VERBOSE,
)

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
