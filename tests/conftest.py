import os
import shutil

import pytest
import torch
from hypothesis import settings
from support import TINY_STUDY, write_planted_pair

from mesa_ray import api
from mesa_ray.cli import main
from mesa_ray.distributed.connection import connect
from mesa_ray.distributed.private import LOOPBACK

os.environ.update(LOOPBACK)
os.environ.pop("RAY_ADDRESS", None)
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def ray_session():
    """One private Ray for every test that runs a study in this process."""
    with connect(cpus=2):
        yield


@pytest.fixture(scope="session")
def study_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_planted_pair(folder)
    (folder / "tiny.yaml").write_text(TINY_STUDY, encoding="utf-8")
    return folder / "tiny.yaml"


@pytest.fixture(scope="session")
def finished_run(ray_session, study_file, tmp_path_factory):
    """The tiny study, run once. Do not change it: use `run_copy`."""
    out = tmp_path_factory.mktemp("finished") / "out"
    api.run_study(study_file, out)
    return out


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "out")


@pytest.fixture(scope="session")
def cliff():
    return api.Pair(api.bundled_policy("medium_lambda_0_95"), api.bundled_policy("medium_lambda_0_97"))


@pytest.fixture(scope="session")
def cliff_basis(cliff):
    return api.Basis.of(cliff)


@pytest.fixture
def command(capsys):
    """Runs `mesa-ray` in this process, requires success, and gives what it printed."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert code == 0, printed.err
        return printed.out

    return run


@pytest.fixture
def refused(capsys):
    """Runs `mesa-ray` in this process, requires a failure in one line, and gives that line."""

    def run(*arguments):
        code = main([str(argument) for argument in arguments])
        lines = capsys.readouterr().err.splitlines()
        assert code != 0
        assert len(lines) == 1, lines
        return lines[0]

    return run
