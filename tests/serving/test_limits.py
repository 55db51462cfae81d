"""Bad requests, limits, the key, stopping, and sharing the model."""

import asyncio
import http.client
import json
import socket
import subprocess
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest

from kmhas.decision.prediction import Predict
from kmhas.decision.rule import DecisionRule
from kmhas.decision.scanning import Reader, Scanner
from kmhas.serving.app import Server
from kmhas.serving.batcher import MOST_REQUESTS, Batcher
from kmhas.serving.gate import LARGEST_BODY, MOST_BYTES
from kmhas.serving.native import Native
from tests.decision.test_passages import SPACE, insults
from tests.serving.conftest import ABUSE, KEY, KIND, MODEL, serving
from tests.standins import ROOT, refusal, spawn

BODIES = {
    "/predict": '{"texts": [%s]}',
    "/v1/moderations": '{"input": [%s]}',
    "/v1alpha1/comments:analyze": '{"comment": {"text": %s}, '
    '"requestedAttributes": {"TOXICITY": {}}}',
}
SHAPES = {
    "/predict": {"code", "message"},
    "/v1/moderations": {"message", "type", "param", "code"},
    "/v1alpha1/comments:analyze": {"code", "message", "status"},
}
LONG = "\n".join(f"{n}번째 줄입니다" for n in range(60_000))


