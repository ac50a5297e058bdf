import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import pages, prose

from curate.cli import main

HEAD = "sources:\n  web: data\noutput: out\n"
STEPS = HEAD + "steps:\n"


def curate(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD + "stpes: []", ["p.yaml:4", "'stpes'", "Did you mean 'steps'?"]),
        (STEPS + "  - minhsh", ["p.yaml:5", "Did you mean 'minhash'?"]),
        (
            STEPS + "  - minhash:\n      ngram: 3\n      treshold: 1",
            ["p.yaml:7: steps.minhash.treshold", "'threshold'?"],
        ),
        (STEPS + "  - minhash: {threshold: 80}", ["p.yaml:5: steps.minhash.threshold", "found 80"]),
        (STEPS + "  - minhash:\n      threshold: 0,8", ["p.yaml:6", "a number", "'0,8'"]),
        (STEPS + "  - minhash:\n    threshold: 0.8", ["p.yaml:5", "Indent its options"]),
        (STEPS + "  - fasttext: {label: hq}", ["p.yaml:5", "`model` is required"]),
        (STEPS + "  - fasttext: {model: data/b.jsonl}", ["does not exist", "Did you mean 'a.jsonl'?"]),
        (STEPS + "  - rewrite: {model: m, style: rewrie}", ["steps.rewrite.style", "'rewire'?"]),
        (STEPS + "  - keep: qualty > 1\n  - my_steps:Length", ["p.yaml:5", "no column 'qualty'"]),
        (STEPS + "  - keep: length > 1\n  - my_steps:Length", ["p.yaml:5", "no column 'length'"]),
        (STEPS + "  - keep: source = 'wbe'", ["no source is named 'wbe'", "'web'?"]),
        (STEPS + '  - keep: source = "web"', ["no column 'web'", "single quotes"]),
        (STEPS + "  - keep: id = 'a' garbage", ["not one whole SQL expression"]),
        (STEPS + "  - keep: id = 'a') OR (true", ["closes a bracket"]),
        (STEPS + "  - keep: length(text) > avg(length(text))", ["beyond one document"]),
        (STEPS + "  - keep: row_number() OVER () < 5", ["beyond one document"]),
        (STEPS + "  - keep: id IN (SELECT id FROM read_csv('x'))", ["subqueries"]),
        (STEPS + "  - keep: random() < 0.5", ["differs between runs"]),
        (STEPS + "  - keep: length(text)", ["not true or false"]),
        (STEPS + "  - keep: meta->>'a' = 'b'", ["`columns`"]),
        (STEPS + "  - keep: text ~ '('", ["unclosed group"]),
        (STEPS + "  - language: {keep: [eng]}", ["steps.language.keep", "Did you mean 'en'?"]),
        (STEPS + "  - url_filter", ["name something to block"]),
        (STEPS + "  - url_filter: {domains: blocked.txt}", ["`domain_files`"]),
        (STEPS + "  - keep: text > 5", ["text is String"]),
        (STEPS + "  - percentile: {of: text}", ["text is String"]),
        (STEPS + "  - percentile: {of: length(text), name: url}", ["a column 'url' already"]),
        (STEPS + "  - percentile: {of: length(text), max_drop: 0.5}", ["drops nothing"]),
        (STEPS + "  - minhash: {prefer: qualty DESC}", ["no column 'qualty'"]),
        (STEPS + "  - nowhere:Step", ["cannot import nowhere:Step"]),
        (STEPS + "  - my_steps.Length", ["`module:Class`"]),
        (STEPS + "  - my_steps:Misspelt", ["defines drop_reason,", "drop_reasons?"]),
        (STEPS + "  - keep: id = 'a'\n    where: id = 'b'", ["`keep: {if: SQL"]),
        ("sources:\n  web:\n  path: data\noutput: out", ["p.yaml:2", "indent them"]),
        (STEPS + "\t- minhash", ["p.yaml:5", "tab"]),
        (HEAD + "output: other", ["p.yaml:4", "duplicate key"]),
        (HEAD + "seed: ${CURATE_UNSET}", ["p.yaml:4", "CURATE_UNSET is not set"]),
        (HEAD + "mix: {tokens: lots}", ["mix.tokens", "1.5B"]),
        (HEAD + "mix: {weights: {wbe: 1}}", ["mix.weights.wbe", "'web'?"]),
        (HEAD + "llm: {api_key: [hunter2]}", ["llm.api_key"]),
        ("sources: {web: dta}\noutput: out", ["p.yaml:1: sources.web", "Did you mean 'data'?"]),
        ("sources: {web: data/*.parquet}\noutput: out", ["matches no file"]),
        ("sources: {web: {path: data, columns: [source]}}\noutput: out", ["'source' is taken"]),
        ("sources: {web: data}", ["`output` is required"]),
        ("sources: {web: data}\noutput: .", ["work folder"]),
        ("", ["expected keys"]),
    ],
)
def test_a_mistake_gets_one_message_with_its_place_before_any_work(project, text, expected):
    project.write("data/a.jsonl", pages(1))
    project.write("p.yaml", text)
    result = curate("run", "p.yaml")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert [part for part in expected if part not in result.stderr] == [] and "hunter2" not in result.stderr
    assert sorted(path.name for path in project.folder.iterdir()) == ["data", "p.yaml"]


