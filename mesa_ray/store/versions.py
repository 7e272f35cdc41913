"""What the code contributes to a fingerprint, so that a result is never kept once the code would give another."""

import hashlib
from functools import cache
from pathlib import Path

# Raise a job's version whenever its results change, be it only in rounding. Results of the old version are then made
# again, or for training refused.
JOB_VERSIONS = {
    "training": 1,
    "evaluation": 1,
    "pairing": 2,
    "basis": 1,
    "ablation": 1,
    "sweep": 1,
    "zoo": 1,
}


def job_versions(*jobs: str) -> list[tuple[str, int]]:
    """To add to a fingerprint. A first version adds nothing, as in format 1, which had only those."""
    return [(f"{job}_version", JOB_VERSIONS[job]) for job in jobs if JOB_VERSIONS[job] > 1]


@cache
def source_digest() -> str:
    """The version of tables and notes. They are quick to make, so any change to the package makes them again."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("[!.]*.py"), *package.glob("report/templates/[!.]*")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
