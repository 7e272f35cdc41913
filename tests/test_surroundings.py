"""What the user's process, caches and disks are like changes nothing. tests/distributed has the shell's part."""

import ast
import errno
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import ExitStack
from importlib.metadata import packages_distributions
from pathlib import Path

import filelock
import gymnasium
import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from support import DATA, MESA_RAY, ROOT, findings, planted_policy, snapshot

from mesa_ray import api
from mesa_ray.experiments.protection_curve.plots import CURVE_PLOT
from mesa_ray.report.drawing import render
from mesa_ray.store import lock
from mesa_ray.store.results import Results


def torchs_modes():
    return (
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_num_threads(),
        torch.is_autocast_enabled("cpu"),
        torch.is_inference_mode_enabled(),
        torch.is_grad_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.mkldnn.matmul.fp32_precision,
        np.geterr(),
    )


def test_torchs_and_numpys_modes_change_no_number_and_are_left_as_they_were():
    policies = planted_policy(False), planted_policy(True)

    def results():
        pair = api.Pair(*policies)
        table = api.ablate(pair, api.Basis.of(pair), pair.episodes(2), fill="mean")
        env = gymnasium.make("mesa_ray:ShadowField-v0")
        env.reset(seed=1)
        return [
            table,
            api.aggregate(table),
            api.intervention_battery(api.load_policy(DATA / "original-format.pt")),
            pd.DataFrame([api.bundled_policy("medium_terminal").digest(), *env.step(np.ones(2))[0]]),
        ]

    expected = results()
    with ExitStack() as modes:
        for change, value, usual in (
            (torch.set_default_dtype, torch.float64, torch.float32),
            (torch.set_default_device, "meta", None),
            (torch.set_num_threads, 2, 1),
            (torch.use_deterministic_algorithms, True, False),
            (torch.set_float32_matmul_precision, "medium", "highest"),
        ):
            modes.callback(change, usual)
            change(value)
        for mode in (torch.autocast("cpu"), torch.inference_mode(), np.errstate(all="raise")):
            modes.enter_context(mode)
        before = torchs_modes()
        found = results()
        assert torchs_modes() == before
    for ours, usual in zip(found, expected):
        pd.testing.assert_frame_equal(ours, usual, check_exact=True)


def test_a_precision_that_torchs_backends_inherit_stays_inherited(request):
    request.addfinalizer(lambda: setattr(torch.backends, "fp32_precision", "none"))
    torch.backends.cuda.matmul.fp32_precision = "none"
    torch.backends.fp32_precision = "tf32"
    api.bundled_policy("medium_terminal")
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_matplotlibs_settings_change_no_figure_and_are_left_as_they_were(finished_run):
    theirs = {"savefig.bbox": "tight", "lines.linewidth": 9, "font.family": "serif", "text.usetex": True}
    with matplotlib.rc_context(theirs):
        drawn = render(CURVE_PLOT, findings(finished_run), None)
        assert matplotlib.rcParams["lines.linewidth"] == 9
    assert drawn["figures/protection-curve.png"] == (finished_run / "figures/protection-curve.png").read_bytes()


KERNEL = """
from mesa_ray.policy.kernels.jit import kernel

@kernel("i8(i8)")
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def test_a_kernel_cache_may_be_emptied_or_impossible(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)

    def run(**settings):
        command = [sys.executable, tmp_path / "kernel.py"]
        return subprocess.check_output(command, env=os.environ | settings, text=True).split()

    assert run() == ["42", "0"]
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(b"")
    assert [run(NUMBA_DISABLE_JIT="1"), run(NUMBA_CPU_NAME="generic")] == [["42", "0"], ["42", "1"]]
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()  # As root, only a file in a folder's place cannot be written.
    assert run(HOME=os.devnull, XDG_CACHE_HOME=os.devnull) == ["42", "0"]


def test_an_emptied_compiler_cache_still_compiles(tmp_path):
    code = "from mesa_ray.training.acceleration import compiler_problem; print(compiler_problem('cpu'))"

    def problem():
        settings = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", code], env=settings, text=True).strip()

    if problem() != "None":
        pytest.skip("needs a C++ compiler")
    for path in (path for path in tmp_path.rglob("*") if path.is_file()):
        path.write_bytes(b"")
    assert problem() == "None" and not list(tmp_path.rglob("*.so"))


def test_side_files_and_a_sync_tools_copies_are_no_results(run_copy, study_file, command):
    for path in [path for path in run_copy.rglob("*") if path.is_file()]:
        path.with_name(f"._{path.name}").write_bytes(bytes([0, 5, 22, 7, 0, 2, 0, 0]) + bytes(74))
    record = next(run_copy.glob(".mesa-ray/records/policy/[!.]*"))
    shutil.copy(record, record.with_stem(f"{record.stem} (conflicted copy)"))
    before = snapshot(run_copy)
    assert "cut off" not in command("run", study_file, "--out", run_copy) and snapshot(run_copy) == before


def test_a_part_of_the_folder_may_be_on_another_disk(tmp_path):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as elsewhere:
        (tmp_path / "big").symlink_to(elsewhere)
        results = Results(tmp_path)
        results.publish("k/a", "1", {"big/a.csv": b"1"})
        assert results.current("k/a", "1") and os.listdir(elsewhere) == ["a.csv"]


def test_a_disk_without_locks_is_held_by_a_lease(tmp_path, monkeypatch):
    def no_locks(self):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "_acquire", no_locks)
    monkeypatch.setattr(lock, "_RENEW_SECONDS", 0.2)
    with lock.exclusive(Results(tmp_path)), pytest.raises(api.UserError, match="another mesa-ray run is using"):
        lock.exclusive(Results(tmp_path)).__enter__()


@pytest.mark.parametrize("arguments", [["--help"], ["run", "smoke", "--dry-run"]], ids=str)
def test_a_closed_pipe_is_quiet(tmp_path, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}  # Otherwise argparse meets the closed pipe, and ignores it.
    run = subprocess.run([*MESA_RAY, *arguments], stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path, env=buffered)
    os.close(writer)
    assert (run.returncode, run.stderr) == (141, b"")


def test_a_closed_standard_output_stops_nothing(tmp_path):
    command = ["sh", "-c", '"$@" >&-', "sh", *MESA_RAY, "run", "smoke", "--dry-run"]
    run = subprocess.run(command, stderr=subprocess.PIPE, cwd=tmp_path)
    assert (run.returncode, run.stderr) == (0, b"")


def test_every_library_that_is_imported_is_declared_and_those_with_private_names_are_bounded():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]

    def plain(name):
        return re.sub(r"[-_.]", "", re.match(r"[\w.-]+", name)[0].lower())

    declared, modules = {plain(line): line for line in listed}, set()
    for path in Path(api.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            modules |= {alias.name for alias in node.names} if isinstance(node, ast.Import) else set()
            modules |= {node.module} if isinstance(node, ast.ImportFrom) else set()
    providers = packages_distributions()
    for module in modules:
        if (top := module.partition(".")[0]) not in (*sys.stdlib_module_names, "mesa_ray"):
            (line,) = {declared[name] for name in map(plain, providers[top]) if name in declared}
            assert "<" in line or "._" not in module, module
