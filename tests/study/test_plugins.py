"""A user's own experiments, edits and shapes. The plugins lie where the workers cannot import them."""

import ast
import shutil

import pandas as pd
import pytest
from support import NO_PHASE6, PLANTED, ROOT, TINY_DEFAULTS, TINY_FLAGS, contents, phase5, study, write_planted_pair

from mesa_ray import api
from mesa_ray.store import names

EXAMPLE = ROOT / "examples" / "sparse_autoencoder.py"
WEIGHT_NORMS = """
import pandas as pd
from factor import FACTOR
from mesa_ray import api

NORMS = api.Table("mine/norms", "slug norm")

def measure(policy):
    return pd.DataFrame({"slug": [policy.name], "norm": FACTOR * policy.layers[0].weight.norm().item()})

def largest(tables):
    return pd.concat(tables).nlargest(2, "norm")

class Norms(api.PolicyExperiment):
    name = "norms"
    outputs = [NORMS]

    def jobs(self, population):
        return [self.job(largest, [self.job(measure, policy.source) for policy in population.policies[:4]])]

    def tables(self, population):
        return {NORMS: population.read(self.jobs(population))}

    def sections(self, findings):
        table = findings.table(NORMS)
        return [api.Section("<b>Norms</b>", f"The largest is {table.norm.max():.3f}.", [table])]

EXPERIMENTS = [Norms]
EDITS = {"nothing": lambda activations: activations, "deep": api.Ablate([0], "net.7")}
"""
EDITS_AND_SHAPES = f"""
from mesa_ray import api
EDITS = {{"silence": api.Ablate({PLANTED})}}
SHAPES = {{"at_the_end": lambda signature, ended: signature * ended}}
"""


@pytest.fixture
def plugin(tmp_path):
    def write(text, name="mine"):
        path = tmp_path / f"{name}.py"
        path.write_text(text, encoding="utf-8")
        return path

    return write


def test_a_plugins_results_follow_its_code_and_the_folder_needs_it(
    run_copy, study_file, plugin, command, refused, capsys
):
    plugin("FACTOR = 1", "factor")
    mine = plugin(WEIGHT_NORMS)
    before = contents(run_copy)
    api.run_study(study_file, run_copy, plugins=mine)
    norms = pd.read_csv(run_copy / "mine/norms.csv")
    policy = api.load_policy(run_copy / names.TRAINING / "policies" / f"{norms.slug[0]}.policy.json")
    assert len(norms) == 2 and norms.norm[0] == pytest.approx(policy.layers[0].weight.norm().item())
    page = (run_copy / names.PAGE).read_text(encoding="utf-8")
    assert "<h3>&lt;b&gt;Norms&lt;/b&gt;</h3>" in page and f"The largest is {norms.norm[0]:.3f}." in page
    assert "No policy has the layers of deep." in page
    edits = pd.read_csv(run_copy / "edits/mine.csv")
    assert edits.old_basin_pref.tolist() == edits.unedited_old_basin_pref.tolist()
    assert edits.old_basin_pref.tolist() == pytest.approx(phase5(run_copy, "policies-summary").old_basin_pref.tolist())
    after = contents(run_copy)
    assert {name for name, data in before.items() if after[name] != data} == {names.PAGE, names.PHASE5_NOTE}

    capsys.readouterr()
    assert "Writing" not in command("run", study_file, "--out", run_copy, "--plugin", mine)
    for arguments in (["run", study_file, "--out", run_copy], ["report", run_copy]):
        assert "needs the plugin mine.py" in refused(*arguments)
    assert contents(run_copy) == after

    plugin("FACTOR = 2", "factor")
    command("run", study_file, "--out", run_copy, "--plugin", mine)
    assert pd.read_csv(run_copy / "mine/norms.csv").norm.tolist() == pytest.approx((2 * norms.norm).tolist())

    for folder in ("mine", "edits"):
        shutil.rmtree(run_copy / folder)
    assert "0 to train" in command("run", study_file, "--out", run_copy, "--dry-run")


def test_the_example_finds_the_planted_neurons_and_joins_the_report(run_copy, command):
    command("report", run_copy, "--plugin", EXAMPLE)
    table = pd.read_csv(run_copy / "sparse-autoencoder/feature-patch.csv").query("direction == 'P_to_C'")
    success = table.set_index(["units", "count"]).median_patch_success
    assert success["neurons", 4] > 0.9 and success["features", 64] > 0.5 and table.variance_explained.min() > 0.9
    note = (run_copy / names.PHASE6_NOTE).read_text(encoding="utf-8")
    count = min(count for (_, count), value in success.items() if value >= 0.5)
    assert f"In P_to_C, the smallest count tried at which a patch works is {count}." in note
    assert f"{success['features', count]:.2f} and neurons {success['neurons', count]:.2f}" in note
    assert "(figures/sparse-autoencoder.png)" in note and (run_copy / "figures/sparse-autoencoder.pdf").exists()


def test_the_example_is_short_and_uses_the_public_interface_alone():
    source = EXAMPLE.read_text(encoding="utf-8")
    nodes = list(ast.walk(ast.parse(source)))
    ours = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "api"}
    assert [line for line in ours if "mesa_ray" in line] == ["from mesa_ray import api"]
    assert used <= set(api.__all__) and len(source.splitlines()) < 200


