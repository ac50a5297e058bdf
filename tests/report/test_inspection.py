import csv
import io
import json
import os
import pty
import subprocess
import sys

import polars as pl
import pytest
from fake_llm import paraphrase, prompt_tokens
from helpers import pages, prose

import curate
from curate import CurateError, PipelineError

NASTY = "\x1b[2J\x9b31m[bold red]</script>[/]\x07"


@pytest.fixture
def ran(project, llm, tokenizer, many_parts):
    records = [
        {"id": "kept", "text": prose(0) + " mail ann@example.com", "url": "https://a.example/1"},
        {"id": "short", "text": "=1+1"},
        {"id": "twice", "text": prose(1)},
        {"id": "twice", "text": prose(2)},
        {"id": "copy", "text": prose(2) + " more"},
        {"id": NASTY, "text": NASTY + prose(3), "url": NASTY},
    ]
    project.spread("data", records, 3)
    steps = [
        {"my_steps:Length": {"shortest": 50}},
        "pii",
        "minhash",
        {"rewrite": {"model": "writer", "where": "id = 'kept'"}},
        {"keep": "id <> 'twice' OR length(text) BETWEEN 1 AND 9999"},
    ]
    output = {"path": "out", "shard_size": 1200}
    return project.run(steps=steps, llm={"server": llm.url}, tokenizer=tokenizer, mix={"tokens": 800}, output=output)


def test_explain_shows_limits_edits_rewrites_and_shards(project, ran):
    entry, _its_rewrite = curate.explain("pipeline.yaml", "https://a.example/1")
    length, pii, _, _ = entry["steps"]
    assert (entry["id"], entry["kept"], entry["dropped_by"], entry["reason"], entry["duplicate_of"]) == (
        "kept",
        True,
        None,
        None,
        None,
    )
    assert (
        length["limits"][0].items()
        >= {"option": "shortest", "limit": 50, "value": entry["columns"]["length"], "holds": False}.items()
    )
    assert [piece for piece in pii["edit"] if piece[0] != "="] == [("-", "ann@example.com"), ("+", "<EMAIL>")]
    assert [(made["id"], made["text"]) for made in entry["rewrites"]] == [("kept#rewritten", paraphrase(entry["text"]))]
    holding = [
        s["path"]
        for s in ran["shards"]
        for name in pl.read_parquet(project.folder / "out" / s["path"])["id"]
        if name == "kept"
    ]
    assert entry["shards"] == holding and len(holding) == 2
    assert [step["name"] for step in curate.explain("pipeline.yaml", "kept#rewritten")[0]["steps"]] == [
        "rewritten",
        "keep",
    ]


def test_explain_names_the_very_survivor_though_its_id_repeats(project, ran):
    (copy,) = json.loads(project.cli("explain", "pipeline.yaml", "copy", "--json").stdout)
    assert (copy["dropped_by"], copy["reason"], copy["duplicate_of"], copy["shards"]) == (
        "minhash",
        "near_duplicate",
        "twice",
        [],
    )
    assert copy["survivor"]["text"] == prose(2) and copy["similarity"] > 0.9
    assert [entry["text"] for entry in curate.explain("pipeline.yaml", "twice")] == [prose(1), prose(2)]
    (short,) = curate.explain("pipeline.yaml", "short")
    assert [(step["verdict"], step["limits"][0]["decisive"]) for step in short["steps"]] == [("dropped", True)]
    with pytest.raises(CurateError, match="no document has"):
        curate.explain("pipeline.yaml", "nobody")


def test_a_failed_run_can_be_looked_into_and_no_run_is_said(project):
    project.write("data/a.jsonl", pages(3))
    project.pipeline(steps=[{"my_steps:Length": {"shortest": 9999}}])
    with pytest.raises(PipelineError, match="Run it first"):
        curate.explain("pipeline.yaml", "d0")
    with pytest.raises(CurateError, match="no document is left"):
        curate.run("pipeline.yaml")
    project.pipeline(steps=[{"fasttext": "not yet trained.bin"}])
    result = project.cli("query", "pipeline.yaml", "SELECT max(length) AS most FROM documents", "--format", "jsonl")
    assert json.loads(result.stdout) == {"most": max(len(prose(n)) for n in range(3))}
    assert "has not published" in result.stderr and "were different" in result.stderr


