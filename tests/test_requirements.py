"""Lower bounds below which vitcl is known to fail. `make test-lowest` tries the bounds themselves."""

import re

import pytest
from helpers import ROOT
from packaging.version import Version

FLOORS = {
    "typer": "0.19",  # options of a Literal type
    "pyarrow": "18",
    "pandas": "2.2.2",  # the first for NumPy 2
    "openpyxl": "3.1.5",  # what pandas 3 asks for
    "onnxscript": "0.6",  # what torch 2.11 exports with
    "safetensors": "0.6.2",
    "tqdm": "4.66.3",  # what datasets asks for
    "ipykernel": "6.29.5",  # 6.29.0 prints debugger warnings with every report
}


@pytest.mark.parametrize("name", FLOORS)
def test_a_lower_bound_is_not_below_a_known_floor(name):
    bounds = dict(re.findall(r"^ +([\w.-]+)>=(\S+)$", (ROOT / "settings.ini").read_text("utf-8"), re.MULTILINE))
    assert Version(bounds[name]) >= Version(FLOORS[name])
