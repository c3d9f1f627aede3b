"""The pages' links lead somewhere, and the commands that they show work."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import papermill
import pytest
from helpers import NOTEBOOKS, ROOT, TINY, write_classes
from torch.distributed.run import get_args_parser as torchrun_parser
from typer.main import get_command

import vitcl
from vitcl.bench.suite import BENCHMARKS
from vitcl.cli.app import app
from vitcl.config import parse_pairs
from vitcl.methods.method import METHODS
from vitcl.models.backbone import Backbone
from vitcl.models.ridge import RandomRidge, RidgeSettings
from vitcl.runs.experiment import Experiment, resolve_run
from vitcl.runs.run import execute
from vitcl.studies import study


def prose(path):
    """A page's Markdown, that of its outputs included."""
    if path.suffix == ".md":
        return path.read_text("utf-8")
    cells = json.loads(path.read_text("utf-8"))["cells"]
    parts = [cell["source"] for cell in cells if cell["cell_type"] == "markdown"]
    parts += [out.get("data", {}).get("text/markdown", "") for cell in cells for out in cell.get("outputs", ())]
    return "\n".join(map("".join, parts))


PAGES = {path: prose(path) for path in [*ROOT.glob("*.md"), *sorted((ROOT / "nbs").rglob("*.md")), *NOTEBOOKS]}


