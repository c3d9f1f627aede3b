"""`vitcl serve`, as its clients meet it. Most tests share one server process, on loopback."""

import io
import json
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Barrier, Event, Thread
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import urllib3
from helpers import ROOT, snapshot, wait_until, write_classes
from PIL import Image
from typer.main import get_command

import vitcl
from vitcl import Learner, Prediction
from vitcl.bench.suite import bench_table, measure
from vitcl.cli.app import app
from vitcl.learner.model_folder import undo_change
from vitcl.learner.serving import Limits, ServedModel, listen, make_server, url_of
from vitcl.system.terminal import prediction_fields

pytestmark = pytest.mark.xdist_group("serve")

MARKUP = "<img src=x onerror=\"document.title='run'\">"
CLASSES = ["owl", "wren", "黒鳥 &amp; co", MARKUP]
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
HEAD = b'--edge\r\nContent-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'
TAIL = b"\r\n--edge--\r\n"
GUIDE = (ROOT / "nbs/guides/serving.md").read_text("utf-8")


def encoded(image, form="PNG"):
    image.save(content := io.BytesIO(), form)
    return content.getvalue()


def noise(side, form="PNG"):
    return encoded(Image.fromarray(np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)), form)


@pytest.fixture(scope="module")
def taught(tmp_path_factory, tiny_settings):
    """A model of four classes, the same after a lesson on a fifth, and four photos of each class."""
    root = tmp_path_factory.mktemp("taught")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITCL_CACHE", str(root / "cache"))
        learner = Learner(**tiny_settings("ranpac"))
        for name, classes in (("first", CLASSES), ("second", ["swift"])):
            files = sorted(write_classes(root / "photos" / name, classes).glob("*/*"))
            learner.learn((files, [file.parent.name for file in files]), progress=False).save(root / name)
    photos = [(f"{file.parent.name[:3]}-{file.name}", file.read_bytes()) for file in sorted(root.glob("photos/*/*/*"))]
    return SimpleNamespace(first=root / "first", second=root / "second", photos=photos)


@contextmanager
def serving(model, home):
    """A server process, whose working, home, cache and temporary folders are all in `home`."""
    (home / "tmp").mkdir(parents=True)
    shutil.copytree(next(model.parent.parent.glob("weights*/toy")), home / "toy")  # where a shared model looks for it
    places = {"HOME": home, "VITCL_CACHE": home / "cache", "TMPDIR": home / "tmp", "PYTHONPATH": ROOT}
    with (log := home.with_name("log.txt")).open("w") as errors:
        process = psutil.Popen(
            [sys.executable, "-m", "vitcl", "serve", model, "--port", "0", "--set", "device=cpu"],
            cwd=home,
            env=os.environ | {name: str(place) for name, place in places.items()},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore it
        )
    with process:
        try:
            url = process.stdout.readline().strip()
            assert url, log.read_text()
            yield SimpleNamespace(url=url, process=process, model=model, home=home, log=log)
        finally:
            if process.poll() is None:
                process.kill()


