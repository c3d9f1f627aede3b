"""The pages' links lead somewhere, and the commands that they show work."""

import io
import json
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import chdir, redirect_stdout
from math import prod
from pathlib import Path
from statistics import fmean, mean
from subprocess import Popen
from types import SimpleNamespace
from unittest.mock import Mock, patch

import nbformat
import numpy as np
import papermill
import pytest
import yaml
from helpers import NOTEBOOKS, ROOT, pairs, snapshot, write_classes
from PIL import Image
from torch.distributed.run import get_args_parser as torchrun_parser
from typer.main import get_command

import vitcl
from vitcl.bench.suite import BENCHMARKS
from vitcl.book.measurements import measured
from vitcl.cli.app import app
from vitcl.config import parse_list, parse_pairs
from vitcl.data.sources.imagenet import standard_classes
from vitcl.methods.method import METHODS
from vitcl.models.checkpoints import write_toy_checkpoint
from vitcl.parts import path_of
from vitcl.runs.setup import resolve_run
from vitcl.settings import spell
from vitcl.studies.study_file import expand, read_study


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


STUDIES = ROOT / "nbs/guides/studies.md"
PER_CLASS = 5  # training images
TRAINED = 2  # runs of each study
BRIEF = {
    **{"image_size": 8, "patch_size": 4, "dim": 16, "num_heads": 4, "random_features": 32, "last_blocks": 1},
    **{"epochs": 1, "finetune_epochs": 1, "fisher_samples": 4, "train_per_class": PER_CLASS, "test_per_class": 2},
    "device": "cpu",
}


