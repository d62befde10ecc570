import io

import pandas as pd
import pytest

from mops_ppl.storage.spreadsheet import spreadsheet_csv


def written(label):
    content = spreadsheet_csv(pd.DataFrame({"step": [-1], "state": [label]}))
    table = pd.read_csv(io.BytesIO(content), dtype={"state": str}, keep_default_na=False)
    assert table["step"].tolist() == [-1]
    return table["state"].item()


@pytest.mark.parametrize(
    "label",
    ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "'a", "007", "1e5", "18-25", "SEPT2", "True"],
)
def test_a_label_that_a_spreadsheet_would_convert_is_marked_as_text(label):
    assert written(label) == f"'{label}"


@pytest.mark.parametrize(
    "label", ["low", "médium", 'a,"b"\nc', "(1, 2)", "s1", "may", "10 mg", "e1"]
)
def test_other_labels_are_written_as_they_are(label):
    assert written(label) == label
