import csv

import numpy as np
import pytest
from support import golden

from mesa_ray.errors import UserError
from mesa_ray.experiments.published.ablation_csv import read_costs
from mesa_ray.stats.costs import Costs

TABLE = golden("ablation-cliff").query("neuron_idx < 8").reset_index(drop=True)
CLEAN = TABLE.to_csv(index=False)


def read(tmp_path, content):
    (path := tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_costs(str(path))


SAVED = {
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons and decimal commas": "sep=;\n" + TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs in UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "reordered, with an index": TABLE.iloc[::-1, ::-1].to_csv(),
    "a title and empty rows": ("Ablations, März\n\n" + CLEAN.replace("\n", "\n,,,,,,,,\n", 3) + "\n\n").encode(
        "cp1252"
    ),
    "capitals and spaces": CLEAN.upper().replace(",", " , ").replace("NEURON_IDX", "Neuron Idx"),
    "quotes and short directions": TABLE.replace({"protected_to_collapsed": "P_to_C"}).to_csv(
        index=False, quoting=csv.QUOTE_ALL
    ),
    "whole numbers as floats": TABLE.astype({"seed": float, "neuron_idx": float}).to_csv(index=False),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_reads_as_the_clean_one(tmp_path, name):
    found, expected = read(tmp_path, SAVED[name]), Costs.of(TABLE)
    assert found.seeds == expected.seeds
    np.testing.assert_equal(found.by_direction, expected.by_direction)


def changed(row, column, value):
    table = TABLE.astype({column: object})
    table.loc[row, column] = value
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + CLEAN.splitlines()[1], "line 130: repeats line 2"),
        (changed(3, "ablation_cost", "oops"), "line 5: ablation_cost is 'oops'"),
        (changed(3, "ablation_cost", "inf"), "line 5: ablation_cost is 'inf'"),
        (changed(3, "ablation_cost", "1,234"), "one decimal mark"),
        (changed(3, "direction", None), "line 5: direction is ''"),
        (changed(3, "neuron_idx", 1.5), "line 5: neuron_idx is '1.5'"),
        (changed(TABLE.neuron_idx == 2, "ablation_cost", None), "neuron 2 has only missing costs"),
        (TABLE.drop(3).to_csv(index=False), "no row for seed 10000, C_to_P, neuron 1"),
        (TABLE.drop(columns="direction").to_csv(index=False), "no header row has the columns"),
        (CLEAN[:-30], "line 129 has .* cells"),
        (CLEAN.splitlines()[0], "no rows"),
        (b"PK\x03\x04\xff\x00\x81", "no header row"),
    ],
    ids=lambda value: value if len(value) < 50 and isinstance(value, str) else "",
)
def test_a_faulty_table_is_refused_with_its_place(tmp_path, content, message):
    with pytest.raises(UserError, match=f"table.csv: .*{message}"):
        read(tmp_path, content)
