"""The whole study, as a Ray job. It takes the arguments of `mesa-ray run`."""

import sys

from mesa_ray.cli import main

raise SystemExit(main(["run", *sys.argv[1:]]))