def begin(url, length, path="/predict"):
    """A request whose headers are sent, and whose body is not."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=20)
    connection.putrequest("POST", f"{path}?key={KEY}")
    connection.putheader("Content-Length", length)
    connection.endheaders()
    return closing(connection)


def wait_for_queue(url, count):
    for _ in range(500):
        if f"kmhas_queue_requests {count}.0" in httpx.get(f"{url}/metrics?key={KEY}").text:
            return
        time.sleep(0.02)
    raise AssertionError(f"the queue never had {count}")


@pytest.mark.parametrize("path", BODIES)
def test_a_bad_request_gets_the_protocol_s_own_error(url, path):
    deep, form = "[" * 200_000 + "]" * 200_000, BODIES[path]
    bad = [
        "",
        "{",
        "null",
        "[]",
        "{}",
        deep,
        form % "1",
        form % deep,
        form % r'"\ud800"',
        form % r'"\udc00a"',
    ]
    bad.append('{"other": ' + "[" * 3_000_000)
    bodies = [*map(str.encode, bad), (form % '"가"').encode("cp949")]
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}) as client:
        replies = [(400, client.post(path, content=body)) for body in bodies]
        replies += [
            (413, client.post(path, content=form % f'"{"a" * 1_000_001}"')),
            (413, client.post(path, content=iter([b" " * LARGEST_BODY, b" "]))),
            (401, client.post(path, content=form % '"a"', headers={"Authorization": "Bearer no"})),
            (401, httpx.post(f"{url}{path}?key=열쇠", content=form % '"a"')),
            (405, client.get(path)),
            (404, client.post(f"{path}x") if path != "/predict" else client.get("/nothing")),
        ]
    for status, reply in replies:
        assert (reply.status_code, set(reply.json()["error"])) == (status, SHAPES[path])


def test_limits_are_kept_before_the_body_is_sent(url):
    with begin(url, LARGEST_BODY + 1) as large:
        assert large.getresponse().status == 413
    assert httpx.post(f"{url}/predict?key={KEY}", json={"texts": [""] * 1001}).status_code == 413
    for count, length in ((MOST_REQUESTS, 10), (MOST_BYTES // LARGEST_BODY, LARGEST_BODY)):
        with ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(begin(url, length))
            wait_for_queue(url, count)
            refused = stack.enter_context(begin(url, 10)).getresponse()
            assert (refused.status, refused.getheader("Retry-After")) == (429, "1")
            assert httpx.get(f"{url}/health").status_code == 200
        wait_for_queue(url, 0)
    assert httpx.get(f"{url}/metrics").status_code == 401


def test_sigterm_finishes_what_was_accepted_and_nothing_is_logged():
    body = json.dumps({"texts": [LONG[:50_000] + f"\n{ABUSE}"]}).encode()
    with serving(key=KEY) as (process, url), begin(url, len(body)) as accepted:
        with begin(url, len(body)) as leaving:
            leaving.send(body)
        httpx.post(f"{url}/predict?key={KEY}", content=ABUSE)
        wait_for_queue(url, 1)
        process.terminate()
        accepted.send(body)
        assert json.load(accepted.getresponse())["predictions"][0]["flagged"]
        assert process.wait(20) == 0 and process.stdout.read() == ""


def test_it_refuses_to_start_unsafely_or_on_a_busy_port(monkeypatch):
    monkeypatch.setenv("KMHAS_API_KEY", " ")
    assert "KMHAS_API_KEY" in refusal("serve", f"checkpoint={MODEL}", "host=0.0.0.0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port={port}" in refusal("serve", f"checkpoint={MODEL}", f"port={port}")


class Held:
    """A model that makes each call only when it is let."""

    def __init__(self):
        self.calls, self.turns = [], threading.Semaphore(0)
        reader = Reader(cleaning=False, strip_html=True, cuts=True)
        self.batcher = Batcher(
            lambda: Scanner(DecisionRule(SPACE), reader, self), ThreadPoolExecutor(1)
        )

    def __call__(self, passages):
        self.calls.append(passages)
        assert self.turns.acquire(timeout=20)
        if "fault" in passages:
            raise ValueError
        return insults(passages)

    async def begin(self, text):
        answer = self.batcher.submit([text], Predict())
        while not (self.calls or answer.done()):
            await asyncio.sleep(0.001)
        return answer


def test_waiting_requests_share_a_batch_and_one_s_fault_is_its_own():
    async def main():
        model = Held()
        first = await model.begin("가")
        texts = ["바보", "gone", "fault", "나"]
        bad, gone, fault, good = (model.batcher.submit([text], Predict()) for text in texts)
        gone.cancel()
        model.turns.release(10)
        assert [(await own)[0].flagged for own in (first, bad, good)] == [False, True, False]
        assert model.calls[:2] == [["가"], ["바보", "fault", "나"]]
        with pytest.raises(ValueError):
            await fault

    asyncio.run(main())


def test_a_long_post_is_not_starved_by_short_ones_that_keep_coming():
    async def main():
        model = Held()
        await model.begin("가")
        waiting = [model.batcher.submit([f"{n}" * 100], Predict()) for n in range(200)]
        long = model.batcher.submit([LONG[:700]], Predict())
        for _ in range(100):
            waiting += (model.batcher.submit([f"{n}" * 100], Predict()) for n in range(40))
            model.turns.release()
            await asyncio.wait([long], timeout=0.003)
        finished = long.done()
        model.turns.release(1000)
        await asyncio.gather(long, *waiting)
        assert finished

    asyncio.run(main())


def test_a_fault_and_a_slow_body_get_their_errors_and_no_comment_is_logged(caplog, monkeypatch):
    def fail(passages):
        raise ValueError(passages)

    async def slowly():
        await asyncio.sleep(10)
        yield b""

    async def main():
        scanner = Scanner(DecisionRule(SPACE), Reader(False, False, True), fail)
        app = Server(
            [Native(SPACE)], Batcher(lambda: scanner, ThreadPoolExecutor(1)), None, {}
        ).app()
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://here"
        ) as client:
            assert (await client.post("/predict", json={"texts": [ABUSE]})).status_code == 500
            monkeypatch.setattr("kmhas.serving.gate.BODY_SECONDS", 0.01)
            assert (await client.post("/predict", content=slowly())).status_code == 408

    asyncio.run(main())
    assert "ValueError" in caplog.text and ABUSE not in caplog.text


def test_the_light_install_has_the_full_one_s_bounds():
    full, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "light")
    )
    extras = full["optional-dependencies"]
    assert set(light["dependencies"]) <= {*full["dependencies"], *extras["onnx"], *extras["serve"]}


def test_long_posts_yield_to_a_short_one_and_stop_when_their_clients_leave():
    async def main():
        model = Held()
        long = [await model.begin(LONG[:20_000]), model.batcher.submit([LONG[:9000]], Predict())]
        short = model.batcher.submit([KIND], Predict())
        model.turns.release(2)
        await short
        assert model.calls[1] == [KIND] and len(model.calls[0]) < 50
        for answer in long:
            answer.cancel()
        model.turns.release(1000)
        await model.batcher.submit([ABUSE * 200], Predict())
        assert len(model.calls) < 10

    asyncio.run(main())


@pytest.mark.parametrize(
    ("head", "lines"),
    [
        ("", [ABUSE, "", KIND]),
        ("id,text\n", [f"1,{ABUSE}", '\n2,"가\n나"', f"3,{KIND}"]),
        ("", [f'{{"text": "{ABUSE}"}}', '\n{"text": "", "harm": "mine"}', f'{{"Text": "{KIND}"}}']),
    ],
)
def test_predict_answers_each_line_as_it_comes(head, lines):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with spawn("predict", f"checkpoint={MODEL}", "input=-", **pipes) as process:
        (deadline := threading.Timer(30, process.kill)).start()
        rows = []
        for line in (head + lines[0], *lines[1:]):
            print(line, file=process.stdin, flush=True)
            rows.append(json.loads(process.stdout.readline()))
        process.stdin.close()
        assert process.wait() == 0
        deadline.cancel()
    assert [rows[0]["text"], rows[2]["text"]] == [ABUSE, KIND] and rows[0]["flagged"]
    assert ("mine" in lines[1]) == (rows[1].get("harm_2") == "mine") and rows[2]["harm"] < 0.5


@pytest.mark.parametrize("indent", [None, 2])
def test_a_piped_json_array_is_not_taken_for_lines(indent):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    job = spawn("predict", f"checkpoint={MODEL}", "input=-", **pipes)
    output, _ = job.communicate(json.dumps([{"text": ABUSE}, {"text": KIND}], indent=indent))
    assert [json.loads(line)["text"] for line in output.splitlines()] == [ABUSE, KIND]
