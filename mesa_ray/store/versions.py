"""What the code contributes to a fingerprint, so that a result is never kept once the code would give another."""

import hashlib
from functools import cache
from pathlib import Path

# Raise a job's version whenever its results change, be it only in rounding. Results of the old version are then made
# again, or for training refused. Each experiment has a `version` of its own.
JOB_VERSIONS = {
    "training": 1,
    "evaluation": 1,
    "pairing": 2,
    "basis": 1,
}


def version_tag(job: str, version: int) -> list[tuple[str, int]]:
    """To add to a fingerprint. A first version adds nothing, as in format 1, which had only those."""
    return [(f"{job}_version", version)] if version > 1 else []


def job_versions(*jobs: str) -> list[tuple[str, int]]:
    return [tag for job in jobs for tag in version_tag(job, JOB_VERSIONS[job])]


@cache
def source_digest() -> str:
    """The version of tables and notes. They are quick to make, so any change to the package makes them again."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("[!.]*.py"), *package.glob("report/templates/[!.]*")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()