class World:
    """Runs what a page shows, on tiny data and with settings appended that make it brief, and checks the outcome.

    What the page itself sets is left as it is written, except for a `data_dir`, which stands for the reader's own.
    """

    def __init__(self, cli, data):
        self.cli, self.data = cli, data
        self.taught, self.ordered = defaultdict(list), []

    def brief(self, given, runs=None):
        """Settings to append to `given`: those that it leaves open, and that at least one of its `runs` uses."""
        runs = [resolve_run(run, drop_unused=True).settings.in_effect() for run in runs or [given]]
        two_tasks = sum(map(int, re.findall(r"\d+", str(given.get("split", "")))))
        wanted = BRIEF | ({"classes": max(20, two_tasks)} if any("data_dir" in run for run in runs) else {})
        wanted |= {"data_dir": str(self.data / ("imagenet" if runs[0]["data"] == "imagenet100" else "cifar"))}
        if not any(isinstance(run.get("lpa_layers"), int) for run in runs):
            wanted |= {"depth": 1}
        return {key: value for key, value in wanted.items() if key not in given and any(key in run for run in runs)}

    def brief_learner(self, given):
        given = {"method": "ranpac"} | given
        return {key: value for key, value in self.brief(given).items() if not key.endswith("_per_class")}

    def vitcl(self, *words):
        done = self.cli(*words)
        assert done.returncode == 0, (words, done.stderr)
        return done.stdout

    def check(self, name, *words):
        """Give `vitcl NAME WORDS` to the method of that name, with its settings and options as vitcl parses them."""
        words = [re.sub(r"^data_dir=.*?(imagenet|cifar)\w*", rf"data_dir={self.data}/\1", word) for word in words]
        words = [found for word in words for found in (sorted(map(str, Path().glob(word))) if "*" in word else [word])]
        options = get_command(app).commands[name].make_context(name, list(words)).params
        given = parse_pairs(options.get("pairs") or ())
        assert hasattr(self, name), f"Teach this test what vitcl {name} should do"
        getattr(self, name)([name, *words], given, SimpleNamespace(**options))

    def run(self, words, given, options):
        given = (yaml.safe_load(Path(options.config).read_text()) if options.config else {}) | given
        printed = self.vitcl(*words, *pairs(self.brief(given)))
        page = Path(printed.split("Report: ")[1].strip())
        assert page.parent == Path(options.out) if options.out else page.parent.parent == Path("runs")
        result = finished_run(page.parent, given)
        assert re.search(rf"^class-IL +\S+ +{result.class_il.last:.1f}", printed, flags=re.MULTILINE)
        assert page.exists() and (page.parent / "notebook.ipynb").exists()

    def study(self, words, given, options):
        study, folder = read_study(options.name), Path("studies", options.name)
        words += pairs(brief := self.brief(given, expand(study, given)))
        (count,) = map(int, re.findall(rf"^\| `{options.name}` \| (\d+) ", PAGES[STUDIES], flags=re.MULTILINE))
        if options.slurm:
            return self.submit(words, options, count)
        narrowed = {key: value for key, value in {"class_order": 1, "split": "B10-10"}.items() if key not in given}
        words += pairs(narrowed)
        if options.plan:
            return self.plan(words, count // prod(len(study.grid[key]) for key in narrowed))
        self.ordered.clear()
        printed = self.vitcl(*words)
        listed = [folder / run for run in json.loads((folder / "study.json").read_text())["runs"]]
        assert {run.resolve() for run, _ in self.ordered[:TRAINED]} <= {run.resolve() for run in listed}
        results = [finished_run(run, {}) for run in listed]
        assert_compared(results, printed, folder / "report.html")
        runs = [result.settings for result in results] + [settings for _, settings in self.ordered[TRAINED:]]
        for key, value in (given | brief).items():
            axis = parse_list(value) if str(value).startswith("[") else [value]
            assert {comparable(run[key]) for run in runs if key in run} == set(map(comparable, axis)), key

    def plan(self, words, count):
        before = snapshot("runs") | snapshot("studies")
        printed = self.vitcl(*words)
        assert len(set(re.findall(r" (runs/\S+) +to do +\d", printed))) == count and f"{count} runs" in printed
        assert snapshot("runs") | snapshot("studies") == before

    def submit(self, words, options, count):
        """The command waits for Slurm, and the reader leaves it with Ctrl-C."""
        with patch("time.sleep", side_effect=KeyboardInterrupt):
            said = self.cli(*words).stderr
        count -= said.count("already finished")
        assert f"Waiting for {count} runs" in said
        wanted = [f"array=0-{count - 1}%{options.jobs}", *options.sbatch]
        assert {f"#SBATCH --{option}" for option in wanted} <= set(Path("submitted").read_text().splitlines())

    def report(self, words, given, options):
        printed, page = self.vitcl(*words), Path(options.out)
        runs = {file.parent.resolve() for place in options.folders for file in Path(place).glob("*/results.json")}
        beside = page.with_name(f"{page.stem}_files")
        assert (
            runs
            and {(beside / run).resolve() for run in json.loads((beside / "study.json").read_text())["runs"]} == runs
        )
        assert_compared(map(vitcl.Result.load, runs), printed, page)

    def inspect(self, words, given, options):
        printed = self.vitcl(*words)
        assert all(re.search(rf"\b{name} +{PER_CLASS}\b", printed) for name in classes_in(options.data)), printed
        assert not options.sheet or Image.open(options.sheet).format == "PNG"

    def learn(self, words, given, options):
        printed = self.vitcl(*words, *pairs({} if Path(options.model).exists() else self.brief_learner(given)))
        (lessons := self.taught[options.model]).append(classes_in(options.data))
        learner = vitcl.Learner.load(options.model)
        assert list(map(list, learner.tasks)) == lessons and f"knows {len(learner.classes)} classes" in printed
        assert learner.info()["images_learned"] == PER_CLASS * len(learner.classes)
        assert_reached({"method": "ranpac"} | given, learner.info()["settings"])

    def predict(self, words, given, options):
        rows = [line.split() for line in self.vitcl(*words).splitlines()[1:]]
        assert rows and [(row[0], row[-1]) for row in rows] == [(Path(path).stem, str(path)) for path in options.paths]

    def evaluate(self, words, given, options):
        assert (
            "Accuracy: 100.0% of 8 images" in self.vitcl(*words) and "100.0% of 8" in Path(options.report).read_text()
        )

    def undo(self, words, given, options):
        self.vitcl(*words)
        (lessons := self.taught[options.model]).pop()
        assert vitcl.Learner.load(options.model).tasks == lessons

    def cache(self, words, given, options):
        held = sum(map(len, snapshot("cache").values()))
        printed = self.vitcl(*words)
        if options.clear:
            assert held and not [
                file for file, data in snapshot("cache").items() if data and "places" not in file.parts
            ]
        else:
            (result,) = map(vitcl.Result.load, Path("runs").iterdir())
            images = [int(count) for count in re.findall(r"^\w{16} +(\d+)", printed, flags=re.MULTILINE)]
            assert sum(images) == sum(result.train_counts + result.test_counts), printed

    def bench(self, words, given, options):
        """They take half an hour, so only their names and settings are checked. test_bench.py runs them."""
        assert {word for word in options.words or () if "=" not in word} <= set(BENCHMARKS)
        resolve_run(parse_pairs(word for word in options.words or () if "=" in word))

    def papermill(self, notebook, output, parameters):
        if Path(notebook).name == "run.ipynb":
            settings = {key: value for key, value in parameters.items() if key != "out"}
            out = parameters.get("out", Path(output).stem)
            execute_without_drawing(notebook, output, settings | self.brief(settings) | {"out": out})
            finished_run(out, settings)
        else:
            execute_without_drawing(notebook, output, parameters)

    def start(self, line, **options):
        """In place of `Popen` for a study's runs. The first few train, in this process, and the rest are only noted."""
        if line[1:4] != ["-m", "vitcl", "run"]:
            return Popen(line, **options)
        run = get_command(app).commands["run"].make_context("run", line[4:])
        self.ordered.append((Path(run.params["out"]), json.loads(Path(run.params["config"]).read_text())))
        if len(self.ordered) <= TRAINED:
            with redirect_stdout(io.StringIO()):
                run.command.invoke(run)
        return Mock(stderr=None, returncode=0, **{"poll.return_value": 0})


def classes_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def comparable(value):
    """A setting in one form, whether it was typed or saved."""
    text = spell(path_of(value) if callable(value) else value).replace("my_methods:BiC", "bic")
    return float(text) if re.fullmatch(r"[\d.]+(e-?\d+)?", text) else text


def assert_reached(given, settings):
    assert {key: comparable(settings.get(key)) for key in given} == {key: comparable(given[key]) for key in given}


def finished_run(folder, given):
    """The result in `folder`, which must have the `given` settings and have followed them."""
    result = vitcl.Result.load(folder)
    assert_reached(given, settings := result.settings)
    classes, sizes = vitcl.Learner.load(Path(folder, "model")).classes, list(map(len, result.tasks))
    assert classes == [name for task in result.tasks for name in task]
    assert len(classes) == (settings["classes"] or len(classes)) and len(result.class_il.curve) == len(sizes)
    if split := re.fullmatch(r"B(\d+)-(\d+)", settings["split"]):
        assert sizes[:2] == [int(size) for size in split.groups()]
    if "epochs" in settings:
        assert result.history.query("task == 1")["epoch"].max() == settings["epochs"]
    return result


def assert_compared(results, printed, page):
    """Each run has a row with its accuracy, or shares one with the runs that differ from it in class order."""
    groups = defaultdict(list)
    for result in results:
        groups[str(result.settings | {"class_order": None})].append(result.class_il.last)
    assert groups and all(f" {mean(group):.1f}" in printed for group in groups.values()), printed
    assert f"Report: {page}" in printed and page.exists()


def execute_without_drawing(notebook, output, parameters, **options):
    """In place of papermill and its kernel: runs a notebook's cells up to the first that shows something."""
    notebook = nbformat.read(notebook, 4) if isinstance(notebook, str) else notebook
    first, *cells = (cell.source for cell in notebook.cells if cell.cell_type == "code")
    exec(first, variables := {})
    variables |= parameters | {"In": [first, "# Parameters\n" + "".join(f"{key} = ...\n" for key in parameters)]}
    for cell in cells:
        code, *drawing = re.split(r"^vitcl\.show\(", cell, flags=re.MULTILINE)
        exec(code, variables)
        if drawing:
            return nbformat.v4.new_notebook()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """CIFAR-100 and ImageNet in miniature, in their official layouts."""
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    colours, parts = random.integers(30, 226, (100, 3)).repeat(32 * 32, axis=1), {}
    for part, count in (("train", PER_CLASS), ("test", 2)):
        labels = np.arange(100 * count) % 100
        pixels = colours[labels] + random.integers(-20, 21, (len(labels), 3072))
        parts[part] = {"data": pixels.astype(np.uint8), "fine_labels": labels.tolist()}
    (folder / "cifar").mkdir()
    for part, content in (parts | {"meta": {"fine_label_names": [f"c{label}" for label in range(100)]}}).items():
        (folder / "cifar" / part).write_bytes(pickle.dumps(content))
    for split, suffix in (("train", ".png"), ("val", ".JPEG")):
        write_classes(folder / "imagenet" / split, standard_classes(), count=2, suffix=suffix)
    return folder


@pytest.fixture
def world(cli, monkeypatch, data, fake_slurm):
    """The files that the pages speak of. Nothing in vitcl is patched: only the starting of kernels and processes is."""
    for folder, names in {"january": "ab", "february": "cd", "all": "abcd", "blaze": "vwxyz"}.items():
        write_classes(f"photos/{folder}", names, count=PER_CLASS)
    write_classes("photos/check", "ad", size=(15, 15))
    Path("new").mkdir()
    for folder in write_classes("strays", "ad", size=(20, 20), suffix=".jpg").iterdir():
        shutil.copy(folder / "0.jpg", f"new/{folder.name}.jpg")
    for name in ("facebook/dinov2-small", "google/vit-base-patch16-224"):  # a folder is preferred to a download
        write_toy_checkpoint(Path(name), depth=4)
    shutil.copytree(ROOT / "nbs/experiments", "nbs/experiments")
    Path("mine.yaml").write_text("split: B4-3\nepochs: 2\n")
    cells = [f"\n{cell.source}" for cell in nbformat.read(ROOT / "nbs/guides/add_a_method.ipynb", 4).cells]
    imports, method = (next(cell for cell in cells if text in cell) for text in ("\nimport vitcl", "\nclass BiC("))
    Path("my_methods.py").write_text(f"{imports}\n{method}")

    world = World(cli, data)
    monkeypatch.setattr(papermill, "execute_notebook", execute_without_drawing)
    monkeypatch.setattr(subprocess, "Popen", world.start)
    yield world
    METHODS.pop("bic", None)
    sys.modules.pop("my_methods", None)


@pytest.mark.parametrize("page", [page for page in PAGES if list(shown(page))], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_commands_on_a_page_do_what_it_says(page, world):
    for words in shown(page):
        if words[0] == "torchrun":  # test_processes.py starts several
            assert torchrun_parser().parse_args(words[1:]).training_script == "vitcl"
            words = words[words.index("-m") + 1 :]
        match words:
            case ["make", target]:
                subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
            case ["pip", "install", "."]:
                pass  # test_book.py builds the wheel and runs it
            case ["papermill", notebook, output, *flags]:
                assert set(flags[::3]) == {"-p"}
                world.papermill(notebook, output, dict(zip(flags[1::3], flags[2::3], strict=True)))
            case ["vitcl", *arguments]:
                world.check(*arguments)
            case _:
                pytest.fail(f"Teach this test to run {words}")


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.suffix == ".md" and "```python" in PAGES[p] and p.name != "serving.md"],
    ids=lambda p: p.name,
)
@pytest.mark.slow
def test_the_python_on_a_page_does_what_it_says(page, world):
    """The serving guide's script uses no vitcl, and test_mending.py runs it."""

    def run(out=None, **given):
        return finished_run(vitcl.run(out=out, **given, **world.brief(given)).folder, given)

    def learner(**given):
        return vitcl.Learner(**given, **world.brief_learner(given))

    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], flags=re.DOTALL))
    brief = {"vitcl.run(": run, "vitcl.Learner(": learner, "papermill.execute_notebook(": world.papermill}
    for call, function in brief.items():
        code = code.replace(call, f"{function.__name__}_briefly(")
    exec(
        code,
        {"__name__": "page", "vitcl": vitcl}
        | {f"{function.__name__}_briefly": function for function in brief.values()},
    )
    assert list(Path("runs").glob("*/results.json"))
    for photos, model in re.findall(r'\.learn\("(.*?)"\)\.save\("(.*?)"\)', code):
        assert vitcl.Learner.load(model).classes == classes_in(photos)


