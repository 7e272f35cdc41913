"""Finding the policy files in a results folder that belong to none of its studies, and pairing the twins."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import torch

from mesa_ray.errors import UserError
from mesa_ray.pipeline.policies import policy_key, policy_of
from mesa_ray.pipeline.worker import worlds_of
from mesa_ray.policy.files import CHECKPOINT_SUFFIXES, checkpoint_policy, parse_policy
from mesa_ray.policy.network import Policy
from mesa_ray.policy.torch_files import MAX_POLICY_BYTES, parse_checkpoint
from mesa_ray.store import names
from mesa_ray.store.folder import STATE
from mesa_ray.store.results import Results, sha256

_SUFFIXES = (".policy.json", *CHECKPOINT_SUFFIXES)
_STUDY_RECORDS = f"/{STATE}/records/study/"
_ROUNDING = 1e-5  # Another trainer's JSON may hold fewer digits than its checkpoint.


@dataclass(frozen=True, eq=False)
class LooseFile:
    name: str  # in the results folder
    policy: Policy
    document: dict[str, Any]
    sha256: str

    @property
    def is_checkpoint(self) -> bool:
        return self.name.lower().endswith(CHECKPOINT_SUFFIXES)


@dataclass(frozen=True, eq=False)
class Twins:
    """The files of one policy. The first gives the weights, and is the `.policy.json` if there is one."""

    files: list[LooseFile]

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def policy(self) -> Policy:
        return self.files[0].policy

    @property
    def checkpoint(self) -> LooseFile | None:
        return next((file for file in self.files if file.is_checkpoint), None)


def find_loose(results: Results) -> tuple[list[Twins], list[str]]:
    """The policies, and a line for each file or folder that could not be used."""
    wanted, left_out = _loose_names(results)
    files = []
    for name in wanted:
        try:
            file = _read(results, name)
            _check_is_no_studys(results, file)
            files.append(file)
        except UserError as error:
            left_out.append(str(error).removeprefix(f"{results.location}/"))
    return _paired(files), left_out


def _loose_names(results: Results) -> tuple[list[str], list[str]]:
    left_out = []
    try:
        listed = [name.lstrip("/") for name in results.names("")]
    except UserError as error:  # A folder such as lost+found must not cost a study its report.
        listed = results.names(names.TRAINING)
        left_out.append(f"all but {names.TRAINING}/, since {error}")
    other_studies = sorted({name.partition(_STUDY_RECORDS)[0] for name in listed if _STUDY_RECORDS in name})
    left_out += [f"{folder}/: has a report of its own" for folder in other_studies]
    passed_over = tuple(f"{folder}/" for folder in (names.EARLIER, names.SEARCH, *other_studies))
    ours = _recorded_names(results)
    wanted = [
        name
        for name in listed
        if name.lower().endswith(_SUFFIXES)
        and name not in ours
        and not name.startswith(passed_over)
        and STATE not in PurePosixPath(name).parts
    ]
    return wanted, left_out


def _recorded_names(results: Results) -> set[str]:
    """All that this folder's records own, but for what `train` wrote, which has no cell."""
    recorded = set()
    for record in results.records():
        policy = policy_of(record) if record.key.startswith("policy/") else None
        if policy is None or policy.cell_name:
            recorded |= {name for name, _ in record.owned()}
    return recorded


def _read(results: Results, name: str) -> LooseFile:
    (info,) = results.stat([name])
    if info and info.size > MAX_POLICY_BYTES:
        raise UserError(f"{name}: is over {MAX_POLICY_BYTES // 2**30} GiB, too large for a policy")
    data = results.read(name)
    if name.lower().endswith(CHECKPOINT_SUFFIXES):
        document = parse_checkpoint(data, name)
        policy = checkpoint_policy(document, name, worlds_of(results))
    else:
        policy = parse_policy(data, name, worlds_of(results))
        document = json.loads(data)
    described = {key: value for key, value in document.items() if key not in ("layers", "continuation")}
    return LooseFile(name, policy, described, sha256(data))


def _check_is_no_studys(results: Results, file: LooseFile) -> None:
    """A damaged record cannot list its files. Its study will mend it, and the policy would then count twice."""
    record = results.record(policy_key(file.policy.name))
    if record and record.damaged and file.name.startswith(f"{names.TRAINING}/"):
        raise UserError(f"{file.name}: is a study's, and its record is damaged; run that study again")


def _paired(files: Iterable[LooseFile]) -> list[Twins]:
    """A shared name is not enough: one of the two may be left from an earlier training."""
    by_stem: dict[str, list[Twins]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.is_checkpoint):
        namesakes = by_stem[file.policy.name]
        for twins in namesakes:
            if _same_weights(twins.policy, file.policy):
                twins.files.append(file)
                break
        else:
            namesakes.append(Twins([file]))
    return sorted((twins for namesakes in by_stem.values() for twins in namesakes), key=lambda twins: twins.name)


def _same_weights(a: Policy, b: Policy) -> bool:
    def tensors(policy: Policy) -> list[torch.Tensor]:
        return [policy.obs_mean, policy.obs_std, *(part for layer in policy.layers for part in layer)]

    if [tensor.shape for tensor in tensors(a)] != [tensor.shape for tensor in tensors(b)]:
        return False
    return all(torch.allclose(x, y, rtol=0, atol=_ROUNDING) for x, y in zip(tensors(a), tensors(b)))
