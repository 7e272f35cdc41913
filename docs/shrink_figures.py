"""Gives the PNG files in a folder a palette, which is a third of the size. `make example` runs it."""

import sys
from pathlib import Path

from mesa_ray.report.figures import with_palette

if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.png"):
        path.write_bytes(with_palette(path.read_bytes()))