GAPS = """
import pandas as pd
from mesa_ray import api

GAPS = api.Table("mine/gaps", "gap")

class Gaps(api.PairExperiment):
    name = "gaps"
    outputs = [GAPS]

    def measure(self, pair):
        return pd.DataFrame({"gap": [pair.gaps.mean()]})

    def jobs(self, pairs):
        return [self.job(self.measure, pairs.main)]

    def tables(self, pairs):
        return {GAPS: pairs.read(self.jobs(pairs))}

EXPERIMENTS = [Gaps()]
"""


@pytest.fixture
def on_the_pair(tmp_path):
    protected, collapsed = write_planted_pair(tmp_path)
    return ["--protected", protected, "--collapsed", collapsed, "--direction", "P_to_C", "--out", tmp_path / "out"]


@pytest.mark.parametrize("name", ["layer-patch", "zero-ablation"])
def test_a_command_on_a_pair_runs_a_plugins_experiment_too(ray_session, tmp_path, plugin, command, on_the_pair, name):
    command(name, *on_the_pair, "--plugin", plugin(GAPS))
    pair = api.Pair(api.load_policy(on_the_pair[1]), api.load_policy(on_the_pair[3]))
    assert pd.read_csv(tmp_path / "out/mine/gaps.csv").gap.item() == pytest.approx(pair.gaps.mean())


def test_nor_does_it_replace_the_results_of_other_settings(plugin, command, refused, on_the_pair):
    command("layer-patch", *on_the_pair, "--plugin", plugin(GAPS))
    assert "another --min-gap" in refused("k-sweep", *on_the_pair, "--min-gap", 2, "--plugin", plugin(GAPS))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("pair.gaps.mean()", "1 / 0", "mine.py: line 12: ZeroDivisionError"),
        ('pd.DataFrame({"gap": [pair.gaps.mean()]})', "None", "gave a NoneType; allowed: a pandas DataFrame"),
        ('{"gap": [', '{"size": [', "mine/gaps: has the columns size; allowed: as declared, gap"),
        ("outputs = [GAPS]", "outputs = []", "allowed: the outputs that it declares"),
        ("self.job(self.measure, pairs.main)", "self.job(lambda: 1)", "with all that varies given as arguments"),
        ("self.measure, pairs.main", "self.measure, object()", "a job's argument is <object"),
        ('"mine/gaps"', '"phase6-controls/verdicts"', "is another's place"),
        ('"mine/gaps"', '"phase2-matched-capacity/x"', "is another's place"),
        ('name = "gaps"', 'name = "k-sweep"', "already an experiment called k-sweep"),
        ('name = "gaps"', "pass", "Gaps.name is None"),
        ("[Gaps()]", "[3]", "an entry of EXPERIMENTS is 3"),
        ("EXPERIMENTS", "experiments", "offers nothing"),
        ("import pandas", "import not_installed", "mine.py: line 2: ModuleNotFoundError"),
        ("class Gaps", "klass Gaps", "mine.py: line 7: not valid Python"),
    ],
)
def test_a_plugins_fault_is_one_line(plugin, refused, on_the_pair, capsys, old, new, message):
    assert message in refused("layer-patch", *on_the_pair, "--plugin", plugin(GAPS.replace(old, new)))


def test_a_fault_on_a_worker_is_that_line_too(ray_session, plugin, refused, on_the_pair):
    broken = plugin(GAPS.replace("pair.gaps.mean()", "1 / 0"))
    assert "mine.py: line 12: ZeroDivisionError" in refused("zero-ablation", *on_the_pair, "--plugin", broken)


def test_a_command_applies_the_edits_that_it_names(tmp_path, plugin, command, refused):
    protected, _ = write_planted_pair(tmp_path)
    probe = ["probe-slate", "--policy", protected, "--out", tmp_path, "--plugin", plugin(EDITS_AND_SHAPES)]
    command(*probe, "--edit", "silence")
    assert "Nothing of" in command(*probe)
    for label, edits in (("protected-silence", api.Ablate(PLANTED)), ("protected", ())):
        written = pd.read_parquet(tmp_path / f"{label}_trial-outcomes.parquet").drop(columns="policy_label")
        pd.testing.assert_frame_equal(written, api.probe_slate(api.load_policy(protected), edits))
    assert "another --edit" in refused(*probe, "--edit", "silence", "--policy-label", "protected")
    assert "allowed: silence" in refused(*probe, "--edit", "other")


def test_a_plugins_shape_trains_as_the_built_in_one_that_it_copies(ray_session, tmp_path, plugin, command, refused):
    mine = plugin(EDITS_AND_SHAPES)
    train = ["train", "--variant", "signature_ppo_terminal", *TINY_FLAGS, "--out"]
    command(*train, tmp_path / "built-in")
    command(*train, tmp_path / "command", "--signature-shape", "at_the_end", "--plugin", mine)
    path = study(tmp_path, f"seeds: 1\n{TINY_DEFAULTS}grids: [{{signature_shape: at_the_end}}]\n{NO_PHASE6}")
    assert "--plugin" in refused("run", path, "--out", tmp_path / "study")
    command("run", path, "--out", tmp_path / "study", "--stages", "train", "--plugin", mine)
    trained = [api.load_policy(path).digest() for path in tmp_path.rglob("policies/*.json")]
    assert len(trained) == 3 and len(set(trained)) == 1
