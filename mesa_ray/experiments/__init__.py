"""One home for each question. The stages, the files that we own, the forecast and the report all follow from this list.

Its order is that of the report.
"""

from mesa_ray.experiments.attribution.experiment import Attribution
from mesa_ray.experiments.clean_control import CleanControl
from mesa_ray.experiments.comparisons import Comparisons
from mesa_ray.experiments.curricula import Curricula
from mesa_ray.experiments.dynamics.experiment import Dynamics
from mesa_ray.experiments.explain.faithfulness import Faithfulness
from mesa_ray.experiments.explain.live_patch import LivePatch
from mesa_ray.experiments.explain.opening import Explanation
from mesa_ray.experiments.explain.without_donor import WithoutDonor
from mesa_ray.experiments.explorer.examples import ActionFields, Contrast
from mesa_ray.experiments.explorer.pairs import PairExplorer, PairFields
from mesa_ray.experiments.explorer.policies import PolicyExplorer
from mesa_ray.experiments.found_policies import FoundPolicies
from mesa_ray.experiments.glossary import Terms
from mesa_ray.experiments.interventions import Interventions
from mesa_ray.experiments.k_sweep import KSweep
from mesa_ray.experiments.layer_patch import LayerPatch
from mesa_ray.experiments.learning_curves import LearningCurves
from mesa_ray.experiments.neuron_ablation.experiment import NeuronAblation
from mesa_ray.experiments.probes import Probes
from mesa_ray.experiments.protection_curve.experiment import ProtectionCurve
from mesa_ray.experiments.published.all_predictions import AllPredictions
from mesa_ray.experiments.published.axis_t import AxisT
from mesa_ray.experiments.published.axis_u import AxisU
from mesa_ray.experiments.published.crossover import Crossover
from mesa_ray.experiments.published.curve_predictions import CurvePredictions
from mesa_ray.experiments.published.opening import Opening
from mesa_ray.experiments.published.pair_predictions import PairPredictions
from mesa_ray.experiments.published.replication import Replication
from mesa_ray.experiments.rankings import Rankings
from mesa_ray.experiments.set_ablation import SetAblation
from mesa_ray.experiments.shortcut_or_hack.experiment import ShortcutOrHack
from mesa_ray.experiments.signature_shapes import SignatureShapes
from mesa_ray.experiments.sweeps.key_curves import KeyCurves
from mesa_ray.experiments.sweeps.phase_diagrams import PhaseDiagrams
from mesa_ray.experiments.threshold_search import ThresholdSearch
from mesa_ray.experiments.trajectories import Trajectories
from mesa_ray.experiments.zoo.experiment import Zoo
from mesa_ray.pipeline.experiment import Experiment

EXPERIMENTS: tuple[Experiment, ...] = (
    ThresholdSearch(),
    PhaseDiagrams(),
    Rankings(),
    Contrast(),
    ProtectionCurve(),
    KeyCurves(),
    PolicyExplorer(),
    Dynamics(),
    ShortcutOrHack(),
    ActionFields(),
    CurvePredictions(),
    LearningCurves(),
    SignatureShapes(),
    Curricula(),
    CleanControl(),
    Comparisons(),
    Probes(),
    Interventions(),
    FoundPolicies(),
    Zoo(),
    Explanation(),
    PairFields(),
    Faithfulness(),
    LivePatch(),
    PairExplorer(),
    Trajectories(),
    WithoutDonor(),
    Opening(),
    PairPredictions(),
    LayerPatch(),
    KSweep(),
    AxisT(),
    NeuronAblation(),
    AxisU(),
    SetAblation(),
    AllPredictions(),
    Attribution(),
    Replication(),
    Crossover(),
    Terms(),
)