@pytest.fixture(scope="module")
def shared(taught, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    with serving(shutil.copytree(taught.first, root / "model"), root / "home") as server:
        yield server


@pytest.fixture
def server(shared, taught):
    """The shared server, which each test leaves with the first model and with no traceback in its log."""
    yield shared
    shutil.copytree(taught.first, shared.model, dirs_exist_ok=True)
    wait_until(lambda: not info(shared)["stale"], 20)
    assert "Traceback" not in shared.log.read_text()


def ask(server, method, route, **options):
    with urllib3.PoolManager(retries=False, timeout=60) as pool:
        return pool.request(method, server.url + route, **options)


def info(server):
    return ask(server, "GET", "/info").json()


def post(server, files, query=""):
    return ask(server, "POST", f"/predict{query}", fields=[("files", file) for file in files])


def begun(server, length):
    """A connection on which an upload of `length` bytes has been announced, and none of it sent."""
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/predict", headers=FORM | {"Content-Length": str(length)})
    return closing(connection)


def expected(learner, files, top=None):
    found = learner.predict([content for _, content in files], top or 1)
    fields = [prediction_fields(each, bool(top)) | {"path": file[0]} for each, file in zip(found, files, strict=True)]
    return rounded(fields)


def rounded(value):
    """JSON values that compare equal despite the last bits, which depend on the number of threads."""
    return json.loads(json.dumps(value), parse_float=lambda text: pytest.approx(float(text), abs=1e-4))


def assert_refused(reply, status, reason):
    assert (reply.status, reason in reply.json()["detail"]) == (status, True), reply.data


@pytest.mark.parametrize("top", [None, 2, 99])
def test_the_answers_are_those_of_vitcl_predict(server, taught, cli, top):
    files = taught.photos[::-3]
    for name, content in files:
        Path(name).write_bytes(content)
    options = ["--format", "json", *(["--top", top] if top else [])]
    printed = json.loads(cli("predict", taught.first, *(name for name, _ in files), *options).stdout)
    assert len(printed) == len(files) and post(server, files, f"?top={top}" if top else "").json() == rounded(printed)


def test_a_files_name_is_only_given_back(server, taught):
    files = [(name, taught.photos[0][1]) for name in ("../a.png", "é 鳥.png", "a.zip", "a.zip", r"\1.dng", "")]
    assert post(server, files).json() == expected(Learner.load(taught.first), files)


def test_sixteen_clients_at_once_each_get_their_own_answers(server, taught):
    learner, start = Learner.load(taught.first), Barrier(16)
    requests = [(taught.photos[client : client + 1 + client % 4], 1 + client % 3) for client in range(16)]

    def client(request):
        start.wait()
        return [post(server, request[0], f"?top={request[1]}").json() for _ in range(3)]

    with ThreadPoolExecutor(16) as clients:
        answers = list(clients.map(client, requests))
    assert answers == [[expected(learner, *request)] * 3 for request in requests]
    assert {found["label"] for replies in answers for found in replies[0]} == set(CLASSES)


def test_info_has_the_model_and_the_limits_but_no_path(server, taught, tmp_path_factory):
    found, own = info(server), Learner.load(taught.first).info()
    assert set(found) == {*own, "limits", "stale", "version"} and found["classes"] == own["classes"]
    assert found["settings"] == own["settings"] | {"backbone": "(a local path)"}
    assert tmp_path_factory.getbasetemp().name not in json.dumps(found)
    assert (found["limits"]["files_per_request"], found["limits"]["bytes_per_request"]) == (64, 50_000_000)


def test_only_this_machine_can_connect_and_there_are_no_other_routes(server):
    listening = [each.laddr for each in server.process.net_connections() if each.status == psutil.CONN_LISTEN]
    assert [f"http://{ip}:{port}" for ip, port in listening] == [server.url] and listening[0].ip == "127.0.0.1"
    assert {ask(server, "GET", route).status for route in ("/docs", "/redoc", "/openapi.json", "/model.json")} == {404}
    assert ask(server, "GET", "/").headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_a_connection_does_not_hold_back_small_writes():
    with listen("127.0.0.1", 0) as own, socket.create_connection(own.getsockname()), own.accept()[0] as accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


BAD_FILES = {
    "empty.jpg": (lambda: b"", "it is empty"),
    "page.jpg": (lambda: b"<html>Not found</html>", "not in one of these formats"),
    "cut.jpg": (lambda: noise(64, "JPEG")[:-900], "truncated"),
    "cut.png": (lambda: noise(64)[:-900], "truncated"),
    "vast.png": (lambda: encoded(Image.new("1", (12_000, 12_000))), "more than 120,000,000 pixels"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name(server, taught, name):
    content, reason = BAD_FILES[name]
    reply = post(server, [*taught.photos * 2, (name, content()), taught.photos[0]])  # it is in the second batch
    assert_refused(reply, 422, f"Cannot read {name}: ")
    assert_refused(reply, 422, reason)


def test_a_path_or_a_url_is_not_followed(server):
    Path("a.png").write_bytes(noise(8))
    for text in (str(Path("a.png").resolve()), f"{server.url}/info"):
        assert_refused(ask(server, "POST", "/predict", fields={"files": text}), 422, "holds text")
        assert_refused(ask(server, "POST", "/predict", json={"files": [text]}), 415, "not multipart")
        assert_refused(post(server, [(text, text.encode())]), 422, "not in one of these formats")


@pytest.mark.parametrize(
    ("body", "headers", "status", "reason"),
    [
        (None, {}, 415, "curl -F"),
        (b"--edge--\r\n", FORM, (400, 422), ""),  # the parser's releases disagree on whether this is a form
        (b"", FORM, 400, "closing boundary"),
        (b"nonsense", FORM, 400, "Invalid multipart"),
        (HEAD + noise(8) + TAIL, {"Content-Type": "multipart/form-data"}, 400, "Missing boundary"),
        (HEAD + noise(8) + b"\r\n" + HEAD + noise(8), FORM, 400, "closing boundary"),
        (b"--edge\r\nA: b\r\n\r\n" + TAIL, FORM, 400, '"name" must be provided'),
        (HEAD.replace(b'"files"', b'"file"') + noise(8) + TAIL, FORM, 422, "a.png is in the field 'file'"),
        (HEAD.replace(b"a.png", b"") + TAIL, FORM, 422, "Cannot read file 1"),
    ],
    ids=["nothing", "no parts", "no body", "nonsense", "no boundary", "cut", "no field", "wrong field", "none chosen"],
)
def test_a_bad_form_is_refused_with_a_reason(server, body, headers, status, reason):
    reply = ask(server, "POST", "/predict", body=body, headers=headers)
    assert reply.status in np.atleast_1d(status) and reason in reply.json()["detail"], reply.data


@pytest.mark.parametrize("top", ["0", "-1", "1.5", "many", ""])
def test_a_bad_top_is_refused(server, taught, top):
    assert_refused(post(server, taught.photos[:1], f"?top={top}"), 422, f"top={top} is not valid")


def test_the_number_of_files_is_limited(server, taught):
    assert len(post(server, taught.photos[:1] * 64).json()) == 64
    assert_refused(post(server, taught.photos[:1] * 65), 413, "64")


def test_too_large_a_request_is_refused_before_it_ends_even_if_it_states_no_size(server):
    with begun(server, 50_000_001) as connection:
        assert connection.getresponse().status == 413
    with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", "/predict", headers=FORM | {"Transfer-Encoding": "chunked"})
        for chunk in (HEAD, *[bytes(10**6)] * 50):  # and never the last, empty one
            connection.send(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        assert (reply := connection.getresponse()).status == 413 and "50 MB" in json.load(reply)["detail"]
    assert ask(server, "POST", "/predict", body=iter([HEAD, noise(8), TAIL]), headers=FORM).status == 200


def test_clients_that_leave_halfway_give_their_turns_back(server, taught):
    for _ in range(Limits.requests_at_once + 1):
        with begun(server, 1000) as connection:
            connection.send(HEAD)
    for _ in range(20):  # the server may not yet have seen that they left
        if (status := post(server, taught.photos[:1]).status) != 503:
            break
        time.sleep(0.1)
    assert status == 200


@contextmanager
def limited(model, named=(), **limits):
    """A server in this process, with limits that a test can reach."""
    server = make_server(model, Limits(**limits), named=named)
    with listen("127.0.0.1", 0) as listener:
        found = SimpleNamespace(url=url_of(listener))
        (thread := Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield found
        finally:
            server.should_exit = True
            thread.join()


def test_a_stalled_upload_loses_its_turn(taught):
    with limited(ServedModel(taught.first, {}), requests_at_once=1, seconds_per_upload=0.5) as server:
        with begun(server, 1000) as stalled:
            assert stalled.getresponse().status == 408
        assert post(server, taught.photos[:1]).status == 200


def test_stalled_uploads_keep_nobody_waiting(server, taught):
    with ExitStack() as stack:
        stalled = [stack.enter_context(begun(server, 1000)) for _ in range(32)]
        info(server)  # by now the server has seen those requests
        assert post(server, taught.photos[:1]).status == 200
        assert not select.select([each.sock for each in stalled], [], [], 0)[0], "it waited for them to time out"


@pytest.mark.parametrize("limit", [{"requests_at_once": 1}, {"bytes_at_once": 5100}])
def test_a_full_server_turns_requests_away_until_there_is_room(taught, limit):
    with limited(ServedModel(taught.first, {}), **limit) as server:
        with begun(server, len(HEAD) + 4900 + len(TAIL)) as first:
            first.send(HEAD + bytes(4900))
            info(server)
            assert_refused(post(server, taught.photos[:1]), 503, "busy")
            first.send(TAIL)
            assert first.getresponse().status == 422
        assert post(server, taught.photos[:1]).status == 200


def test_a_foreign_host_or_origin_is_refused_unless_the_user_names_it(taught):
    with limited(ServedModel(taught.first, {}), named=["birds.example"]) as server:
        for headers, status in [
            ({"Host": "other.example"}, 400),
            ({"Host": "localhost.other.example:80"}, 400),
            ({"Origin": "https://other.example"}, 403),
            ({"Origin": "null"}, 403),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": server.url}, 200),
            ({"Host": "localhost:8000"}, 200),
            ({"Host": "[::1]:8000"}, 200),
            ({"Host": "birds.example", "Origin": "https://birds.example"}, 200),
        ]:
            reply = ask(server, "GET", "/info", headers=headers)
            assert (reply.status, b"wren" in reply.data) == (status, status == 200), headers


def test_nothing_on_disk_changes(server, taught):
    def state():
        paths = [path for root in (server.model, server.home) for path in (root, *root.rglob("*"))]
        return snapshot(server.model), {path: path.stat().st_mtime_ns for path in paths}

    def written():
        return server.process.io_counters().write_chars if sys.platform == "linux" else 0

    os.utime(server.model / "model.json")  # so that the model is loaded again too
    before, count, large = state(), written(), noise(1100, "BMP")
    server.model.chmod(0o555)
    try:
        assert post(server, [("large.bmp", large)]).status == 200 and not info(server)["stale"]
    finally:
        server.model.chmod(0o755)
    assert state() == before and {file.parent.name for file in snapshot(server.home)} == {"toy"}
    assert written() - count < len(large) / 10, "the upload went to a temporary file"


def test_a_lesson_an_undo_and_a_new_name_are_picked_up_by_the_next_request(server, taught, cli, monkeypatch):
    monkeypatch.chdir(server.home)
    assert cli("learn", server.model, write_classes("more", ["heron"])).returncode == 0
    heron = [("heron.png", Path("more/heron/0.png").read_bytes())]
    assert post(server, heron).json()[0]["label"] == "heron"

    shutil.copytree(taught.first, server.model, dirs_exist_ok=True)  # the earlier checksum, with its earlier date
    assert post(server, heron, "?top=9").json() == expected(Learner.load(taught.first), heron, 9)

    manifest = server.model / "model.json"
    manifest.write_text(manifest.read_text("utf-8").replace('"owl"', r'"owl\udce9"'), "utf-8")  # not UTF-8
    assert "owl\udce9" in info(server)["classes"]
    assert "owl\udce9" in [each["label"] for each in post(server, heron, "?top=9").json()[0]["top"]]


def test_a_request_meets_one_whole_model_while_saves_go_on(server, taught):
    learners, files, done = [Learner.load(taught.first), Learner.load(taught.second)], taught.photos * 2, Event()
    wholes, answers = [expected(learner, files, 9) for learner in learners], []

    def client():
        while not done.is_set():
            answers.append(post(server, files, "?top=9").json())

    with ThreadPoolExecutor(2) as clients:
        running = [clients.submit(client) for _ in range(2)]
        try:
            for turn in range(1, 6):
                Learner.load((taught.first, taught.second)[turn % 2]).save(server.model, force=True)
                assert post(server, files, "?top=9").json() == wholes[turn % 2]
        finally:
            done.set()
    assert [each.result() for each in running] and answers and all(answer in wholes for answer in answers)


@pytest.mark.parametrize("damage", ["gone", "manifest", "weights"])
def test_the_last_good_model_answers_until_the_folder_is_repaired(server, taught, damage):
    logged, weights = len(server.log.read_text()), next(taught.second.glob("weights-*"))
    shutil.rmtree(server.model)
    if damage != "gone":
        shutil.copytree(taught.second, server.model)
        (server.model / ("model.json" if damage == "manifest" else weights.name)).write_text("{")
    assert post(server, taught.photos).json() == expected(Learner.load(taught.first), taught.photos)
    assert info(server)["stale"] and server.model.parent.name not in json.dumps(info(server))
    (line,) = server.log.read_text()[logged:].splitlines()
    assert "last good model" in line and str(server.model) in line

    shutil.copytree(taught.second, server.model, dirs_exist_ok=True)
    wait_until(lambda: "swift" in info(server)["classes"], 20)
    assert not info(server)["stale"]


def test_a_mistake_is_one_line_with_status_2(cli, taught, monkeypatch):
    def refused(reason, *arguments):
        done = cli("serve", *arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1) and reason in done.stderr

    refused("not a model folder", "nowhere", "--port", 0)
    refused("cannot be changed", taught.first, "--port", 0, "--set", "random_features=7")
    refused("Cannot find the host 'a..b'", taught.first, "--host", "a..b")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused("already in use", taught.first, "--port", taken.getsockname()[1])
    monkeypatch.setattr(socket, "getaddrinfo", Mock(side_effect=socket.gaierror))
    refused("Cannot find the host 'misspelt'", taught.first, "--host", "misspelt")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    refused("serve extra", taught.first)


def test_help_imports_neither_torch_nor_fastapi():
    line = [sys.executable, "-X", "importtime", "-m", "vitcl", "serve", "--help"]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "--port" in done.stdout and not re.search(r"\| +(torch|fastapi|uvicorn)$", done.stderr, re.MULTILINE)


@pytest.mark.slow
def test_ctrl_c_lets_a_request_finish_and_does_not_wait_for_a_stalled_one(taught, tmp_path):
    body = HEAD + noise(8) + TAIL
    with serving(taught.first, tmp_path / "home") as server, begun(server, len(body)) as live, begun(server, 9):
        info(server)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: all(each.status != psutil.CONN_LISTEN for each in server.process.net_connections()))
        live.send(body)
        assert live.getresponse().status == 200 and server.process.wait(60) == 130
    assert "Traceback" not in server.log.read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_guides_commands_work(server, taught):
    start, *requests = map(shlex.split, "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines())
    options = get_command(app).commands[start[1]].make_context("serve", start[2:]).params
    for name in ("owl", "wren"):
        Path(f"{name}.jpg").write_bytes(dict(taught.photos)[f"{name[:3]}-0.png"])
    replies = []
    for *words, url in requests:
        default = "http://{host}:{port}".format(**options)
        assert url.startswith(default)
        line = [*words, "--silent", "--noproxy", "*", url.replace(default, server.url)]
        replies.append(json.loads(subprocess.check_output(line)))
    both, ranked, described, health = replies
    assert health == {"status": "ok"}
    assert [found["label"] for found in both] == ["owl", "wren"] and len(ranked[0]["top"]) == 3
    assert described == info(server)


@pytest.mark.slow
def test_the_benchmark_runs():
    rows = measure(["serving"], {"device": "cpu"}, rounds=1, profile=True, smoke=True)["rows"]
    assert [line[0] for line in bench_table(rows)[1:]] == [
        *("a request with 1 photo", "a request with 10 photos", "16 clients at once")
    ]
    assert rows[-1]["notes"]["wrong answers"] == 0 and not [row for row in rows if "profile" in row]


def texts(browser, selector):
    return browser.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
    )


def give(browser, files, how):
    """Hand these files to the page, and wait for their answers."""
    count, paths = len(texts(browser, "#answers li")) + len(files), [str(Path(name).resolve()) for name, _ in files]
    for name, content in files:
        Path(name).write_bytes(content)
    if how == "picker":
        browser.find_element("id", "picker").send_keys("\n".join(paths))
    else:
        for kind in ("dragEnter", "dragOver", "drop"):
            dragged = {"items": [], "files": paths, "dragOperationsMask": 1}
            browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 150, "data": dragged})
    wait_until(lambda: len(texts(browser, "#answers li:not(.waiting)")) == count, 30)


@pytest.mark.parametrize("how", ["picker", "drop"])
def test_the_page_shows_answers_and_names_stay_text(server, taught, browser, how):
    good = [(f"<img src=x onerror=document.title={at}>&lt;.png", taught.photos[at][1]) for at in range(0, 16, 4)]
    browser.get_log("browser")
    browser.get(server.url)
    give(browser, [*good, ("<b>bad.png", b"<h1>text")], how)

    wanted = Learner.load(taught.first).predict([content for _, content in good])
    assert {found.label for found in wanted} == set(CLASSES) == set(texts(browser, "#about li"))
    verdicts = ["I don't know" if found.unknown else found.label for found in wanted]
    assert texts(browser, ".verdict") == [*verdicts, "No answer"]
    assert texts(browser, ".name") == [*(name for name, _ in good), "<b>bad.png"]
    assert texts(browser, ".reason")[0].startswith("Cannot read <b>bad.png: ")
    assert browser.title == "vitcl" and texts(browser, "b, img:not(.frame > img)") == []
    wait_until(lambda: browser.execute_script("return [...document.images].map(e => e.naturalWidth)") == [12] * 4, 30)
    fetched = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
    assert fetched and all(name.removeprefix("blob:").startswith(server.url) for name in fetched)
    assert [entry for entry in browser.get_log("browser") if "status of 422" not in entry["message"]] == []


def test_the_page_says_when_the_model_does_not_know_or_is_stale_or_gone(taught, browser):
    backbone = vitcl.Learner.load(taught.first).settings["backbone"]
    model = ServedModel(shutil.copytree(taught.first, Path("model")), {"backbone": backbone})
    model.learner.predict_each = Mock(
        return_value=[Prediction(None, MARKUP, 0.9, ((MARKUP, 0.9), ("owl", 0.1)), True, 3)]
    )
    with limited(model) as server:
        browser.get(server.url)
        shutil.rmtree("model")
        give(browser, [("a.png", noise(8))], "picker")
        assert texts(browser, ".verdict, .guess") == ["I don't know", f"Best guess: {MARKUP}"]
        wait_until(lambda: "last good model" in texts(browser, "#warning")[0], 30)
    give(browser, [("a.png", noise(8))], "picker")
    assert texts(browser, ".reason") == ["The server does not answer."]


def test_the_version_follows_the_model_and_an_onnx_file_is_served_too(taught):
    Learner.load(taught.first).save("model")
    model = ServedModel(Path("model"), {})
    versions = [model.info()["version"]]
    Learner.load("model").rename("owl", "barn owl").save("model")
    versions.append(model.info()["version"])
    undo_change(Path("model"))
    assert versions[1] != versions[0] == model.info()["version"]

    Learner.load(taught.first).export("model.onnx")
    with limited(ServedModel(Path("model.onnx"), {})) as server:
        found, before = post(server, taught.photos[:8]).json(), info(server)
        wanted = expected(Learner.load(taught.first), taught.photos[:8])
        assert [(one["label"], one["unknown"]) for one in found] == [(one["label"], one["unknown"]) for one in wanted]
        Learner.load(taught.second).export("model.onnx")
        assert [*info(server)["classes"]] == [*before["classes"], "swift"] and info(server)["version"] != before[
            "version"
        ]


def test_the_page_takes_a_folder_and_a_stalled_request_blocks_no_other(server, taught, browser):
    for name, content in [("a.png", noise(8)), ("deep/b.PNG", noise(9)), ("notes.txt", b""), (".hidden/c.png", b"")]:
        Path("folder", name).parent.mkdir(parents=True, exist_ok=True)
        Path("folder", name).write_bytes(content)
    browser.get(server.url)
    browser.execute_script(
        "const real = fetch; fetch = (to, how) => how?.body?.get('files').name == 'a.png' ? new Promise(() => {})"
        " : real(to, how)"
    )
    for kind in ("dragEnter", "dragOver", "drop"):
        dragged = {"items": [], "files": [str(Path("folder").resolve())], "dragOperationsMask": 1}
        browser.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 150, "data": dragged})
    wait_until(lambda: texts(browser, "#answers li:is(.known, .unknown) .name") == ["b.PNG"], 30)
    assert texts(browser, ".waiting .name") == ["a.png"]
