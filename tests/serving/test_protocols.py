"""A real server, called by the real clients."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest
from googleapiclient import discovery
from googleapiclient.errors import HttpError

import kmhas
from kmhas.corpora.published import sample_comments
from kmhas.labels.space import KMHAS, TERNARY, UNSMILE, LabelSpace
from kmhas.serving.categories import Categories
from tests.serving.conftest import ABUSE, KEY, KIND, MODEL, serving
from tests.standins import read_jsonl
from tests.test_manual import blocks

POST = f"😀 {KIND} {KIND}\n{ABUSE}\n{KIND} <img src=x onerror=alert(1)> {KIND} {KIND}"


@pytest.fixture(scope="module")
def model():
    return kmhas.load(MODEL)


def post(url, path, **options):
    return httpx.post(url + path, params={"key": KEY}, **options)


def analyze(url, text, *attributes, key=KEY, **fields):
    client = discovery.build(
        "commentanalyzer",
        "v1alpha1",
        developerKey=key,
        discoveryServiceUrl=f"{url}/$discovery/rest?version=v1alpha1",
        static_discovery=False,
    )
    wanted = {name: {} for name in attributes}
    body = {"comment": {"text": text}, "requestedAttributes": wanted, "doNotStore": True} | fields
    return client.comments().analyze(body=body).execute()


@pytest.mark.parametrize("asked", [{}, {"spans": True, "mask": True, "explain": True}])
def test_predictions_are_those_that_predict_writes(url, asked):
    texts = [ABUSE, "", POST, f"{KIND}\n" * 300 + ABUSE]
    Path("in.json").write_text(json.dumps(texts))
    kmhas.predict(MODEL, input="in.json", output="out.jsonl", **asked)
    served = post(url, "/predict", json={"texts": texts, **asked}).json()["predictions"]
    assert served == read_jsonl(Path("out.jsonl"))
    assert post(url, "/predict", json={"texts": []}).json() == {"predictions": []}


@pytest.mark.parametrize("checkpoint", [MODEL, MODEL.with_name("onnx-int8")], ids=["fp32", "int8"])
def test_a_caller_s_scores_do_not_depend_on_the_others(checkpoint):
    with serving(checkpoint=checkpoint) as (_, url), httpx.Client(base_url=url) as client:

        def harm(text):
            body = {"texts": [text], "mask": len(text) % 2 == 0}
            return client.post("/predict", json=body).json()["predictions"][0]["harm"]

        texts = sample_comments("test")[0]
        with ThreadPoolExecutor(32) as pool:
            assert list(pool.map(harm, texts)) == pytest.approx(list(map(harm, texts)), abs=2e-6)


def test_openai_s_client(url, model):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)
    bad, good = client.moderations.create(
        input=[ABUSE, KIND], model="omni-moderation-latest"
    ).results
    assert (bad.flagged, bad.categories.harassment, good.flagged) == (True, True, False)
    assert bad.category_scores.harassment == pytest.approx(model.predict(ABUSE).scores["profanity"])
    judged = bad.category_applied_input_types.model_dump(by_alias=True)
    assert {name for name in judged if judged[name]} == {"hate", "harassment"} and len(judged) == 13
    parts = [{"type": "text", "text": text} for text in (KIND, POST)]
    for given in (ABUSE, parts):
        assert [own.flagged for own in client.moderations.create(input=given).results] == [True]
    with pytest.raises(openai.BadRequestError, match="image_url"):
        client.moderations.create(input=[{"type": "image_url", "image_url": {"url": "data:,"}}])
    with pytest.raises(openai.AuthenticationError) as refused:
        client.with_options(api_key="wrong").moderations.create(input=KIND)
    assert refused.value.code == "invalid_api_key"


def test_google_s_client(url, model):
    reply = analyze(url, POST, "TOXICITY", "PROFANITY", spanAnnotations=True, clientToken="t")
    toxicity, said = reply["attributeScores"]["TOXICITY"], model.predict(POST, spans=True)
    assert toxicity["summaryScore"] == {"value": pytest.approx(said.harm), "type": "PROBABILITY"}
    assert reply["clientToken"] == "t" and reply["languages"] == ["ko"]
    line = toxicity["spanScores"][1]
    units = POST.encode("utf-16-le")[2 * line["begin"] : 2 * line["end"]]
    assert units.decode("utf-16-le") == ABUSE
    assert line["score"]["value"] == pytest.approx(model.predict(ABUSE).harm)
    over = {"TOXICITY": {"scoreThreshold": 0.99}}
    assert analyze(url, KIND, requestedAttributes=over)["attributeScores"] == {}


@pytest.mark.parametrize(
    ("attribute", "languages"),
    [("THREAT", ["ko"]), ("SEVERE_TOXICITY", None), ("TOXICITY", ["en"])],
)
def test_what_the_model_cannot_judge_is_an_error(url, attribute, languages):
    with pytest.raises(HttpError, match=f"Attribute {attribute} does not support") as refused:
        analyze(url, ABUSE, attribute, languages=languages)
    assert refused.value.error_details[0]["errorType"] == "LANGUAGE_NOT_SUPPORTED_BY_ATTRIBUTE"
    dropped = analyze(url, ABUSE, attribute, languages=languages, dropUnsupportedAttributes=True)
    assert dropped["attributeScores"] == {}


def test_requests_as_other_clients_send_them(url):
    body = {
        "comment": {"text": ABUSE},
        "requested_attributes": {"TOXICITY": None},
        "client_token": "t",
    }
    as_java = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    reply = post(url, "/v1alpha1/comments:analyze", json=body, headers=as_java)
    assert reply.json()["clientToken"] == "t"
    with pytest.raises(HttpError, match="Unknown requested attribute: TOXICTY"):
        analyze(url, ABUSE, "TOXICTY", dropUnsupportedAttributes=True)


def test_the_manual_s_calls(url):
    (code,), names = blocks("docs/filter.md", "python"), {}
    exec(
        code.replace("http://127.0.0.1:8000", url).replace("any, unless KMHAS_API_KEY is set", KEY),
        names,
    )
    assert names["flagged"] is False and names["toxicity"]["summaryScore"]["value"] < 0.5


def test_labels_map_to_categories():
    assert Categories.of(KMHAS, []).labels["PROFANITY"] == ["profanity"]
    assert Categories.of(UNSMILE, []).labels["harassment"] == ["악플/욕설"]
    both = Categories.of(TERNARY, ["hate:INSULT"])
    assert (
        both.score("INSULT", {"hate": 0.25, "offensive": 0.5}) == 0.75 and "hate" not in both.labels
    )
    own = LabelSpace(("age", "협박", "ok"), multilabel=True, clean="ok")
    assert Categories.of(own, ["협박:THREAT"]).labels == {"THREAT": ["협박"]}
    for entry in ("협박:threat", "ok:THREAT", "THREAT"):
        with pytest.raises(kmhas.KmhasError, match="is not one of"):
            Categories.of(own, [entry])


def test_a_map_and_allowed_words_are_followed():
    Path("words.txt").write_text(ABUSE, "utf-8")
    settings = "label_map=[age:THREAT,age:self-harm/intent]", "allow=words.txt"
    with serving(*settings) as (_, url):
        scores = analyze(url, ABUSE, "THREAT", "TOXICITY", key=None)["attributeScores"]
    assert scores["TOXICITY"]["summaryScore"]["value"] < 0.5 and "THREAT" in scores


def test_health_metrics_and_schema(url, model):
    def figures():
        lines = httpx.get(f"{url}/metrics?key={KEY}").text.splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    assert httpx.get(f"{url}/health").json()["checksum"] == model.checksum()
    before = figures()
    post(url, "/predict", json={"texts": [ABUSE, KIND]})
    after = figures()
    counts = "kmhas_texts_total", "kmhas_flagged_texts_total"
    assert [after[name] - before[name] for name in counts] == [2, 1]
    assert after["kmhas_flagged_ratio"] == after[counts[1]] / after[counts[0]]
    assert (
        after['kmhas_request_seconds_count{route="/predict"}'] and not after["kmhas_queue_requests"]
    )
    schema = httpx.get(f"{url}/openapi.json").json()
    assert schema["components"]["schemas"]["PredictRequest"]["required"] == ["texts"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(url, model):
    from playwright.sync_api import expect, sync_playwright

    said, fetched = model.predict(POST, spans=True, mask=True), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(url)
        page.get_by_label("Comment").fill(POST)
        page.get_by_label("API key").fill(KEY)
        expect(page.locator("mark")).to_have_text([POST[s.start : s.end] for s in said.spans])
        assert page.locator("#masked").text_content() == said.masked != POST
        assert page.locator("progress").count() == 9 and not page.locator("img").count()
        page.get_by_label("Comment").fill(KIND)
        expect(page.get_by_role("status")).to_contain_text("Not flagged")
    assert all(own.startswith(url) for own in fetched)
