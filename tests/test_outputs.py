"""One rule for every file that a command writes: only a file that vitcl wrote is replaced, unless the user insists."""

import shutil
from pathlib import Path

import pytest
from helpers import pairs, slow, write_classes


@pytest.mark.parametrize(
    "line",
    [
        "inspect photos --sheet out.png",
        "audit birds --top 3 --sheet out.png",
        slow("export birds out.onnx"),
    ],
)
def test_only_vitcls_own_file_is_replaced(cli, tiny_settings, line):
    cli("learn", "birds", write_classes("photos", ["owl", "wren"]), *pairs(tiny_settings("ranpac")))
    file, photo = Path(line.split()[-1]), Path("photos/owl/0.png")
    assert [cli(*line.split()).returncode for _ in range(2)] == [0, 0]

    shutil.copy(photo, file)
    refused = cli(*line.split())
    assert refused.returncode == 2 and "not a file that vitcl wrote" in refused.stderr and "--force" in refused.stderr
    assert file.read_bytes() == photo.read_bytes()
    assert cli(*line.split(), "--force").returncode == 0 and file.read_bytes() != photo.read_bytes()
