"""Training, evaluation and Phase 5's tables, as a Ray job. It takes the arguments of `mesa-ray run`."""

import sys

from mesa_ray.cli import main

raise SystemExit(main(["run", *sys.argv[1:], "--stages", "phase5"]))
