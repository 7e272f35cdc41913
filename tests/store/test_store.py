import io
import json
import os

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mesa_ray.errors import UserError
from mesa_ray.store import names
from mesa_ray.store.lock import check_shared, exclusive
from mesa_ray.store.outputs import Document, Output, Table, present_files
from mesa_ray.store.results import Results


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path)


def test_work_is_current_only_with_the_same_inputs_and_files(results, tmp_path):
    results.publish("k/a", "inputs", {"x/a.csv": b"1"})
    os.utime(tmp_path / "x/a.csv", ns=(0, 0))  # as after a copy
    assert results.current("k/a", "inputs") and not results.current("k/a", "others")
    (tmp_path / "x/a.csv").write_bytes(b"2")
    assert not results.current("k/a", "inputs")


def test_only_our_unchanged_files_are_replaced_or_removed(results, tmp_path):
    results.publish("k/a", "1", {"kept.csv": b"1", "old/gone.csv": b"1", "edited.csv": b"1"})
    for name in ("edited.csv", "theirs.csv"):
        (tmp_path / name).write_bytes(b"by hand")
        with pytest.raises(UserError, match=f"{name}: mesa-ray did not write this"):
            results.publish("k/a", "2", {"kept.csv": b"2", name: b"2"})
    assert (tmp_path / "kept.csv").read_bytes() == b"1"
    results.publish("k/a", "2", {"kept.csv": b"2"})
    assert {p.name: p.read_bytes() for p in tmp_path.rglob("*.csv")} == {
        "kept.csv": b"2",
        "edited.csv": b"by hand",
        "theirs.csv": b"by hand",
    }


@pytest.mark.parametrize("writes_before_death", range(4))
def test_a_death_between_any_two_writes_leaves_nothing_that_counts_or_blocks(results, tmp_path, writes_before_death):
    class Dying(Results):
        left = writes_before_death

        def write(self, name, data):
            if not self.left:
                raise KeyboardInterrupt
            self.left -= 1
            super().write(name, data)

    results.publish("k/a", "1", {"a": b"1", "b": b"1"})
    with pytest.raises(KeyboardInterrupt):
        Dying(tmp_path).publish("k/a", "2", {"a": b"2", "b": b"2"})
    assert not results.current("k/a", "2") and bool(results.current("k/a", "1")) == (writes_before_death == 0)
    results.publish("k/a", "3", {"a": b"3", "b": b"3"})
    assert results.read("a") == results.read("b") == b"3"


def test_a_write_that_runs_out_of_room_keeps_the_old_file(results, tmp_path):
    resource = pytest.importorskip("resource")
    results.write("a.csv", b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(UserError, match=r"a\.csv: cannot be written \(File too large\)"):
            results.write("a.csv", bytes(2**25))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()] == [b"old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 99}, "upgrade mesa-ray"), ({"claims": [["../outside", "0"]]}, "outside the results folder")],
)
def test_a_record_that_cannot_be_trusted_is_refused(results, tmp_path, change, message):
    results.publish("k/a", "1", {})
    path = tmp_path / ".mesa-ray/records/k/a.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        results.record("k/a")


@pytest.mark.parametrize("length", [0, 30])
def test_a_cut_off_record_counts_as_not_done_and_costs_no_file(results, tmp_path, length):
    results.publish("k/a", "1", {"same.csv": b"1", "edited.csv": b"1"})
    os.truncate(tmp_path / ".mesa-ray/records/k/a.json", length)
    (tmp_path / "edited.csv").write_bytes(b"by hand")
    assert not results.current("k/a", "1")
    results.publish("k/a", "1", {"same.csv": b"1", "edited.csv": b"1"})
    assert results.current("k/a", "1")
    assert [path.read_bytes() for path in tmp_path.glob("*.before-repair")] == [b"by hand"]


def test_an_empty_file_and_a_cut_off_copy_are_written_again(results, tmp_path):
    results.publish("k/a", "1", {"a.csv": b"1"})
    copy = results.keep(b"weights", ".pt")
    os.truncate(tmp_path / "a.csv", 0)
    os.truncate(tmp_path / copy, 3)
    assert not results.current("k/a", "1")
    results.publish("k/a", "1", {"a.csv": b"1"})
    assert (results.read("a.csv"), results.read(results.keep(b"weights", ".pt"))) == (b"1", b"weights")


def test_a_folder_has_one_holder_and_a_worker_can_tell_it_from_another(results, tmp_path):
    with exclusive(results) as token:
        check_shared(Results(tmp_path), token)
        with pytest.raises(UserError, match="another mesa-ray run"), exclusive(Results(tmp_path)):
            pass
    with exclusive(results), pytest.raises(UserError, match="does not see this folder"):
        check_shared(results, token)


def test_csv_and_parquet_agree_and_a_formula_stays_text():
    table = pd.DataFrame({"label": ["=1+1", "@x", 'λ, "a"', None], "x": [-1.5, np.nan, 0.1, 1 / 3]})
    files = Table("t", "label x").files(table)
    pd.testing.assert_frame_equal(pd.read_parquet(io.BytesIO(files["t.parquet"])), table)
    from_csv = pd.read_csv(io.BytesIO(files["t.csv"]))
    assert from_csv.label[:3].tolist() == ["'=1+1", "'@x", 'λ, "a"'] and from_csv.x.equals(table.x)


def test_a_table_is_written_with_its_declared_columns_or_not_at_all():
    table = Table("top-{size}", "rank jaccard_top{size}").filled(size=8)
    assert table.files(pd.DataFrame({"jaccard_top8": [0.5], "rank": [1]}))["top-8.csv"] == b"rank,jaccard_top8\n1,0.5\n"
    assert table.files(pd.DataFrame())["top-8.csv"] == b"rank,jaccard_top8\n"
    with pytest.raises(UserError, match="has the columns rank; allowed: as declared, rank, jaccard_top8"):
        table.files(pd.DataFrame({"rank": [1]}))


def test_declared_outputs_find_their_files_and_no_others(results):
    ours = ["a/pc1/top-8.csv", "a/pc2/top-32.parquet", "a/summary.json", "page.html"]
    for name in (*ours, "a/pc1/deeper/top-8.csv", "a/pc1/top-8.csv.bak", "b/summary.json", "pageXhtml"):
        results.write(name, b"1")
    outputs = [Table("a/pc{pc}/top-{size}", "x"), Document("a/summary"), Output("page.html")]
    assert present_files(results, outputs) == ours


@pytest.mark.parametrize("path", ["../x", "/x", "a//b", ".mesa-ray/records/x", "C:/x", ""])
def test_an_output_stays_inside_the_results(path):
    with pytest.raises(UserError, match="allowed: one inside the results"):
        Output(path)


def test_commands_hold_only_their_own_work(results):
    with exclusive(results, "policy/a"), exclusive(results, "policy/b"), pytest.raises(UserError, match="another"):
        exclusive(results, "policy/a").__enter__()


def test_labels_in_file_names():
    assert names.file_label("L-Mixed-λ0.3") == "l-mixed-lambda0-3"
    assert names.file_label("=a/../b <script>") == "a-b-script"
    assert names.slug_label("phase5_v4_Lambda_0.95") == "phase5_v4_Lambda_0.95"


@given(st.text(max_size=20))
def test_no_label_leaves_its_folder(text):
    for name in (names.file_label(f"a{text}"), names.slug_label(f"a{text}")):
        assert not set(name) & set('/\\:*?"<>| \n\0') and ".." not in name
