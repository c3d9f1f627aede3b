"""A table says the same in HTML, CSV and LaTeX, and a user's text stays text in each."""

import csv
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest

from vitcl.reports.page import table
from vitcl.reports.tables import Table
from vitcl.studies.comparison import Estimate

pytestmark = pytest.mark.filterwarnings("error:::vitcl")
NAMES = ["<b>&amp;", "$x_1$", r"\broken{ 5% #1", "[a] ~^|", "*", "{{ 7 * 7 }}", 'a,"b"\nc', "nan", "007"]
EXAMPLE = Table(
    ["protocol", "variant", "runs", "Last"],
    [["A", "a_b", 3, Estimate(200 / 3, 0.25)], ["B", "c", None, None], ["A", "d", 1, Estimate(-0.04, None)]],
)
AWKWARD = Table(["protocol", "variant", "<i> 5%"], [[name, name, 1] for name in NAMES])


def cells(html):
    rows = re.findall(r"<tr>(.*?)</tr>", html, re.DOTALL)
    return [list(map(unescape, re.findall(r"<t[hd][^>]*>([^<]*)</t[hd]>", row))) for row in rows]


def test_html_has_a_table_for_each_protocol():
    header = ["variant", "runs", "Last"]
    assert re.findall("<h3>(.*?)</h3>", EXAMPLE.html()) == ["A", "B"]
    assert cells(EXAMPLE.html()) == [header, ["a_b", "3", "66.7 ± 0.2"], ["d", "1", "0.0"], header, ["c", "–", "–"]]


@pytest.mark.parametrize("name", [*NAMES, "\udcff"], ids=ascii)
def test_html_shows_text_and_numbers_as_they_are_given(name):
    assert cells(table([[name, name], [name, 1], [0.123456789, 12345]])) == [
        [name, name],
        [name, "1"],
        ["0.123456789", "12345"],
    ]


def test_html_is_the_same_each_time_and_aligns_only_its_own_numbers():
    rows = [list("abcd"), list("1234")]
    plain, wrapped = table(rows, left=1), table(rows, left=2, wrap=True)
    assert plain == table(rows, left=1)
    for html, columns in ((plain, "123"), (wrapped, "2")):
        (own,) = re.findall(r'<table id="(\w+)"', html)
        assert re.findall(r"#(\w+) \.col(\d) {\s*text-align: right", html) == [(own, column) for column in columns]
    assert own not in plain


def test_csv_has_full_precision_whole_counts_and_a_column_for_the_deviation():
    assert EXAMPLE.csv() == f"protocol,variant,runs,Last,Last sd\nA,a_b,3,{200 / 3},0.25\nB,c,,,\nA,d,1,-0.04,\n"


def test_csv_gives_names_back():
    assert list(csv.reader(AWKWARD.csv().splitlines(True)))[1:] == [[name, name, "1"] for name in NAMES]


def test_latex_heads_each_protocols_rows_with_its_name():
    assert [" ".join(line.split()) for line in EXAMPLE.latex().splitlines()] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r"variant & runs & Last \\",
        r"\midrule{\rlap{\emph{A}}} & & \\",
        r"a\_b & 3 & 66.7 $\pm$ 0.2 \\",
        r"d & 1 & 0.0 \\",
        r"\midrule{\rlap{\emph{B}}} & & \\",
        r"c & -- & -- \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_latex_escapes_what_pandas_leaves():
    for escaped in (r"\textless{}i\textgreater{} 5\%", "\n{[}a]", "\n{*} &", r"\textbar{}", 'a,"b" c'):
        assert escaped in AWKWARD.latex()


def test_a_table_with_no_rows_is_still_written():
    Table(EXAMPLE.header, []).publish(Path("tables").resolve(), "empty")
    assert Path("tables/empty.csv").read_text() == "protocol,variant,runs,Last\n"
    assert "variant & runs & Last" in Path("tables/empty.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles():
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("tables.tex").write_text("\n".join([start, EXAMPLE.latex(), AWKWARD.latex(), r"\end{document}"]), "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"], capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")
