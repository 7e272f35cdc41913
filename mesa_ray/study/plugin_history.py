"""Which plugins a results folder needs: those whose tables it holds."""

import re
from dataclasses import asdict, dataclass

from mesa_ray.errors import UserError
from mesa_ray.report.text import some_of
from mesa_ray.store.outputs import matcher
from mesa_ray.store.results import Results, fingerprint
from mesa_ray.study.registry import Registry, table_outputs


@dataclass(frozen=True)
class PluginRecord:
    """One experiment of a plugin that has run in the folder."""

    experiment: str
    path: str
    file_name: str
    pattern: str  # of its tables' names


def check_has_needed_plugins(results: Results, registry: Registry) -> None:
    """Without its plugin, an experiment's tables and its section would be dropped."""
    experiments = {experiment.name for experiment in registry.experiments}
    file_names = {plugin.file_name for plugin in registry.plugins}
    for record in results.records("plugin"):
        if not record.about:
            continue
        used = PluginRecord(**record.about)
        if used.experiment in experiments or used.file_name in file_names:
            continue
        written = [name for tables in results.records("tables") for name, _ in sorted(tables.owned())]
        if present := [name for name in written if re.fullmatch(used.pattern, name) and results.exists(name)]:
            raise UserError(
                f"{results.location}: needs the plugin {used.file_name}, which wrote {some_of(present, 2)}; add "
                f"--plugin {used.path}, or move its files away to go on without it"
            )


def record_plugins(results: Results, registry: Registry) -> None:
    for plugin in registry.plugins:
        for experiment in plugin.experiments:
            pattern = matcher(table_outputs(experiment)).pattern
            used = asdict(PluginRecord(experiment.name, plugin.path, plugin.file_name, pattern))
            key = f"plugin/{fingerprint(experiment.name)}"
            if not results.current(key, fingerprint(used)):
                results.publish(key, fingerprint(used), {}, used)
