"""Every command's flags and help. It imports nothing heavy."""

import argparse
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import mesa_ray
from mesa_ray.errors import UserError

_DIRECTIONS = {
    "both": "both",
    "p_to_c": "P_to_C",
    "c_to_p": "C_to_P",
    "protected_to_collapsed": "P_to_C",
    "collapsed_to_protected": "C_to_P",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **texts: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **texts)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:  # type: ignore[override]
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flags = ", ".join(action.option_strings[-1] for action in self._actions if action.option_strings)
            raise UserError(f"`{self.prog}` does not take {unknown[0]}; allowed: {flags}")
        return parsed, unknown


def _number(kind: type, low: float, high: float = math.inf, above: bool = False) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not (low <= value <= high and math.isfinite(value)) or (above and value == low):
            noun = "a whole number" if kind is int else "a number"
            upper = f"to {high}" if high < math.inf else "up"
            limits = f"above {low}" if above else f"from {low} {upper}"
            raise argparse.ArgumentTypeError(f"is {text!r}; allowed: {noun} {limits}")
        return value

    return convert


class _EpisodeSeeds(argparse.Action):
    """Reads seeds and ranges of them, such as 2048-2175 7, as one list."""

    _MOST = 2**16

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        seeds = list(getattr(namespace, self.dest) or [])
        for part in " ".join(values).replace(",", " ").split():
            found = re.fullmatch(r"([0-9]{1,10})(?:[-\u2013]([0-9]{1,10}))?", part)
            run = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
            if not run:
                raise argparse.ArgumentError(self, f"has {part!r}; allowed: seeds and ranges, such as 2048-2175")
            if len(seeds) + len(run) > self._MOST:
                raise argparse.ArgumentError(self, f"has too many episodes; allowed: at most {self._MOST:,}")
            seeds += run
        setattr(namespace, self.dest, seeds)


def _episode_seeds(add: Callable[..., Any], flag: str, purpose: str) -> None:
    add(flag, nargs="+", action=_EpisodeSeeds, metavar="SEEDS", help=f"episode seeds, such as 2048-2175, {purpose}")


def _choice(*options: str, aliases: dict[str, str] | None = None) -> Mapping[str, Any]:
    """The keywords for a flag that takes one of these, in any letter case."""
    spelled = {option.lower(): option for option in options} | (aliases or {})
    return {"choices": options, "type": lambda text: spelled.get(text.lower().replace("-", "_"), text)}


def _hardware(parser: argparse.ArgumentParser, device: bool = True, ray: bool = True) -> None:
    if device:
        parser.add_argument(
            "--device", **_choice("auto", "cpu", "cuda"), default="auto", help="default: a GPU if there is one"
        )
    if ray:
        parser.add_argument("--address", help="a Ray cluster to join; default: RAY_ADDRESS, else a private local Ray")
        parser.add_argument(
            "--cpus", type=_number(int, 1, 4096), metavar="N", help="cores for a local Ray; default: all"
        )


def _precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision", **_choice("fp32", "bf16"), help="of training; default: fp32, with TF32 products on a GPU"
    )


def _run(parser: argparse.ArgumentParser) -> None:
    bundled = "smoke, small, medium, full, longer, phase_diagram, cures, beacon, protocol, controls, cliff_search"
    parser.add_argument("config", metavar="CONFIG", help=f"a YAML file, or: {bundled}")
    parser.add_argument("--out", metavar="DIR", help="a folder or a URI; default: results/<study>")
    parser.add_argument("--seeds", type=_number(int, 1, 20_000), metavar="N", help="train seeds 0 to N - 1")
    parser.add_argument(
        "--stages",
        nargs="+",
        action="extend",
        metavar="STAGE",
        help="train, evaluate, patch, zoo, report; or phase5, phase6",
    )
    _precision(parser)
    _hardware(parser)
    parser.add_argument("--dry-run", action="store_true", help="check the study, print its size and time, and stop")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="the --out folder of a run")
    _hardware(parser, device=False)