def anchors(text):
    headings = re.findall(r"^#+ (.+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL), flags=re.MULTILINE)
    return {"", *(re.sub(r"[^\w.-]", "", heading.lower().replace(" ", "-")) for heading in headings)}


def test_links_lead_to_a_page_and_a_heading_on_it():
    pattern = r"\]\((?!https?:)([^)#]*)#?([^)]*)\)"
    links = [(path, *link) for path, text in PAGES.items() for link in re.findall(pattern, text)]
    targets = [((path.parent / file).resolve() if file else path, anchor, path.name) for path, file, anchor in links]
    broken = [link for link in targets if not link[0].exists() or link[1] not in anchors(PAGES.get(link[0], ""))]
    assert len(links) > 300 and broken == []


def test_the_papers_page_covers_every_equation_table_and_figure():
    lpa, fcl_vit = PAGES[ROOT / "nbs/reference/papers.md"].split("## FCL-ViT")
    for text, equations, figures, tables in ((lpa, 12, 7, ["I", "II"]), (fcl_vit, 5, 4, ["I"])):
        for kind, count in ((r"Eqs?\.", equations), ("Figures?", figures)):
            listed = re.findall(r"\d+", " ".join(re.findall(rf"^\| {kind} ([\d, ]+)", text, flags=re.MULTILINE)))
            assert sorted(map(int, listed)) == list(range(1, count + 1))
        assert re.findall(r"^\| Table (\w+)", text, flags=re.MULTILINE) == tables


def shown(page):
    """The commands in a page's shell blocks, with a loop's body once for its first value."""
    for block in re.findall(r"```bash\n(.*?)```", PAGES[page], flags=re.DOTALL):
        for name, value in re.findall(r"^for (\w+) in (\w+)", block, flags=re.MULTILINE):
            block = block.replace(f"${name}", value)
        for line in block.replace("\\\n", "").splitlines():
            if (words := shlex.split(line.split(" > ")[0], comments=True)) and words[0] not in ("for", "done"):
                yield words


@pytest.fixture
def small_world(monkeypatch, tiny_settings, digits, fake_slurm):
    """The files that the pages speak of, where every experiment is checked as written and then run in miniature.

    A study runs its first experiment, in this process. No report is drawn, since other tests draw each kind.
    """
    toy, opened = tiny_settings("ranpac")["backbone"], Backbone.open
    narrow = RidgeSettings.resolve({"random_features": 32})
    for folder, names in {"january": "ab", "february": "cd", "all": "abcd", "blaze": "vwxyz"}.items():
        write_classes(f"photos/{folder}", names, count=5)
    shutil.copytree(write_classes("strays", ["a"], suffix=".jpg") / "a", "new")
    shutil.copytree(ROOT / "nbs/experiments", "nbs/experiments")
    Path("mine.yaml").write_text("split: B2-2\n")
    cells = [
        "".join(cell["source"])
        for cell in json.loads((ROOT / "nbs/guides/add_a_method.ipynb").read_text("utf-8"))["cells"]
    ]
    (method,) = (cell for cell in cells if cell.startswith("class BiCSettings"))
    Path("my_methods.py").write_text(f"import torch\nimport torch.nn.functional as F\nimport vitcl\n{method}")

    def shrunk(experiment):
        few = {"data": "digits", "classes": 4, "split": "B2-2", "train_per_class": 12, "test_per_class": 3}
        short = {"method": experiment.method, "epochs": 1, "finetune_epochs": 1, "memory": 8, "random_features": 32}
        network = {key: value for key, value in TINY.items() if key != "epochs"}
        given = experiment.settings.in_effect() | few | short | network | {"class_order": 1, "patch_size": 0}
        return resolve_run(given | {"lpa_layers": "all", "fisher_samples": 4}, drop_unused=True)

    def run_small(experiment, folder, *arguments, **keywords):
        return execute(shrunk(experiment), folder, report=False, progress=False)

    def launch(orders, *arguments, **keywords):
        for order in islice(orders, 1):
            run_small(resolve_run(order.settings), order.folder)
        return [(order, None) for order in orders]

    monkeypatch.setattr(Backbone, "open", lambda name, image_size=None: opened(toy))
    monkeypatch.setattr("vitcl.runs.run.execute", run_small)
    monkeypatch.setattr("vitcl.runs.rendering.render", lambda *arguments: None)
    monkeypatch.setattr("vitcl.studies.slurm.run_submitted", launch)
    monkeypatch.setattr(study, "run_here", launch)
    monkeypatch.setattr(study, "estimate_seconds", lambda experiments: [1] * len(experiments))
    monkeypatch.setattr(Experiment, "own_data", False)
    monkeypatch.setattr("vitcl.methods.ranpac.RandomRidge", lambda dim, _: RandomRidge(dim, narrow))
    monkeypatch.setattr(papermill, "execute_notebook", lambda notebook, _, given: run_parameters(notebook, given))
    yield
    METHODS.pop("bic", None)
    sys.modules.pop("my_methods", None)


def run_parameters(notebook, parameters):
    """What papermill does, without the kernel: the experiment notebook is `vitcl.run`, and a report reads a folder."""
    assert set(parameters) <= set(papermill.inspect_notebook(notebook))
    if notebook.endswith("run.ipynb"):
        vitcl.run(**parameters)
    else:
        assert Path(parameters["folder"], "study.json").exists()


@pytest.mark.parametrize("page", [page for page in PAGES if list(shown(page))], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_commands_on_a_page_work(page, small_world, cli):
    for words in shown(page):
        if words[0] == "torchrun":
            start = words.index("-m")
            assert torchrun_parser().parse_args(words[1:]).training_script == "vitcl"
            words = words[start + 1 :]
        match words:
            case ["make", target]:
                subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
            case ["pip", "install", "."]:
                pass  # test_book.py builds the wheel and runs it
            case ["papermill", notebook, _, *flags]:
                assert set(flags[::3]) == {"-p"}
                run_parameters(notebook, dict(zip(flags[1::3], flags[2::3], strict=True)))
            case ["vitcl", "bench", *arguments]:  # test_bench.py runs them
                given = get_command(app).commands["bench"].make_context("bench", arguments).params["words"] or ()
                assert {word for word in given if "=" not in word} <= set(BENCHMARKS)
                resolve_run(parse_pairs(word for word in given if "=" in word))
            case ["vitcl", *arguments]:
                done = cli(*arguments)
                assert done.returncode == 0, (words, done.stderr)
            case _:
                pytest.fail(f"Teach this test to run {words}")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if p.suffix == ".md" and "```python" in PAGES[p]], ids=lambda p: p.name
)
def test_the_python_on_a_page_works(page, small_world):
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], flags=re.DOTALL)), {"vitcl": vitcl})
    assert list(Path("runs").glob("*/results.json"))
