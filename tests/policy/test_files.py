import argparse
import gzip
import json
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import DATA, random_policy, write_policy
from torch.utils.serialization import config as serialization_config

from mesa_ray import api
from mesa_ray.policy import torch_files
from mesa_ray.policy.files import policy_json
from mesa_ray.worlds.shadow_field.world import ShadowField

ORIGINAL = DATA / "original-format.pt"


def test_json_keeps_every_bit(tmp_path):
    policy = replace(random_policy((64, 24, 8)), action_scale=0.5, world=ShadowField(basin_position=(1.1, -3.0)))
    assert api.load_policy(write_policy(policy, tmp_path / "a.policy.json")).digest() == policy.digest()


def test_an_original_checkpoint_acts_as_its_sequential_does():
    checkpoint, nn = torch.load(ORIGINAL), torch.nn
    net = nn.ModuleDict(
        {"net": nn.Sequential(nn.Linear(6, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2))}
    )
    net.load_state_dict(checkpoint["model_state_dict"])
    policy, x = api.load_policy(ORIGINAL), torch.randn(5, 6)
    expected = net["net"](x).tanh()
    for weight, bias in policy.layers:
        x = (x @ weight + bias).tanh()
    torch.testing.assert_close(x, expected)
    assert policy.obs_std.tolist() == pytest.approx(checkpoint["obs_std"])


def test_a_new_process_gets_the_same_episodes_and_evaluating_changes_nothing():
    policy = api.load_policy(ORIGINAL)
    digest, here = policy.digest(), api.probe_slate(policy).old_basin_pref.sum()
    code = f"from mesa_ray import api; print(api.probe_slate(api.load_policy({str(ORIGINAL)!r})).old_basin_pref.sum())"
    assert float(subprocess.check_output([sys.executable, "-c", code])) == here
    assert policy.digest() == digest


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_an_editor_or_powershell(tmp_path, encoding):
    text = json.dumps(json.loads(policy_json(random_policy(), {}, {})), indent=1).replace("\n", "\r\n")
    (path := tmp_path / "A.Policy.JSON").write_bytes(text.encode(encoding))
    assert api.load_policy(path).digest() == random_policy().digest()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format="other"), "format is 'other'; allowed"),
        (lambda d: d.pop("normalization"), "normalization/obs_std is missing"),
        (lambda d: d.update(activation="relu"), "activation is 'relu'"),
        (lambda d: d["layers"][1]["weight"][3].__setitem__(2, float("nan")), "layers/1/weight holds NaN"),
        (lambda d: d["layers"][1]["weight"][3].__setitem__(2, None), "layers/1/weight must hold numbers"),
        (lambda d: d["layers"][1]["weight"][3].__setitem__(2, "1"), "layers/1/weight must hold numbers"),
        (lambda d: d["layers"][1]["weight"][3].pop(), "rows of equal length"),
        (lambda d: d["layers"][0]["bias"].pop(), r"layers/0/bias has shape \[63\]; allowed: \[64\]"),
        (lambda d: d["layers"].pop(), r"layers/1/weight has shape \[64, 64\]; allowed: \[2, 64\]"),
        (lambda d: d.update(layers=d["layers"] * 9), "27 layers; allowed: 2 to 17"),
    ],
)
def test_a_bad_policy_is_refused_with_its_place(tmp_path, damage, message):
    damage(document := json.loads(policy_json(random_policy(), {}, {})))
    (path := tmp_path / "bad.policy.json").write_text(json.dumps(document))
    with pytest.raises(api.UserError, match=f"bad.policy.json: .*{message}"):
        api.load_policy(path)


@pytest.mark.parametrize("name", ["cut.pt", "cut.policy.json"])
def test_a_cut_off_file_is_named(tmp_path, name):
    whole = ORIGINAL.read_bytes() if name.endswith(".pt") else policy_json(random_policy(), {}, {})
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(api.UserError, match=f"{name}: not (a )?whole"):
        api.load_policy(tmp_path / name)