def test_paths_are_relative_to_where_they_were_written(project):
    project.write("job/data/a.jsonl", pages(1))
    project.write("job/p.yaml", "\ufeff" + HEAD.replace("\n", "\r\n"))
    project.write("configs/c.yaml", "work: scratch")
    assert curate("run", "job/p.yaml").exit_code == 0
    assert curate("run", "job/p.yaml", "--config", "configs/c.yaml", "--set", "output.path=here").exit_code == 0
    assert all(Path(name).is_dir() for name in ("job/out", "job/.curate", "configs/scratch", "here"))


def test_a_config_file_cannot_change_what_is_made(project):
    project.write("p.yaml", HEAD)
    project.write("c.yaml", "seed: 1")
    assert "c.yaml:1" in curate("run", "p.yaml", "--config", "c.yaml").stderr


def test_no_is_a_name_and_anchors_work(project):
    project.write("data/a.jsonl", pages(1))
    project.write("p.yaml", "sources:\n  no: &a {path: data}\n  2024: {<<: *a}\noutput: out")
    assert curate("run", "p.yaml").exit_code == 0
    assert [d["source"] for d in project.documents()] == ["no", "2024"]


def test_set_reaches_steps_by_name_or_number_and_options_of_bare_values(project):
    project.write("data/a.jsonl", [{"body": prose(0), "id": "a: b"}, {"body": prose(0, 60), "id": "c"}])
    project.write("p.yaml", STEPS + "  - minhash\n  - keep: 'true'")

    def ids(*settings):
        sets = ["sources.web.text=body", "output.format=jsonl", *settings]
        result = curate("run", "p.yaml", *(f"--set={setting}" for setting in sets))
        return project.ids() if result.exit_code == 0 else result.stderr

    assert ids() == ["a: b", "c"]
    assert ids("steps.minhash.threshold=0.5") == ids("steps.0={threshold: 0.5}") == ["a: b"]
    assert ids("steps.keep=id <> 'a: b'") == ids("steps.keep.if=id = 'c'") == ["c"]
    assert "Did you mean 'minhash'?" in ids("steps.minhsh.threshold=0.5")
    assert "--set: steps.minhash.threshold" in ids("steps.minhash.threshold=high")


def test_data_goes_to_stdout_and_progress_to_stderr(project):
    project.write("data/\x1b[31m[bold].jsonl", [*pages(3), *pages(1), {"text": None}])
    result = project.cli("run", "dedup", "--input", "data", "--output", "out", "--json")
    assert json.loads(result.stdout)["counts"]["written"] == 3
    assert "near_duplicate 1" in result.stderr and "\\x1b[31m[bold].jsonl:5" in result.stderr
    assert "\x1b" not in result.stderr and (project.folder / ".curate").is_dir()


def test_a_failed_run_exits_1_without_a_traceback(project):
    project.write("data/a.jsonl.gz", b"not gzip")
    result = project.cli("run", "dedup", "--input", "data", "--output", "out")
    assert result.returncode == 1 and result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("series", ["DataFrame, not Series"]),
        ("textless", ["the column 'text'"]),
        ("fraction", ["'count' as Int32", "pl.Float32"]),
        ("unread", ["my_steps.py", "only the columns in its `reads`: text"]),
        ("raises", ["my_steps.py", "1 / 0", "ZeroDivisionError", "document 'd0'"]),
    ],
)
def test_a_mistake_in_a_users_step_is_shown_without_our_frames(project, how, expected):
    project.write("data/a.jsonl", pages(2))
    project.pipeline(steps=["my_steps:Mistaken"])
    result = curate("run", "pipeline.yaml", "--set", f"steps.mistaken.how={how}")
    assert result.exit_code == 1 and "curate/engine" not in result.stderr
    assert all(part in result.stderr for part in expected), result.stderr


def test_a_table_saved_as_txt_is_not_taken_for_one_document(project):
    project.write("a.txt", "id\tBody\n1\tone\n2\ttwo\n")
    project.pipeline(sources={"web": {"path": "a.txt", "text": "Body"}})
    result = curate("run", "pipeline.yaml")
    assert result.exit_code == 2 and "sources.web.text" in result.stderr and ".tsv" in result.stderr


def test_a_mixture_that_one_small_domain_cuts_short_says_so(project, tokenizer):
    project.write("data/a.jsonl", pages(50)), project.write("few.jsonl", pages(1, 50, words=8))
    project.pipeline(sources={"web": "data", "few": "few.jsonl"}, tokenizer=tokenizer, mix={"weights": {"web": 1}})
    assert curate("run", "pipeline.yaml").stderr.startswith("mix: 'few' has no weight")
    said = curate("run", "pipeline.yaml", "--set", "mix.weights.few=1").stderr
    assert "left out 50 of 51 kept documents" in said and "when few is used up" in said and "nothing of web" in said
    assert "Warning" not in curate("run", "pipeline.yaml", "--set", "mix.weights.few=0").stderr


def test_a_job_with_a_mistake_is_not_scheduled(project):
    project.pipeline(steps=["minhash"])
    result = curate("schedule", "pipeline.yaml", "--cron", "@daily", "--for", "cron", "--set", "steps.minhsh.ngram=3")
    assert (result.exit_code, result.stdout) == (2, "") and "'minhash'?" in result.stderr