def test_query_has_every_document_in_every_format(project, ran):
    sql = "SELECT id, text, kept, dropped_by, reason, length, tokens FROM documents"
    rows = curate.query("pipeline.yaml", sql).collect()
    assert (
        rows["dropped_by"].to_list() == [None, "length", None, None, "minhash", None, None]
        and "<EMAIL>" in rows["text"][0]
    )
    assert curate.query("pipeline.yaml", f"{sql} WHERE NOT kept LIMIT 1;").collect()["id"].to_list() == ["short"]
    assert len(curate.query("pipeline.yaml", f"{sql} LIMIT 3").collect()) == 3
    assert (
        curate.query("pipeline.yaml", "SELECT count(*) FROM documents WHERE text NOT LIKE '% from read_csv(''a'');%'")
        .collect()
        .item()
        == 7
    )
    command = [sys.executable, "-m", "curate", "query", "pipeline.yaml", sql, "--format"]
    printed = {
        format: subprocess.run([*command, format], capture_output=True).stdout for format in ("csv", "jsonl", "parquet")
    }
    assert pl.read_parquet(printed["parquet"]).equals(rows) and pl.read_ndjson(printed["jsonl"]).equals(rows)
    cells = [row["text"] for row in csv.DictReader(io.StringIO(printed["csv"].decode()))]
    assert cells == [text.replace("=1+1", "'=1+1") for text in rows["text"]]


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT * FROM documents) TO 'stolen.csv'",
        "SELECT * FROM read_csv('a.csv')",
        "SELECT * FROM \"read_csv\" /* */ ('a.csv')",
        "SELECT E'\\'', a FROM read_csv('a.csv') -- '",
        "SELECT * FROM 'a.csv'",
        "SELECT * FROM documents, 'a.csv'",
        "SELECT 1; DROP TABLE documents",
        "WITH x AS (SELECT 1) INSERT INTO documents SELECT * FROM x",
    ],
)
def test_a_query_is_one_select_and_touches_no_file(project, sql):
    project.read("a.jsonl", pages(1)), project.write("a.csv", "a\n1\n")
    with pytest.raises(PipelineError, match="one SELECT"):
        curate.query("pipeline.yaml", sql)
    assert not (project.folder / "stolen.csv").exists()


def test_a_mistake_in_a_query_is_one_message(project, ran):
    for sql, message in (
        ("SELECT lenght FROM documents", "'length'"),
        ("SELECT CAST(id AS INT) FROM documents", "query fails"),
    ):
        result = project.cli("query", "pipeline.yaml", sql)
        assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["explain", NASTY],
        ["query", "SELECT id, url FROM documents"],
        ["query", "SELECT id FROM documents", "--format", "csv"],
        ["preview", "--set", "steps.0.shortest=999"],
    ],
)
def test_escapes_and_markup_stay_text_in_a_terminal(project, ran, command):
    ours, theirs = pty.openpty()
    environment = os.environ | {
        "NO_COLOR": "1",
        "TERM": "dumb",
        "COLUMNS": "300",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    project.write("data/000.jsonl", [{"id": NASTY, "text": NASTY}]), project.write("data/001.jsonl", "")
    run = subprocess.Popen(
        [sys.executable, "-m", "curate", command[0], "pipeline.yaml", *command[1:]], stdout=theirs, env=environment
    )
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError):
        while True:
            shown += os.read(ours, 1 << 16)
    assert (
        run.wait() == 0 and "[bold red]</script>[/]" in shown.decode() and not set("\x1b\x9b\x07") & set(shown.decode())
    )


def test_preview_estimates_the_run_and_writes_nothing(project, llm, tokenizer):
    project.spread(
        "web", [page | {"text": page["text"][: 40 if n % 4 else None]} for n, page in enumerate(pages(4000))], 4
    )
    project.write("wiki/a.jsonl", pages(50, 5000))
    steps = [
        {"my_steps:Length": {"shortest": 50, "max_drop": 0.8}},
        {"my_steps:Replace": {"old": "w1", "new": "X"}},
        "minhash",
    ]
    steps += [{"rewrite": {"model": "writer", "where": "source = 'wiki'"}}]
    project.pipeline(sources={"web": "web", "wiki": "wiki"}, steps=steps, llm={"server": llm.url}, tokenizer=tokenizer)
    found = curate.preview("pipeline.yaml")
    assert not llm.requests and not (project.folder / "out").exists() and not (project.folder / ".curate").exists()
    assert (
        found["steps"]
        == curate.preview("pipeline.yaml")["steps"]
        != curate.preview("pipeline.yaml", set={"seed": 1})["steps"]
    )
    assert (
        found["steps"][0]["dropped"] == pytest.approx(3000 / 4050, abs=0.03) and len(found["steps"][0]["examples"]) == 3
    )
    assert any(kind == "+" and "X" in text for kind, text in found["steps"][1]["edits"][0]["edit"])
    assert [(s["sampled"], s["documents"]) for s in found["sources"].values()] == [(1000, 4000), (50, 50)]
    assert any(note.startswith("minhash: a sample") for note in found["notes"])
    assert len(curate.preview("pipeline.yaml", llm=True)["steps"][-1]["made"]) == 3 and len(llm.requests) == 10
    curate.run("pipeline.yaml")
    cost = found["estimate"]["llm"]["rewritten"]
    assert len(llm.requests) == cost["documents"] == 50
    assert cost["prompt_tokens"] == pytest.approx(sum(map(prompt_tokens, llm.requests)), rel=0.25)
    assert found["sources"]["web"]["tokens"] == pytest.approx(80_000, rel=0.15)


def test_preview_of_a_large_file_reads_its_start_and_says_so(project, monkeypatch):
    monkeypatch.setattr("curate.engine.sampling._SCANNED_BYTES", 1)
    project.write("data/a.jsonl", [{"text": f"{n} " + "word " * 200} for n in range(60_000)])
    project.pipeline()
    found = curate.preview("pipeline.yaml")
    assert found["sources"]["web"]["documents"] == pytest.approx(60_000, rel=0.1) and "first parts" in found["notes"][0]
