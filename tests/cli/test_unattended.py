import json
import os
import re
import shutil
import subprocess

import pytest
from helpers import pages
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

import curate
from curate import PipelineError
from curate.cli.schedule import Schedule

AWKWARD = 'it\'s 100% $HOME; `a` "b" \\% $(c)'


@pytest.fixture
def awkward(project, monkeypatch):
    """A pipeline in a folder whose name needs every kind of quoting."""
    project.folder /= AWKWARD.replace("\\", "")
    project.write("data/a.jsonl", pages(2))
    project.pipeline(llm={"api_key": "${SOME_KEY}"})
    monkeypatch.chdir(project.folder), monkeypatch.setenv("SOME_KEY", "s3cr3t")

    def schedule(scheduler):
        printed = project.cli(
            "schedule", "pipeline.yaml", "--cron", "0 3 * * *", "--for", scheduler, "--output", AWKWARD
        )
        assert "SOME_KEY" in printed.stdout and "s3cr3t" not in printed.stdout, printed.stderr
        return printed.stdout

    return schedule


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["cron", "slurm"])
def test_a_crontab_line_runs_the_pipeline(project, awkward, scheduler):
    when, command = re.fullmatch(r"((?:\S+ ){5})(.*)", awkward(scheduler).splitlines()[-1]).groups()
    if scheduler == "cron":  # which ends the command at a bare %, and takes the backslash from any other
        assert not re.search(r"(?<!\\)%", command)
        command = re.sub(r"\\(.)", lambda match: "%" if match[1] == "%" else match[0], command)
    subprocess.run(["/bin/sh", "-c", command], cwd="/", check=True)
    assert when == "0 3 * * * " and project.ids(AWKWARD) == ["d0", "d1"]


def test_a_kubernetes_job_has_the_arguments_as_typed(project, awkward):
    job = YAML(typ="safe").load(awkward("kubernetes"))
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert [word.replace("$$", "$") for word in container["args"]] == ["run", "pipeline.yaml", "--output", AWKWARD]
    assert "$$(c)" in container["args"][-1] and container["workingDir"] == str(project.folder)
    assert (job["spec"]["schedule"], job["spec"]["concurrencyPolicy"]) == ("0 3 * * *", "Forbid")


needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")


@needs_systemd
def test_systemd_accepts_the_units(tmp_path, awkward):
    _, *parts = re.split(r"^# file: (\S+)\n", awkward("systemd"), flags=re.MULTILINE)
    files = [tmp_path / name for name in parts[::2]]
    for file, content in zip(files, parts[1::2], strict=True):
        file.write_text(content)
    checked = subprocess.run(["systemd-analyze", "verify", *files], capture_output=True, text=True)
    assert len(files) == 2 and (checked.returncode, checked.stderr) == (0, "")
    assert r'''"it's 100%% $$HOME; `a` \"b\" \\%% $$(c)"''' in parts[1]


@needs_systemd
@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("*/20 3 * * *", ["01-01 03:00", "01-01 03:20", "01-01 03:40"]),
        ("30 2 * * mon-tue,7", ["01-03 02:30", "01-04 02:30", "01-05 02:30"]),
        ("0 0 2 * SUN", ["01-02 00:00", "01-03 00:00", "01-10 00:00"]),
        ("0 12 1 feb-jun/2 *", ["02-01 12:00", "04-01 12:00", "06-01 12:00"]),
    ],
)
def test_a_timer_fires_when_cron_would(cron, expected):
    calendars = re.findall("OnCalendar=(.*)", Schedule(cron, [], "a", [], []).text("systemd", ""))
    command = ["systemd-analyze", "calendar", "--iterations=3", "--base-time=2027-01-01 00:00:01", *calendars]
    printed = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"TZ": "UTC"}).stdout
    assert sorted(set(re.findall(r"2027-(\d\d-\d\d \d\d:\d\d)", printed)))[:3] == expected


@pytest.mark.parametrize("cron", ["0 3 * *", "61 * * * *", "* * * * *; rm", "5-1 * * * *", "*/0 * * * *"])
def test_a_bad_schedule_is_refused(cron):
    with pytest.raises(PipelineError, match="--cron"):
        Schedule(cron, [], "a", [], []).text("cron", "")


def test_json_logs_and_metrics_of_a_success_and_then_a_failure(project):
    project.write("data/a.jsonl", pages(20))

    def run(condition):
        project.pipeline(steps=[{"keep": condition}])
        result = project.cli("run", "pipeline.yaml", "--log", "json", "--metrics", "m/curate.prom")
        families = text_string_to_metric_families((project.folder / "m/curate.prom").read_text())
        samples = {(s.name, s.labels.get("state")): s.value for family in families for s in family.samples}
        return result.returncode, [json.loads(line) for line in result.stderr.splitlines()], samples

    status, lines, good = run("id = 'd1'")
    assert (status, lines[-1]["event"], lines[-1]["counts"]["written"], lines[-2]["level"]) == (
        0,
        "published",
        1,
        "warning",
    )
    assert (good["curate_success", None], good["curate_documents", "read"], good["curate_dropped_documents", None]) == (
        1,
        20,
        19,
    )
    status, lines, bad = run("false")
    assert (status, lines[-1]["status"], bad["curate_success", None]) == (1, 1, 0) and "no document" in lines[-1][
        "message"
    ]
    last = "curate_last_success_timestamp_seconds", None
    assert bad[last] == good[last] > 0


def test_dates(project):
    import datetime

    today = datetime.date.today()
    for day in (today, today - datetime.timedelta(1), "2020-02-29"):
        project.write(f"in/{day}.jsonl", [{"id": str(day), "text": "a"}])
    project.pipeline(sources={"web": "in/{date}.jsonl"}, output="out/{date}")
    for date, day in ((None, today), ("yesterday", today - datetime.timedelta(1)), ("2020-02-29", "2020-02-29")):
        assert curate.run("pipeline.yaml", date=date)["date"] == project.ids(f"out/{day}")[0] == str(day)
    assert len(curate.gc(dry_run=True).pipelines) == 1
    with pytest.raises(PipelineError, match="not a date"):
        curate.run("pipeline.yaml", date="2021-02-29")
