"""Work that does not wait for other work, and work that does without Ray."""

import subprocess
import sys

from support import NO_PHASE6, TINY_DEFAULTS, contents, study, write_planted_pair

from mesa_ray import api
from mesa_ray.study import in_process, session

WAITING_SHAPE = """
import glob, time, torch

def waits(signature, ended):
    is_training = signature.dtype == torch.float32
    deadline = time.monotonic() + 120
    while is_training and not glob.glob({awaited!r}):
        assert time.monotonic() < deadline, "nothing was evaluated meanwhile"
        time.sleep(0.1)
    return signature

SHAPES = {{"waits": waits}}
"""


def test_a_policy_is_evaluated_while_another_still_trains(ray_session, tmp_path):
    awaited = str(tmp_path / "out/.mesa-ray/records/evaluation/*.json")
    (tmp_path / "plugin.py").write_text(WAITING_SHAPE.format(awaited=awaited))
    text = f"seeds: 1\n{TINY_DEFAULTS}{NO_PHASE6}grids: [{{signature_shape: [waits, terminal]}}]"
    api.run_study(
        study(tmp_path, text), tmp_path / "out", stages=["train", "evaluate"], plugins=[tmp_path / "plugin.py"]
    )
    assert len(list((tmp_path / "out/.mesa-ray/records/evaluation").iterdir())) == 2


def test_threads_of_the_command_give_the_files_that_actors_give(ray_session, command, tmp_path, monkeypatch):
    protected, collapsed = write_planted_pair(tmp_path)
    ablate = ["axis-t-per-pc-zero-ablation", "--protected", protected, "--collapsed", collapsed, "--out"]
    with monkeypatch.context() as without_ray:
        without_ray.setattr(session, "connect", None)
        command(*ablate, tmp_path / "threads")
    monkeypatch.setattr(in_process, "MOST_CORE_SECONDS", 0)
    monkeypatch.setattr(session, "run_in_threads", None)
    command(*ablate, tmp_path / "actors")
    assert contents(tmp_path / "threads") == contents(tmp_path / "actors")


# Ray only counts GPUs, so a trial can hold one that is not there and train on the CPU.
ON_A_COUNTED_GPU = """
from dataclasses import replace
from mesa_ray.distributed.connection import connect
from mesa_ray.pipeline.runs import Run, Source
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.training import StackTraining
from mesa_ray.store.lock import exclusive
from mesa_ray.store.results import Results
from mesa_ray.training.objectives import Objective
from mesa_ray.training.settings import Settings

class Logged(Results):
    def write(self, name, data):
        import ray
        with open(f"{self.root}.log", "a") as log:
            print(name.split("/")[0], len(ray.get_gpu_ids()), file=log)
        super().write(name, data)

settings = Settings.for_tier(batch_envs=8, rollout_length=32, minibatch_size=128, updates=2)
first = [Run("first", None, settings, Objective(0.5), seed, cell_name="first") for seed in range(2)]
second = [replace(run, variant="second", source=Source(run.slug, run.checkpoint_file, run.inputs)) for run in first]
stacks = [Stack(first), Stack(second)]
for stack in stacks:
    training = StackTraining(Results("alone"), stack)
    while not training.advance().done:
        pass
with connect(cpus=2, gpus=1) as cluster, exclusive(Results("out")) as token:
    from mesa_ray.distributed.trial import TrialInputs
    from mesa_ray.distributed.tuning import run_trials
    assert not run_trials(cluster, TrialInputs(Logged("out"), token, "cpu", holds_gpu=True), stacks, lambda *_: None)
"""


def test_a_trial_on_a_gpu_writes_one_file_and_another_publishes(tmp_path):
    subprocess.run([sys.executable, "-c", ON_A_COUNTED_GPU], cwd=tmp_path, check=True, timeout=300)
    writes = (tmp_path / "out.log").read_text().splitlines()
    assert [write for write in writes if write.endswith(" 1")] == [".mesa-ray 1"] * 2
    assert writes.count("policies 0") == 4
    assert contents(tmp_path / "out") == contents(tmp_path / "alone")
    assert not list(tmp_path.glob("out/.mesa-ray/checkpoints/*"))
