"""Ordinary mistakes and odd names, from the command line's side."""

import csv
from types import SimpleNamespace

import pytest

from vitcl.workflow.tables import Table
from vitcl.workflow.terminal import print_predictions

NUMBERS = ["-1", "+1", "-0.5", "+.5", "-1e-3", "-007"]
FORMULAS = ["=1", "-1+1", "+1+cmd|x", "-A1", "@SUM(1)", "-", "\t-1", "-1\n=2", " =1", "-inf"]


@pytest.mark.parametrize("name", NUMBERS + FORMULAS)
def test_in_csv_numbers_stay_as_they_are_and_formulas_stay_text(name, capsys):
    expected = name if name in NUMBERS else f"'{name}"
    print_predictions([SimpleNamespace(path=name, top=[(name, 1)])], "csv", None, [name])
    assert list(csv.reader(capsys.readouterr().out.splitlines(True)))[1] == [expected, expected, "1.000000"]
    assert list(csv.reader(Table([name], [[name]]).csv().splitlines(True))) == [[expected], [expected]]
