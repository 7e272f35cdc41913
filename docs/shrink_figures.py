"""Gives the PNG files in a folder a palette, which is a third of the size. `make example` runs it."""

import sys
from pathlib import Path

from PIL import Image

if __name__ == "__main__":
    for path in Path(sys.argv[1]).glob("*.png"):
        Image.open(path).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path)
