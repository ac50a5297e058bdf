import json
import os
import re
import shutil

import pytest
from helpers import SAMPLE, pages, prose

import curate

ATTACK = '</script><script>document.title="owned"</script><img src=x onerror="document.title=1"><!--$DATA$'


def data(project):
    return json.loads(re.search(r'id="data">(.*?)</script>', project.files()["report.html"].decode())[1])


@pytest.fixture(scope="module")
def browser():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-gpu disable-quic disable-background-networking disable-component-update disable-sync"
    for flag in [*flags.split(), "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.mark.slow
def test_a_sliders_figure_is_that_of_a_real_run_at_its_limit(project, browser):
    from selenium.webdriver import Keys

    project.pipeline(sources={"web": str(SAMPLE / "data/web.jsonl")}, steps=["gopher_quality"])
    before = curate.run("pipeline.yaml")["counts"]["kept"]
    browser.get((project.folder / "out/report.html").as_uri())
    slider = browser.find_element("css selector", "[aria-label='gopher_quality.min_words']")
    slider.send_keys(Keys.RIGHT * 12)
    limit, kept = (bold.text for bold in slider.find_elements("xpath", "../output/b"))
    assert curate.run("pipeline.yaml", set={"steps.0.min_words": int(limit)})["counts"]["kept"] == int(kept) < before
    assert not browser.get_log("browser")


@pytest.mark.slow
def test_every_section_draws_and_users_text_stays_text(project, browser, llm, tokenizer):
    records = [
        {"id": ATTACK, "text": ATTACK + prose(n // 2), "url": f"https://{n}.example/{ATTACK}", "d": ATTACK}
        for n in range(20)
    ]
    project.write("data/a.jsonl", [*records, {"text": ATTACK, "d": "constructor"}])
    steps = [{"my_steps:Length": {"shortest": 200}}, "minhash", {"rewrite": {"model": "writer"}}]
    for seed in (0, 1):
        options = {"llm": {"server": llm.url}, "tokenizer": tokenizer, "mix": {"domains": "d"}, "seed": seed}
        project.run(sources={"web": {"path": "data", "columns": ["d"]}}, steps=steps, **options)
    browser.get((project.folder / "out/report.html").as_uri())
    titles = [title.text for title in browser.find_elements("css selector", "h2")]
    assert titles == ["Funnel", "Measures", "Dropped", "Duplicates", "Sites", "LLM", "Mixture", "Time", "Changes"]
    assert browser.title == "out: curate report" and not browser.find_elements("css selector", "img")
    assert browser.execute_script("return document.querySelector('main').textContent").count(ATTACK) > 10
    assert not browser.get_log("browser")


@pytest.mark.parametrize(
    "condition", ["score >= {}", "{} < score", "NOT score <= {} OR id LIKE '%7'", "length(text) / 100.0 > {}"]
)
def test_every_stop_of_a_slider_equals_a_rerun(project, many_parts, condition):
    records = [
        page | {"text": page["text"][: 20 * n + 9], "score": n % 9 / 4 if n % 10 else None}
        for n, page in enumerate(pages(24))
    ]
    project.spread("data", records, 2)

    def run(limit):
        keep = {"if": condition.format(limit), "on_null": "drop", "where": "id <> 'd3'"}
        steps = [{"keep": "id <> 'd5'"}, {"keep": keep}, {"my_steps:Replace": {"old": "w", "new": "long"}}]
        return project.run(sources={"web": {"path": "data", "columns": ["score"]}}, steps=steps)["counts"]["kept"]

    run(1.234)
    (measure,) = data(project)["measures"]
    stops = measure["stops"][:: len(measure["stops"]) // 5]
    assert [[limit, run(limit)] for limit, _ in stops] == stops and len({kept for _, kept in stops}) > 3
    assert all((doc["value"] > 1.234) == (side == "kept") for side, docs in measure["examples"].items() for doc in docs)


def test_funnel_clusters_sites_changes_and_warnings(project, many_parts):
    records = [page | {"url": f"http://www.Site{n % 2}.example/{n}"} for n, page in enumerate(pages(3) + pages(1) * 30)]
    project.spread("data", records, 3)
    project.run(steps=["fix_text"])
    assert "exact dropped 90.9% of web" in project.cli("run", "pipeline.yaml", "--set", "steps=[exact]").stderr
    found, sizes = data(project), [len(record["text"]) for record in records]
    assert found["funnel"] == [{"source": "web", "left": {"0": [33, sum(sizes)], "1": [3, sum(sizes[:3])]}}]
    assert [(doc["id"], doc["copies"]) for doc in found["clusters"]] == [("d0", 31)] and len(found["warnings"]) == 1
    assert found["hosts"]["kept"] == [["site0.example", 2], ["site1.example", 1]]
    assert ["documents.kept", "33", "3"] in found["changes"] and ["steps.exact", "", "present"] in found["changes"]


def test_nothing_that_pii_masks_is_anywhere_in_the_dataset(project, llm):
    secrets = ["ann.lee@example.com", "93.184.216.34", "415-555-2671"]
    told = f"Mail {secrets[0]} from {secrets[1]}, or phone {secrets[2]}."
    records = [{"text": f"{'x ' * pad}{told} {prose(pad, pad)}"} for pad in (0, 290, 295, 745)]
    dropped = {"id": secrets[0], "url": f"http://{secrets[1]}/?to={secrets[0]}", "text": told + "!"}
    project.write(f"data/{secrets[0]}.jsonl", [{secrets[0]: 1}, dropped])
    project.write("data/b.jsonl", records * 2)
    steps = [{"my_steps:Length": {"shortest": 200}}, "exact", {"rewrite": {"model": "writer"}}, "pii"]
    project.run(steps=steps, llm={"server": llm.url}, output={"path": "out", "format": "jsonl", "compression": "none"})
    published = b"".join(project.files().values()).decode()
    assert "EMAIL" in json.dumps(data(project)) and "EMAIL" in json.dumps(project.rejected())
    assert not [part for part in (*secrets, "ann.lee", "93.184.") if part in published]
    project.run(steps=steps[:1], output={"path": "out", "examples": False})
    assert "Mail" not in json.dumps(data(project))
