"""`layer-patch`, `k-sweep`, `set-ablation` and `set-transfer`. Each takes less time than Ray takes to start."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from mesa_ray.cli import plugins
from mesa_ray.cli.outputs import Summary, check_only_adds, pair_aspects
from mesa_ray.cli.pairs import GivenPair, directions_of, episodes_of, ranking_episodes
from mesa_ray.errors import UserError
from mesa_ray.experiments.k_sweep import KSweep
from mesa_ray.experiments.layer_patch import LayerPatch
from mesa_ray.experiments.patch_success import SHORT_NAMES, success_summary
from mesa_ray.experiments.set_ablation import SetAblation, set_summary
from mesa_ray.interpret.basis import Basis
from mesa_ray.interpret.pair import USUAL_MIN_GAP, Direction, check_comparable, episode_seeds, episodes_with_gap
from mesa_ray.interpret.patch import Mode
from mesa_ray.output import say
from mesa_ray.pipeline.bundled_notice import summary_contents
from mesa_ray.pipeline.gpu_check import ready_for_patching
from mesa_ray.pipeline.jobs import Job, read_jobs
from mesa_ray.pipeline.machine import resolve_device
from mesa_ray.pipeline.pair_sets import Role
from mesa_ray.pipeline.pairs import MAX_RANK, contrasting_episodes
from mesa_ray.pipeline.worker import PairSource
from mesa_ray.stats.gaps import closed_by_group
from mesa_ray.store.formats import Json
from mesa_ray.store.outputs import Document, Table, as_files
from mesa_ray.store.results import fingerprint
from mesa_ray.study.session import in_process_session
from mesa_ray.study.tasks import Task
from mesa_ray.study.terminal import show

OWN = "own"
TRANSFERRED = "transferred"

_SETTINGS = ("min_gap", "seeds", "episodes", "test_episodes", "layer", "basis")


def _device(flags: Namespace) -> str:
    return ready_for_patching(resolve_device(flags.device))


def _aspects(summary: Summary) -> Json:
    flags = summary["flags"]
    directions = list(Direction) if flags["direction"] == "both" else [flags["direction"]]
    return {
        **pair_aspects(summary),
        **{f"--{name.replace('_', '-')}": flags.get(name) for name in _SETTINGS},
        "--mode": flags.get("mode", Mode.REPLAY),
        "--from": flags.get("source"),
        **{f"--direction ({direction})": True for direction in directions},
        **{f"file for {flag}": digest for flag, digest in summary.get("files_sha256", {}).items()},
    }


_NOT_OF_THE_RESULT = ("handler", "plugins", "registry", "world")


@dataclass(frozen=True)
class _Command:
    flags: Namespace
    pairs: dict[str, GivenPair]  # OWN, and perhaps TRANSFERRED
    basis: Basis | None = None

    def _about(self) -> Json:
        digests: Json = {}
        if self.basis and self.flags.basis not in (None, "own"):
            digests["--basis"] = self.basis.digest()
        if lender := self.pairs.get(TRANSFERRED):
            digests["--from"] = [lender.pair.protected.digest(), lender.pair.collapsed.digest()]
        flags = {name: value for name, value in vars(self.flags).items() if name not in _NOT_OF_THE_RESULT}
        return self.pairs[OWN].about() | {"flags": flags, "files_sha256": digests}

    def run(
        self,
        direction_job: Callable[[dict[str, PairSource], Direction], Job],
        summarise: Callable[[pd.DataFrame], pd.DataFrame],
        pair_column: bool = False,
    ) -> None:
        name = self.flags.command
        key = f"command/{name}"
        given = self.pairs[OWN]
        about = self._about()
        experiments = plugins.pair_experiments(self.flags)
        results = plugins.results_of(self.flags)
        with in_process_session(results, key, given.pair.device) as session:
            check_only_adds(results, name, f"{name}.json", about, _aspects)
            sources = {part: pair.source(results) for part, pair in self.pairs.items()}
            for part, source in sources.items():
                session.worker.keep(source, self.pairs[part].pair)
            pair_set = given.pair_set(sources[OWN], self.flags)
            plugins.check_pair_experiments_only_add(results, experiments, pair_set)

            jobs = [direction_job(sources, direction) for direction in directions_of(self.flags)]
            session.complete([Task(job, name) for job in jobs])
            episodes = read_jobs(results, jobs)
            if pair_column:
                episodes["pair"] = given.role.value
            summary = summarise(episodes)
            about["seeds"] = sorted(set(episodes.seed))
            contents = summary_contents(Document(name), about)
            contents[Table(name, list(summary))] = summary
            contents[Table(f"{name}-episodes", list(episodes))] = episodes
            results.publish(key, fingerprint(about), as_files(contents))
            show(summary)
            say(f"Wrote {results.shown(name)}.csv")
            plugins.run_pair_experiments(session, experiments, pair_set)


def _patched_episodes(flags: Namespace, given: GivenPair) -> list[int]:
    """The gaps closed are over all of `--episodes`, whatever their own gaps."""
    with_gap = given.pair.episodes(None, flags.min_gap, episodes_of(flags))
    return with_gap if flags.episodes is None else list(episodes_of(flags))


def _by(flags: Namespace, columns: Sequence[str]) -> Callable[[pd.DataFrame], pd.DataFrame]:
    def summarise(episodes: pd.DataFrame) -> pd.DataFrame:
        gaps = (episodes.collapsed_old_basin_pref - episodes.protected_old_basin_pref).to_numpy()
        with_gap = episodes_with_gap([gaps], flags.min_gap, episodes.seed.tolist())
        summary = success_summary(episodes[episodes.seed.isin(with_gap)], columns)
        if flags.episodes is None:
            return summary
        closed = closed_by_group(episodes.assign(direction=episodes.direction.map(SHORT_NAMES)), columns)
        return summary.merge(closed.rename(columns={"n": "episodes"}))

    return summarise


def layer_patch(flags: Namespace) -> None:
    given = GivenPair.of(flags, _device(flags))
    episodes = _patched_episodes(flags, given)

    def direction_job(sources: dict[str, PairSource], direction: Direction) -> Job:
        return LayerPatch().direction_job(sources[OWN], direction, episodes, mode=Mode(flags.mode))

    _Command(flags, {OWN: given}).run(direction_job, _by(flags, ["layer"]))


def k_sweep(flags: Namespace) -> None:
    given = GivenPair.of(flags, _device(flags))
    episodes = _patched_episodes(flags, given)
    _, basis = given.basis(flags, MAX_RANK)

    def direction_job(sources: dict[str, PairSource], direction: Direction) -> Job:
        return KSweep().direction_job(sources[OWN], direction, episodes, basis, mode=Mode(flags.mode))

    _Command(flags, {OWN: given}, basis).run(direction_job, _by(flags, ["subspace", "k"]))


def _ablate_sets(flags: Namespace, pairs: dict[str, GivenPair]) -> None:
    own = pairs[OWN].pair
    ranked_on = ranking_episodes(flags, [given.pair for given in pairs.values()])
    tested_on = contrasting_episodes(own.gaps, flags.min_gap) or ranked_on
    if flags.test_episodes is not None:
        among = episode_seeds("--test-episodes", flags.test_episodes)
        tested_on = own.episodes(None, flags.min_gap or USUAL_MIN_GAP, among)
    lender = pairs[TRANSFERRED].pair if TRANSFERRED in pairs else None
    _, basis = pairs[OWN].basis(flags, lender=lender)

    def direction_job(sources: dict[str, PairSource], direction: Direction) -> Job:
        return SetAblation().direction_job(
            sources[OWN],
            direction,
            basis,
            ranked_in=sources,
            ranked_on=ranked_on,
            tested_on=tested_on,
            mode=Mode(flags.mode),
        )

    _Command(flags, pairs, basis).run(direction_job, set_summary, pair_column=True)


def set_ablation(flags: Namespace) -> None:
    _ablate_sets(flags, {OWN: GivenPair.of(flags, _device(flags))})


def set_transfer(flags: Namespace) -> None:
    device = _device(flags)
    given = GivenPair.of(flags, device)
    if flags.source:
        protected, collapsed = flags.source
        lender = GivenPair.from_files(flags, protected, collapsed, device)
    elif given.is_bundled:
        lender = GivenPair.bundled(Role.MAIN, device)
    else:
        raise UserError(
            "set-transfer to your own pair needs --from PROTECTED COLLAPSED, the pair whose set it carries over"
        )
    check_comparable(lender.pair.protected, given.pair.protected)
    _ablate_sets(flags, {OWN: given, TRANSFERRED: lender})
