"""Results about the bundled policies say so in plain sight."""

from mesa_ray.policy.bundled import NOTICE
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Contents, Document, Output
from mesa_ray.store.results import FORMAT_VERSION

NOTICE_FILE = Output("ABOUT-THESE-POLICIES.txt")


def summary_opening(is_bundled: bool) -> Json:
    opening: Json = {"format_version": FORMAT_VERSION, "bundled_policies": is_bundled}
    if is_bundled:
        opening["notice"] = NOTICE
    return opening


def summary_outputs(document: Document) -> list[Output]:
    """The summary, and the notice that may stand beside it."""
    return [document, NOTICE_FILE.within(document.path.rpartition("/")[0])]


def summary_contents(document: Document, summary: Json) -> Contents:
    _, notice = summary_outputs(document)
    contents: Contents = {document: summary}
    if summary["bundled_policies"]:
        contents[notice] = f"{NOTICE}\n".encode()
    return contents
