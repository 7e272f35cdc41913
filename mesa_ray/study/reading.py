"""Finding and reading a study file. Each fault is one line with the file, the place and what is allowed."""

import math
import reprlib
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

import mesa_ray
from mesa_ray.errors import UserError
from mesa_ray.pipeline.keys import key_name
from mesa_ray.store.inputs import read_input, user_path
from mesa_ray.study.schema import StudyFile, study_file_model
from mesa_ray.worlds.default import DEFAULT_WORLD
from mesa_ray.worlds.known import Worlds

MAX_STUDY_BYTES = 2**20
MAX_EXPANDED_BYTES = 2 * MAX_STUDY_BYTES
_ERRORS_READ = 200
_LONGEST_NUMBER = 100


def bundled_studies() -> dict[str, Path]:
    package = Path(mesa_ray.__file__).parent
    # A wheel carries the folder inside the package; a checkout has it alongside.
    folder = package / "tune_configs" if (package / "tune_configs").is_dir() else package.parent / "tune_configs"
    return {path.stem: path for path in sorted(folder.glob("[!.]*.yaml"))}


def find_study(config: str) -> Path:
    if user_path(config).is_file():
        return user_path(config)
    if (name := config.lower().replace("-", "_")) not in (bundled := bundled_studies()):
        raise UserError(f"{config}: no such study file; allowed: a YAML file, or one of {', '.join(bundled)}")
    return bundled[name]


def _expanded_size(node: Node, known: dict[int, float]) -> float:
    """About the length that it would have with every alias written out. One that holds itself has no end."""
    if isinstance(node, ScalarNode):
        if node.tag == "tag:yaml.org,2002:int" and len(node.value) > _LONGEST_NUMBER:
            raise ValueError(f"line {node.start_mark.line + 1} has a number of {len(node.value):,} digits")
        return len(node.value) + 1
    if id(node) not in known:
        known[id(node)] = math.inf
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        known[id(node)] = 1.0 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def _load_yaml(path: Path) -> Any:
    yaml = YAML(typ="safe", pure=True)
    if (root := yaml.compose(read_input(path, MAX_STUDY_BYTES))) is None:
        return None
    if _expanded_size(root, {}) > MAX_EXPANDED_BYTES:
        raise UserError(
            f"{path}: its aliases expand too far; allowed: {MAX_EXPANDED_BYTES // 2**20} MiB when written out"
        )
    return yaml.constructor.construct_document(root)


def read_study_file(path: Path, worlds: Worlds) -> StudyFile:
    try:
        document = _load_yaml(path)
    except UserError:
        raise
    except Exception as error:  # Beside its own errors, the parser lets through those of whatever it converts with.
        mark = getattr(error, "problem_mark", None)
        problem = " ".join(str(getattr(error, "problem", None) or error).split())[:200]
        raise UserError(f"{path}: {f'line {mark.line + 1}: ' if mark else ''}not valid YAML: {problem}") from None
    if not isinstance(document, dict) or not document:
        raise UserError(f"{path}: holds no study; allowed: keys such as {', '.join(StudyFile.model_fields)}")
    return checked_study_file(document, path, worlds)


def checked_study_file(document: dict, path: Path, worlds: Worlds) -> StudyFile:
    name = next((value for key, value in document.items() if key_name(key) == "world"), DEFAULT_WORLD.name)
    try:
        return study_file_model(worlds.find(str(name)[:100])).model_validate(document)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except ValidationError as error:
        raise UserError(f"{path}: {_explained(error.errors(), document)}") from None


def _place(location: tuple, document: Any) -> tuple[str, int]:
    """pydantic's location, less its names for the members of a union; and how deep in the document it is."""
    place = ""
    depth = 0
    for part in location:
        if isinstance(document, dict):
            keys = {key_name(key): key for key in document}
            if part in keys:
                place += f".{part}"
                document = document[keys[part]]
                depth += 1
        elif isinstance(document, list) and isinstance(part, int) and part < len(document):
            place += f"[{part}]"
            document = document[part]
            depth += 1
    return place.lstrip(".") or "the study", depth


def _explained(errors: list[Any], document: dict) -> str:
    # A union fails once for each member. The one that got furthest is the one that was meant.
    union = [error for error in errors[:_ERRORS_READ] if error["loc"][:1] == errors[0]["loc"][:1]]
    error = max(union, key=lambda e: (_place(e["loc"], document)[1], e["type"] in ("value_error", "missing")))
    place, _ = _place(error["loc"], document)
    if error["type"] == "value_error":
        return f"{place} {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{place} lacks {error['loc'][-1]}" if isinstance(error["loc"][-1], str) else f"{place} is too short"
    alternatives = [e for e in union if _place(e["loc"], document)[0] == place]
    brief = reprlib.Repr()
    brief.maxlevel = 2
    wanted = (
        "keys and values"
        if e["type"] == "model_type"
        else e["msg"].removeprefix("Input should be ").split(", unable")[0]
        for e in alternatives
    )
    return f"{place} is {brief.repr(error['input'])}; allowed: {', or '.join(dict.fromkeys(wanted))}"