def test_the_readmes_figures_are_the_stored_results():
    def last(name, **settings):
        return fmean(run.class_il.last for run in measured(name).where(**settings))

    def bench(name):
        return json.loads((ROOT / f"nbs/results/bench/{name}.json").read_text())

    def photos(key, form=".0f"):
        means = (fmean(draw[key] for draw in bench(f"{name}-224")["draws"]) for name in ("caltech", "grocery"))
        return [format(100 - mean if key.startswith("kept") else mean, form) for mean in means]

    with chdir(ROOT):
        phrases = [
            f"`multiview` reaches {last('best', method='multiview'):.1f}%",
            f"on its features {last('best', method='anacp', last_blocks=4):.1f}%",
            f"reaches {last('best', method='ranpac'):.1f}%, and {last('fcl-whole', method='ranpac'):.1f}% with all",
            f"reaches {last('table-one', method='icarl', split='B10-10'):.1f}% in one run of "
            f"{sum(measured('table-one').one(method='icarl', split='B10-10').seconds) / 60:.0f} minutes",
            f"it reaches {last('fast-longer'):.1f}%, in {sum(measured('fast-longer').one().seconds) / 60:.0f} minutes",
            "ends [{:.1f} points above plain".format(
                last("fast-attention", attention="lpa") - last("fast-attention", attention="vanilla")
            ),
            *(f"iCaRL reaches {last('lpa', method='icarl', attention=kind):.1f}%" for kind in ("lpa", "gpsa")),
            f"{last('digits', method='icarl', attention='lpa'):.1f}% on the digits, where fine-tuning ends at "
            f"{last('digits', method='finetune'):.1f}%",
        ]
    published = {row.name: row.splits["B10-10"][0] for row in read_study("lpa-cifar100").published.rows}
    phrases += [
        f"reports {published['baseline w/LPA']:.1f}% for its full-size",
        f"quotes {published['iCaRL']:.1f}% for the original",
        "{}% on Caltech-101, and {}% on grocery".format(*photos("accuracy", ".1f")),
        "calls {}% and {}% of the photos of other".format(*photos("called unknown, all")),
        "only {}% and {}% of".format(*photos("called unknown, similar")),
        "calls {}% and {}% of the known".format(*photos("kept at 0.95")),
    ]
    rows = [row for name in ("fp32", "steps", "threads", "growth", "reading") for row in bench(name)["rows"]]
    step = next(row for row in rows if row["name"] == "fcl-step")
    phrases += [
        f"is {step['result']['median']:.1f}× as fast",
        f"the {sum(row['met'] is False for row in rows)} speed targets",
    ]
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    assert [phrase for phrase in phrases if phrase not in readme] == []
