"""The server's page and the report, in Chromium."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import fit, variant, write_jsonl
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait
from serving import serving

import lit_s2s

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and chromedriver")
MARKUP = "<img src=x onerror=\"document.title='run'\">"


@contextmanager
def browser(language, width):
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--disable-background-networking", f"--accept-lang={language}"):
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        yield driver


@pytest.fixture(scope="module")
def phone():
    with browser("zh-CN", 360) as driver:
        yield driver


def texts(driver, selector):
    return driver.execute_script(
        "return [...document.querySelectorAll(arguments[0])].map(x => x.textContent)", selector
    )


def ask(driver, server, **values):
    driver.get(f"http://127.0.0.1:{server.port}/")
    wait = WebDriverWait(driver, 60, 0.05)
    wait.until(lambda _: driver.find_element("id", "run").is_displayed())
    for name, value in values.items():
        driver.execute_script("document.getElementById(arguments[0]).value = arguments[1]", name, value)
    driver.find_element("id", "run").click()
    wait.until(lambda _: texts(driver, "#json")[0])
    assert driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert not texts(driver, "img")


def test_entities_are_marked_in_text_that_stays_text(phone, model_of):
    model, text = (
        lit_s2s.Predictor(model_of("crf")),
        f"😀张三在北京工作{MARKUP}{'w' * 80}，我爱上海的夜景我爱上海的夜景",
    )
    with serving(model) as server:
        ask(phone, server, text=text)
    entities = model.predict(text)[0]["entities"]
    assert entities and texts(phone, "mark") == [e["text"] + e["label"] for e in entities]
    phone.execute_script("document.querySelectorAll('mark small').forEach(x => x.remove())")
    assert texts(phone, "#result p")[0] == text
    assert phone.title == "实体识别"


def test_classes_are_bars_and_a_key_is_asked_for(phone, model_of):
    model = lit_s2s.Predictor(model_of("classify"))
    with serving(model, key="sesame") as server:
        ask(phone, server, text="雪")
        assert "API key" in texts(phone, "#error")[0]
        ask(phone, server, text="雪", key="sesame")
    top = model.predict("雪", top_labels=2)[0]["top_labels"]
    assert texts(phone, ".bars span")[::2] == [x["label"] for x in top]
    widths = [bar.size["width"] for bar in phone.find_elements("css selector", ".bar > div")]
    assert [x / sum(widths) for x in widths] == pytest.approx([x["score"] for x in top], abs=0.01)


def test_triples_pairs_and_generated_text(phone, model_of):
    with serving(model := lit_s2s.Predictor(model_of("relation"))) as server:
        ask(phone, server, text="张三去上海")
        assert texts(phone, "td") == [x for t in model.predict("张三去上海")[0]["triples"] for x in t.values()] != []
    with serving(model := lit_s2s.Predictor(model_of("regression-electra"))) as server:
        ask(phone, server, text="你好", pair="再见")
        assert float(texts(phone, "#result p")[0]) == model.predict({"text": "你好", "text_pair": "再见"})[0]["score"]
    with serving(model := lit_s2s.Predictor(model_of("unilm-bert"))) as server:
        ask(phone, server, text="你好", beams="3", results="2")
        assert texts(phone, "#result p") == model.predict("你好", beams=3, results=2)[0]["predictions"]


def test_a_desktop_in_english_shows_the_whole_matrix_of_15_classes(cli, model_of):
    records = [{"text": f"好{MARKUP}", "label": f"news_entertainment_{n}"} for n in range(15)]
    fit(variant("classify")[0], records, max_epochs=0).save("model")
    cli("evaluate", "model", write_jsonl(Path("a.jsonl"), records * 10), "--report", "report.html")
    with browser("en-US", 1200) as desktop:
        desktop.get(Path("report.html").resolve().as_uri())
        assert len(texts(desktop, ".matrix tr:first-child th")) == 16 and not texts(desktop, "img")
        assert desktop.execute_script(
            "return [...document.querySelectorAll('.wide')].every(x => x.scrollWidth <= x.clientWidth)"
        )
        with serving(lit_s2s.Predictor(model_of("crf"))) as server:
            ask(desktop, server, text="好")
        assert texts(desktop, "#run") == ["Run"]
