"""A Tune trial: one stack, so on a CPU one cell with its training seeds."""

from dataclasses import asdict, dataclass

import numpy as np
from ray import tune
from ray._raylet import setproctitle  # type: ignore[attr-defined]

from mesa_ray.errors import UserError
from mesa_ray.numerics import standard_modes
from mesa_ray.pipeline.machine import resolve_device
from mesa_ray.pipeline.plugin_faults import plugin_faults_explained
from mesa_ray.pipeline.stack import Stack
from mesa_ray.pipeline.trained_stack import publish_handed_over
from mesa_ray.pipeline.training import StackTraining
from mesa_ray.store.formats import Json
from mesa_ray.store.lock import check_shared
from mesa_ray.store.results import Results


@dataclass(frozen=True)
class TrialInputs:
    """What every trial is given."""

    results: Results
    token: str
    device: str
    holds_gpu: bool  # Then another trial publishes, which holds none.


class StackTrial(tune.Trainable):
    """It keeps no checkpoint with Tune: a restarted trial finds the stack's own in the results folder."""

    def setup(self, config: Json, inputs: TrialInputs | None = None) -> None:
        assert inputs
        self._inputs = inputs
        self.reset_config(config)

    def reset_config(self, new_config: Json) -> bool:
        self._stack: Stack = new_config["stack"]
        self._training: StackTraining | None = None
        return True

    def step(self) -> Json:
        # A reused actor keeps its first name, so the trial goes in the title that the dashboard and `top` show.
        setproctitle(f"ray::{self.config['trial']}")
        inputs = self._inputs
        try:
            with standard_modes(), plugin_faults_explained():
                if self._training is None:
                    check_shared(inputs.results, inputs.token)
                    if self.config["publishes"]:
                        publish_handed_over(inputs.results, self._stack)
                        return {"done": True}
                    device = resolve_device(inputs.device)
                    self._training = StackTraining(inputs.results, self._stack, device, hands_over=inputs.holds_gpu)
                progress = self._training.advance()
        except UserError as error:  # Trying again would not help, and the user needs the line and not a traceback.
            return {"done": True, "user_error": str(error)}
        means = {name: float(np.mean(values)) for name, values in progress.metrics.items()}
        return {"done": progress.done, "progress": asdict(progress), **means}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        return None