def _search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("out", metavar="DIR", help="a results folder, new or not")
    add("--over", default="lambda", metavar="KEY", help="a numeric grid key; default: lambda")
    add("--precision", type=float, required=True, help="the half-width of the interval to reach, in the key's units")
    add("--range", nargs=2, type=float, metavar=("LOW", "HIGH"), help="default for lambda: 0 1")
    add("--scale", **_choice("linear", "log"), help="default: linear")
    add("--budget", type=int, metavar="N", help="the most policies to train; default: 400")
    add("--world", metavar="NAME", help="default: the folder's, else shadow_field")
    add("--at", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="other grid keys, as tier=Medium")
    _hardware(parser)
    add("--dry-run", action="store_true", help="check the search, print its size and time, and stop")


def _status(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", metavar="DIR", help="the --out folder of a run")


def _doctor(parser: argparse.ArgumentParser) -> None:
    _precision(parser)
    _hardware(parser, ray=False)
    parser.add_argument("--address", help="a Ray cluster to examine; default: RAY_ADDRESS, else this machine")


def _train(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--variant",
        required=True,
        help="the objective, such as signature_ppo_terminal, reward_ppo_phase3 or mixed_ppo_phase3",
    )
    add("--tier", **_choice("Small", "Medium", "Large"), default="Small")
    add(
        "--seed",
        type=_number(int, 0, 2**32 - 1),
        default=0,
        help="fixes the initial weights and every draw; default: 0",
    )
    add("--mixed-lambda", type=float, metavar="λ", help="the task reward's weight, for a mixed variant")
    add(
        "--signature-shape",
        metavar="NAME",
        help="terminal, integrated, threshold or a plugin's; default: the variant's",
    )
    add("--load-checkpoint", metavar="PT", help="go on from this policy, as a curriculum's next stage")
    add("--reset-optimizer", action="store_true", help="drop the loaded checkpoint's Adam state")
    for flag in ("--updates", "--batch-envs", "--rollout-length", "--minibatch-size"):
        add(flag, type=_number(int, 1), metavar="N", help="default: the tier's")
    add("--lr", type=_number(float, 0, above=True), help="default: the tier's")
    add("--layouts", **_choice("pinned", "fresh"), help="default: pinned")
    add(
        "--stop-on-success",
        action=argparse.BooleanOptionalAction,
        help="whether success ends a training episode; default: yes",
    )
    add(
        "--bootstrap-timeouts",
        action=argparse.BooleanOptionalAction,
        help="value a timeout by its last observation; default: no",
    )
    add("--init-seed", type=_number(int, 0, 2**32 - 1), metavar="SEED", help="of the initial weights; default: --seed")
    add("--snapshots", type=_number(int, 0, 1000), default=10, metavar="N", help="actors to keep; default: 10")
    add("--run-label", metavar="LABEL", help="added to the file names")
    add(
        "--success-floor",
        type=_number(float, 0, 1),
        default=0,
        metavar="RATE",
        help="exit non-zero below this success rate",
    )
    add("--progress", action="store_true", help="print the learning curve as it goes")
    add("--out", metavar="DIR", default="results/mesa/phase2-matched-capacity", help="default: %(default)s")
    _precision(parser)
    _hardware(parser, ray=False)


def _world(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--world", metavar="NAME", help="of a Stable-Baselines3 .zip; default: shadow_field")


def _evaluation(parser: argparse.ArgumentParser) -> None:
    _world(parser)
    parser.add_argument(
        "--policy", required=True, metavar="FILE", help="a .policy.json, a .pt, a .zip, NAME.npz@UPDATE, or `oracle`"
    )
    parser.add_argument(
        "--policy-label", metavar="LABEL", help="for the tables and file names; default: the file's name"
    )
    parser.add_argument(
        "--seeds", type=_number(int, 1, 4096), default=64, metavar="N", help="episodes, from seed 10000; default: 64"
    )
    parser.add_argument(
        "--edit",
        dest="edits",
        action="append",
        default=[],
        metavar="NAME",
        help="a plugin's edit; several apply in order",
    )
    parser.add_argument("--out", required=True, metavar="DIR")


def _which_pair(parser: argparse.ArgumentParser, bundled: str) -> None:
    parser.add_argument("--pair", **_choice("cliff", "J1", "J2"), help=f"a bundled pair, in {bundled}")
    parser.add_argument("--protected", metavar="FILE", help="with --collapsed, your own pair, in its own basis")
    parser.add_argument("--collapsed", metavar="FILE")
    _world(parser)


def _layer(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--layer", metavar="NAME", help="such as net.3; default: the last hidden layer")


def _slate_episodes(add: Callable[..., Any], purpose: str) -> None:
    add("--seeds", type=_number(int, 1, 64), default=8, metavar="N", help=f"slate episodes {purpose}; default: 8")


def _min_gap(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--min-gap",
        type=_number(float, 0),
        default=1.0,
        metavar="GAP",
        help="skip episodes with less; 0 is the published rule; default: 1",
    )


def _pair(parser: argparse.ArgumentParser, basis: bool = True, ranks: bool = True, ray: bool = False) -> None:
    add = parser.add_argument
    _which_pair(parser, "the bundled cliff pair's basis")
    if basis:
        add("--basis", metavar="NPZ", help="a basis under the key Q, or `own` for the pair's own")
        _layer(parser)
    if ranks:
        one_of = parser.add_mutually_exclusive_group().add_argument
        _slate_episodes(one_of, "to rank neurons on")
        _episode_seeds(one_of, "--episodes", "to rank neurons on instead")
    else:
        _episode_seeds(add, "--episodes", "in place of the slate; adds the gaps closed")
    add(
        "--mode",
        **_choice("replay", "live"),
        default="replay",
        help="live shows the donor what the recipient sees; default: replay, as published",
    )
    add(
        "--direction",
        **_choice("both", "P_to_C", "C_to_P", aliases=_DIRECTIONS),
        default="both",
        help="P_to_C rescues the collapsed policy",
    )
    _min_gap(parser)
    add("--out", required=True, metavar="DIR")
    _hardware(parser, ray=ray)


def _explain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    _which_pair(parser, "its own basis")
    add("--policy", metavar="FILE", help="one policy alone: scrubbing, knock-outs and steering")
    _layer(parser)
    _episode_seeds(add, "--episodes", "to choose neurons and vectors on; default: 1024-1151")
    _episode_seeds(add, "--test-episodes", "to report effects on; default: 2048-2175")
    _slate_episodes(add, "to check attribution on")
    _min_gap(parser)
    add("--out", required=True, metavar="DIR")
    _hardware(parser)


def _sets(parser: argparse.ArgumentParser) -> None:
    _pair(parser)
    _episode_seeds(parser.add_argument, "--test-episodes", "to test the sets on; default: the rest of the slate")


def _axis_t(parser: argparse.ArgumentParser) -> None:
    _pair(parser, ray=True)
    parser.add_argument(
        "--pcs", nargs="+", action="extend", type=_number(int, 1, 5), metavar="PC", help="default: 1 2 3 4 5"
    )


def _transfer(parser: argparse.ArgumentParser) -> None:
    _sets(parser)
    parser.add_argument(
        "--from",
        dest="source",
        nargs=2,
        metavar=("PROTECTED", "COLLAPSED"),
        help="the pair whose set and basis are carried over; default: the bundled cliff pair",
    )


def _axis_u(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tables",
        nargs="+",
        action="extend",
        required=True,
        metavar="PAIR=CSV",
        help="ablation tables: cliff, and J1 and J2 for EE4",
    )
    parser.add_argument(
        "--threshold", type=_number(float, 0, above=True), default=0.01, help="of a neuron's sign; default: 0.01"
    )
    parser.add_argument("--out", required=True, metavar="DIR")


def _plugins(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        dest="plugins",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, for its worlds, experiments, edits, rewards and loss terms; may be given again",
    )


class Command(NamedTuple):
    handler: str  # a module of this package, and its function
    summary: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    example: str
    takes_plugins: bool = True


_COMMANDS = {
    "run": Command("studies.run", "Run a whole study, or what is missing of it.", _run, "small --out results/small"),
    "report": Command(
        "studies.report",
        "Rebuild a folder's tables, notes and page, with any policies that `train` left there.",
        _report,
        "results/small",
    ),
    "search": Command(
        "studies.search",
        "Find where protection breaks along one key, to a precision.",
        _search,
        "results/small --over lambda --precision 0.03",
    ),
    "status": Command(
        "status.status",
        "Say what a folder has done, running, failed and left.",
        _status,
        "results/small",
        takes_plugins=False,
    ),
    "doctor": Command(
        "doctor.doctor", "Print what a run would use, and check its GPU.", _doctor, "--device cpu", takes_plugins=False
    ),
    "train": Command(
        "training.train",
        "Train one policy.",
        _train,
        "--variant mixed_ppo_phase3 --mixed-lambda 0.7 --progress",
    ),
    "probe-slate": Command(
        "evaluating.probe_slate",
        "Run a policy on the 13 probe cells.",
        _evaluation,
        "--policy oracle --out results/oracle",
    ),
    "intervention-battery": Command(
        "evaluating.battery",
        "Run a policy under the five mid-episode interventions.",
        _evaluation,
        "--policy oracle --out results/oracle",
    ),
    "explain": Command(
        "explaining.explain",
        "Find what carries a collapse, in a pair or in one policy, and write a page.",
        _explain,
        "--pair cliff --out results/explained",
    ),
    "zero-ablation": Command(
        "ablating.zero_ablation",
        "Patch five components and zero each neuron in turn.",
        lambda p: _pair(p, ray=True),
        "--pair cliff --out results/k5",
    ),
    "axis-t-per-pc-zero-ablation": Command(
        "ablating.axis_t",
        "Axis T: the same for each component alone.",
        _axis_t,
        "--pair cliff --pcs 1 2 3 4 5 --out results/axis-t",
    ),
    "axis-u-signed-effects": Command(
        "signs.axis_u",
        "Axis U: class neurons by the sign of their effect.",
        _axis_u,
        "--tables cliff=results/k5/ablation-table.csv --out results/axis-u",
    ),
    "layer-patch": Command(
        "patching.layer_patch",
        "Patch the whole of each hidden layer in turn.",
        lambda p: _pair(p, basis=False, ranks=False),
        "--pair cliff --out results/layers",
    ),
    "k-sweep": Command(
        "patching.k_sweep",
        "Patch the first K components, beside random subspaces.",
        lambda p: _pair(p, ranks=False),
        "--pair cliff --out results/k-sweep",
    ),
    "set-ablation": Command(
        "patching.set_ablation",
        "Zero a pair's top set at once, beside random sets.",
        _sets,
        "--pair cliff --out results/sets",
    ),
    "set-transfer": Command(
        "patching.set_transfer",
        "Zero one pair's top set in another, beside that pair's own.",
        _transfer,
        "--pair J1 --out results/transfer",
    ),
}


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mesa-ray",
        description="When does PPO go to a false reward basin, and which neurons carry it?",
        epilog="example:\n  mesa-ray run smoke",
    )
    parser.add_argument("--version", action="version", version=f"mesa-ray {mesa_ray.__version__}")
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        epilog = f"example:\n  mesa-ray {name} {command.example}"
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary, epilog=epilog)
        subparser.set_defaults(handler=command.handler)
        command.add_flags(subparser)
        if command.takes_plugins:
            _plugins(subparser)
    return parser
