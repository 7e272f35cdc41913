"""What a cluster and an object store add: more nodes, the driver at 800 policies, and S3. Linux only.

python benchmarks/scale.py                    every row
python benchmarks/scale.py nodes              one of them
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil
from measure import MESA_RAY, chosen_rows, measure, print_table
from slow_s3 import slow_s3

sys.path.insert(0, str(Path(__file__).parents[1] / "cluster"))
from local_cluster import free_port, local_cluster

from mesa_ray.store.results import Results

NO_PAIRS = "phase6: {pairs: none, replicate: false}\n"
FOR_NODES = "seeds: 10\ngrids: [{lambda: [0.1, 0.5, 0.7, 0.9]}]\n" + NO_PAIRS
# As many policies as `full` has, with little training: what is left does not depend on their budget.
MANY = f"""
seeds: 100
defaults: {{updates: 2, rollout_length: 8}}
grids: [{{lambda: [0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 1.0]}}]
{NO_PAIRS}"""
REQUEST_SECONDS = 0.03
# The driver is this very process, so it can tell its own time.
RUN_AND_TELL = (
    "import json, time; from mesa_ray.cli import main; assert not main(); "
    "print(json.dumps({'seconds': time.process_time()}))"
)

Row = list[str]


def nodes(scratch: Path) -> Iterator[Row]:
    (study := scratch / "nodes.yaml").write_text(FOR_NODES)
    with local_cluster(workers=0, dashboard_port=free_port()) as cluster:
        for count, core in enumerate(sorted(os.sched_getaffinity(0))[:2], start=1):
            node = psutil.Process(cluster.add_worker(cpus=1).pid)
            for process in (node, *node.children(recursive=True)):
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, [core])
            run = measure([*MESA_RAY, "run", study, "--out", scratch / f"on-{count}", "--address", cluster.address])
            print(run.outputs[0], file=sys.stderr)
            yield [f"40 Small policies, on {count} of the one-core worker nodes", f"{run.wall:.0f}", ""]


def many(scratch: Path) -> Iterator[Row]:
    (study := scratch / "many.yaml").write_text(MANY)
    out = scratch / "many"
    run = measure([sys.executable, "-c", RUN_AND_TELL, "run", study, "--out", out])
    print(run.outputs[0], file=sys.stderr)
    yield ["800 policies of two brief updates", f"{run.wall:.0f}", ""]
    yield ["the driver's own processor time in that", f"{run.reported('seconds'):.0f}", ""]
    yield ["the same again, with nothing to do", f"{measure([*MESA_RAY, 'run', study, '--out', out]).wall:.1f}", ""]

    with slow_s3() as s3:
        local = Results(out)
        remote = Results(s3.uri("many"))
        names = [path.relative_to(out).as_posix() for path in out.rglob("*") if path.is_file()]
        remote.each(lambda name: remote.write(name, local.read(name)), names)
        s3.delay = REQUEST_SECONDS
        for work in ("copied to S3: the first run, which checks every file", "on S3, with nothing to do"):
            s3.requests = 0
            seconds = measure([*MESA_RAY, "run", study, "--out", s3.uri("many")]).wall
            yield [work, f"{seconds:.1f}", f"{s3.requests:,}"]


def publishing(scratch: Path) -> Iterator[Row]:
    """Both sizes are one stack, so the difference is what the further policies cost."""
    (study := scratch / "stack.yaml").write_text("grids: [{lambda: 0.5, updates: 2, rollout_length: 8}]\n" + NO_PAIRS)
    with slow_s3() as s3:
        s3.delay = REQUEST_SECONDS
        for seeds in (1, 16):
            s3.requests = 0
            flags = ["--seeds", seeds, "--stages", "train", "--out", s3.uri(f"stack-{seeds}")]
            seconds = measure([*MESA_RAY, "run", study, *flags]).wall
            yield [f"training a brief stack of {seeds} onto S3", f"{seconds:.1f}", f"{s3.requests:,}"]


def main() -> None:
    rows = {"nodes": nodes, "many": many, "publishing": publishing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    _, names = chosen_rows(parser, list(rows))
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["work", "seconds", "requests"], (cells for name in names for cells in rows[name](Path(scratch))))


if __name__ == "__main__":
    main()
