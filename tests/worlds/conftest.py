import runpy

import pytest
from support import ROOT


@pytest.fixture(scope="session")
def drone():
    (world,) = runpy.run_path(str(ROOT / "examples" / "own_world.py"))["WORLDS"]
    return world
