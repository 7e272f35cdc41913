"""Six trained Medium policies that ship with the package. README.md in this folder says where they come from."""

from importlib.resources import files

import numpy as np
import torch

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.policy.network import Layer, Policy

PAIRS = {
    "cliff": ("medium_lambda_0_95", "medium_lambda_0_97"),
    "J1": ("medium_terminal", "medium_lambda_1_0"),
    "J2": ("medium_lambda_0_9", "medium_lambda_0_99"),
}
NOTICE = "These figures are about the Medium policies bundled with mesa-ray, not about policies from your own run."
_WEIGHT_UNIT = 1e4  # Weights and biases are stored as whole multiples of one over this.


@standard_modes()
def bundled_policy(name: str) -> Policy:
    """Loads one of the policies that `PAIRS` names."""
    names = [member for pair in PAIRS.values() for member in pair]
    if name not in names:
        raise UserError(f"no bundled policy is called {name!r}; allowed: {', '.join(names)}")
    with files(__name__).joinpath(f"{name}.npz").open("rb") as file, np.load(file) as arrays:

        def tensor(key: str, unit: float = 1) -> torch.Tensor:
            return torch.from_numpy(arrays[key] / unit).float()

        layer_count = sum(key.startswith("weight") for key in arrays)
        layers = tuple(
            Layer(tensor(f"weight{index}", _WEIGHT_UNIT), tensor(f"bias{index}", _WEIGHT_UNIT))
            for index in range(layer_count)
        )
        return Policy(layers, tensor("obs_mean"), tensor("obs_std"), name=name)