def test_loading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"model_state_dict": Trap()}, tmp_path / "zip.pt")
    (tmp_path / "plain.pt").write_bytes(pickle.dumps(Trap(), 2))
    for name in ("zip.pt", "plain.pt"):
        with pytest.raises(api.UserError, match=name):
            api.load_policy(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.pt", "wb") as file:
        file.truncate(2**31 + 2**20)
    with pytest.raises(api.UserError, match="at most 2,048 MiB"):
        api.load_policy(tmp_path / "huge.pt")


def original(change):
    checkpoint = torch.load(ORIGINAL)
    return change(checkpoint, checkpoint["model_state_dict"])


def renamed(state, before):
    return {"model_state_dict": {before + name: value for name, value in state.items()}}


@pytest.mark.parametrize(
    "change",
    [
        lambda whole, state: whole | renamed(state, "_orig_mod."),
        lambda whole, state: whole | {"torch": torch.__version__, "counts": np.int16([1]), "step": np.uint64(1)},
        lambda whole, state: whole | renamed(state, "module._orig_mod."),
        lambda whole, state: whole | {"model_state_dict": state | {"log_std": torch.zeros(2)}},
        lambda whole, state: whole | {"obs_mean": np.array(whole["obs_mean"]), "best": np.float32(1)},
        lambda whole, state: (
            whole | {"model_state_dict": {name: value.double().numpy() for name, value in state.items()}}
        ),
    ],
)
def test_a_checkpoint_from_other_code_loads(tmp_path, change):
    torch.save(original(change), tmp_path / "theirs.pth")
    assert api.load_policy(tmp_path / "theirs.pth").digest() == api.load_policy(ORIGINAL).digest()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole, state: state, "model_state_dict is missing; the file holds net.0.weight"),
        (lambda whole, state: whole | renamed(state, "actor."), "has actor.net.0.weight"),
        (
            lambda whole, state: whole | {"model_state_dict": state | {"net.1.weight": torch.ones(64)}},
            "has net.1.weight",
        ),
        (lambda whole, state: whole | {"args": argparse.Namespace()}, "holds argparse.Namespace"),
        (lambda whole, state: whole | {"notes": np.array([None])}, "holds a NumPy array of other than numbers"),
        (lambda whole, state: torch.nn.Linear(6, 2), "holds torch.nn.modules.linear.Linear"),
        (lambda whole, state: [state], "holds a list"),
        (lambda whole, state: whole | {"policy_config": {}, "activation": "relu"}, "activation is 'relu'"),
        (
            lambda whole, state: whole | {"model_state_dict": {n: v for n, v in state.items() if "weight" in n}},
            "net.0.bias is missing",
        ),
        (lambda whole, state: whole | {"obs_std": torch.ones(6, dtype=torch.cfloat)}, "obs_std is torch.complex64"),
    ],
)
def test_or_the_error_names_the_cause(tmp_path, change, cause):
    torch.save(original(change), tmp_path / "theirs.pt")
    with pytest.raises(api.UserError, match=cause):
        api.load_policy(tmp_path / "theirs.pt")


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda whole, path: torch.save(whole, path, pickle_protocol=5), "saved with pickle_protocol=5"),
        (lambda whole, path: path.write_bytes(pickle.dumps(whole)), "is a plain pickle"),
        (lambda whole, path: path.write_bytes(gzip.compress(ORIGINAL.read_bytes())), "is compressed"),
    ],
)
def test_other_ways_of_saving_are_named(tmp_path, save, cause):
    save(torch.load(ORIGINAL), tmp_path / "theirs.pt")
    with pytest.raises(api.UserError, match=cause):
        api.load_policy(tmp_path / "theirs.pt")


def test_the_callers_ways_of_loading_neither_matter_nor_change(monkeypatch):
    with serialization_config.patch({"load.mmap": True}), torch.serialization.safe_globals([np.ndarray]):
        assert api.load_policy(ORIGINAL).widths == (64, 64)
        assert np.ndarray in torch.serialization.get_safe_globals()


def test_other_things_that_are_called_pt(tmp_path):
    (tmp_path / "pointer.pt").write_text("version https://git-lfs.example/spec/v1")
    with zipfile.ZipFile(tmp_path / "archive.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("policy.pth", bytes(2**21))
    for name, cause in (("pointer", "Git LFS pointer"), ("archive", "a zip archive of policy.pth")):
        with pytest.raises(api.UserError, match=cause):
            api.load_policy(tmp_path / f"{name}.pt")
    with pytest.raises(api.UserError, match="unpacks to 2 MiB"):
        torch_files.parse_checkpoint((tmp_path / "archive.pt").read_bytes(), "archive.pt", most_bytes=2**20)
