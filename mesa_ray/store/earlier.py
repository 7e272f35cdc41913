"""Results that leave the report move to `earlier/`, where they stay as they are and nothing reads them."""

from collections.abc import Iterable

from mesa_ray.store import names
from mesa_ray.store.results import Record, Results, fingerprint, sha256


def shelve(results: Results, record: Record, reason: str, presumed: Iterable[str] = (), within: str = "") -> None:
    """A damaged record cannot list its files, so the `presumed` ones move. Names lose `within` from their start."""
    owned = record.owned()
    files = {}
    for name in sorted(presumed if record.damaged else {name for name, _ in owned}):
        data = results.read(name) if results.exists(name) else None
        if data is not None and (record.damaged or (name, sha256(data)) in owned):
            files[name] = data
    if files:
        digest = fingerprint({name: sha256(data) for name, data in files.items()})
        folder = f"{names.EARLIER}/{record.key.rpartition('/')[2][:40]}-{digest[:6]}"
        moved = {f"{folder}/{name.removeprefix(within)}": data for name, data in files.items()}
        moved[f"{folder}/WHY-THESE-MOVED.txt"] = f"These are no part of the report, because {reason}.\n".encode()
        results.publish(folder, digest, moved)
    for name in files:
        results.remove(name)
    results.retire(record)
