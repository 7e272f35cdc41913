"""Writing the experiments' tables. All those about one subject are published together, under one record."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mesa_ray.errors import UserError
from mesa_ray.pipeline.catalogue import Catalogue
from mesa_ray.pipeline.experiment import EVALUATE, Experiment, PairExperiment
from mesa_ray.pipeline.keys import KeyColumns
from mesa_ray.pipeline.pair_sets import PairSet
from mesa_ray.pipeline.pairs import Pairs
from mesa_ray.pipeline.policies import PolicyRecord
from mesa_ray.pipeline.population import EvaluatedPopulation, Population
from mesa_ray.pipeline.searches import Searches, SearchRecord
from mesa_ray.pipeline.studies import StudyRecord
from mesa_ray.pipeline.subject import Subject
from mesa_ray.report.findings import Findings
from mesa_ray.store.formats import Files
from mesa_ray.store.outputs import Contents, Output, as_files, matcher, within
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.store.versions import source_digest
from mesa_ray.training.objectives import Ingredients

PAIR_TABLES = "tables/phase6"


def policy_tables_key(stage: str) -> str:
    return "tables/phase5" if stage == EVALUATE else f"tables/{stage}"


def _checked(experiment: Experiment, contents: Contents, declared: Sequence[Output]) -> Contents:
    """Only declared files are known as ours before a run, and so kept from replacing a user's."""
    if not isinstance(contents, dict):
        raise UserError(f"the experiment {experiment.name} gave no dictionary; allowed: each output with its content")
    is_declared = matcher(declared).fullmatch
    for output in contents:
        if not isinstance(output, Output) or not is_declared(output.file_names[0]):
            raise UserError(f"the experiment {experiment.name} gave {output!r}; allowed: the outputs that it declares")
    return contents


def experiment_files(experiments: Sequence[Experiment], subject: Subject) -> Files:
    contents: Contents = {}
    if subject.is_usable:
        for experiment in experiments:
            contents |= _checked(experiment, experiment.tables(subject), experiment.outputs)
    return as_files(within(subject.folder, subject.finished(contents)))


@dataclass(frozen=True)
class TableSet:
    """It can be sent to a worker."""

    key: str
    experiments: Sequence[Experiment]
    # The driver's, which is the one that looks for these tables again.
    code: str = field(default_factory=source_digest, kw_only=True)

    @property
    def inputs(self) -> str:
        versions = [(experiment.name, experiment.version_inputs) for experiment in self.experiments]
        return fingerprint(self.code, versions, self.subject_inputs())

    @property
    def core_seconds(self) -> float:
        """Very roughly."""
        return 1

    def subject_inputs(self) -> object:
        raise NotImplementedError

    def subject(self, results: Results) -> Subject:
        raise NotImplementedError

    def publish(self, subject: Subject) -> None:
        description = as_files(within(subject.folder, subject.finished(subject.description())))
        subject.results.publish(self.key, self.inputs, description | experiment_files(self.experiments, subject))


@dataclass(frozen=True)
class EvaluatedTables(TableSet):
    catalogue: Catalogue
    studies: Sequence[StudyRecord]
    own: Ingredients

    @property
    def core_seconds(self) -> float:
        return 2 + 0.02 * len(self.catalogue.trained)

    def subject_inputs(self) -> object:
        return [vars(policy) for policy in (*self.catalogue.trained, *self.catalogue.failed)], self.studies

    def subject(self, results: Results) -> Population:
        return EvaluatedPopulation(results, self.catalogue, self.studies, self.own)


@dataclass(frozen=True)
class StageTables(TableSet):
    """Of the policies that an optional stage has seen."""

    policies: Sequence[PolicyRecord]

    def subject_inputs(self) -> object:
        return [policy.source for policy in self.policies]

    def subject(self, results: Results) -> Population:
        return Population(results, self.policies, [])


@dataclass(frozen=True)
class SearchTables(TableSet):
    searches: Sequence[SearchRecord]

    def subject_inputs(self) -> object:
        return self.searches

    def subject(self, results: Results) -> Searches:
        return Searches(results, self.searches)


@dataclass(frozen=True)
class PairTables(TableSet):
    pair_set: PairSet

    def subject_inputs(self) -> object:
        return self.pair_set

    def subject(self, results: Results) -> Pairs:
        return Pairs(results, self.pair_set)


def pair_tables(experiments: Sequence[PairExperiment], pair_set: PairSet) -> PairTables:
    return PairTables(f"{PAIR_TABLES}/{pair_set.name}", experiments, pair_set)


@dataclass(frozen=True)
class PooledTables:
    """Over the replicates, once their own tables are written."""

    experiments: Sequence[PairExperiment]
    replicates: Sequence[PairTables]
    key_columns: KeyColumns

    key = "tables/replication"

    @property
    def inputs(self) -> str:
        return fingerprint([tables.inputs for tables in self.replicates], self.key_columns.keys)

    def publish(self, results: Results) -> None:
        replicates = []
        for tables in self.replicates:
            record = results.record(tables.key)
            if record and tables.subject(results).is_usable:
                replicates.append(Findings(results, record.files, within=tables.pair_set.folder))
        contents: Contents = {}
        for experiment in self.experiments if replicates else ():
            contents |= _checked(experiment, experiment.pooled_tables(replicates), experiment.pooled_outputs)
        results.publish(self.key, self.inputs, as_files(self.key_columns.add_to(contents)))
