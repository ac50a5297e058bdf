"""A job that runs a pipeline on a schedule, in the words of the user's own scheduler."""

import io
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

from curate.engine.document import read_yaml, variables
from curate.engine.pipeline import load, shipped_pipelines
from curate.errors import PipelineError

_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_FIELDS = [
    ("minute", 0, 59, []),
    ("hour", 0, 23, []),
    ("day", 1, 31, []),
    ("month", 1, 12, _MONTHS),
    ("weekday", 0, 7, _DAYS),
]
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """`curate ARGUMENTS`, in the current folder."""

    cron: str
    arguments: list[str]
    name: str
    variables: list[str]
    """Those of the environment that the pipeline reads. Their values are never written."""
    files: list[str]

    @classmethod
    def of(cls, cron: str, pipeline: str, options: list[str], parsed: dict[str, Any], here: bool) -> "Schedule":
        """`parsed` is what `curate run` makes of the options; `here`, that the job will see our files."""
        files = [file for file in (None if pipeline in shipped_pipelines() else pipeline, parsed["config"]) if file]
        trees = [read_yaml(file, ".") for file in files]
        needed = variables([trees, options])
        if here and os.environ.keys() >= set(needed):  # a mistake shows now, and not at three in the morning
            load(pipeline, *(parsed[key] for key in ("config", "set", "input", "output", "date")))
        return cls(cron, ["run", pipeline, *options], Path(pipeline).stem, needed, files)

    def text(self, scheduler: str, image: str) -> str:
        """The job's file."""
        fields = _NICKNAMES.get(self.cron.strip(), self.cron).lower().split()
        if len(fields) != 5:
            raise PipelineError(
                f"--cron: '{self.cron}' is not five fields: minute hour day month weekday, as in '0 3 * * *'."
            )
        values = [_values(text, *field) for text, field in zip(fields, _FIELDS, strict=True)]
        if any(re.search(r"[\0-\x1f]", part) for part in (*self.arguments, os.getcwd())):
            raise PipelineError("a line break or other control character in a path or option cannot be scheduled.")
        name = "curate-" + (re.sub(r"[^a-z0-9]+", "-", self.name.lower())[:40].strip("-") or "run")
        command, when = [sys.executable, "-P", "-m", "curate", *self.arguments], " ".join(fields)
        needs = f"# It needs these in its environment: {', '.join(self.variables)}.\n" * bool(self.variables)
        line = f"cd {shlex.quote(os.getcwd())} && {shlex.join(command)}"
        if scheduler == "cron":  # which takes % for a line break, also inside quotes
            escaped = " ".join(
                word if word == "&&" else _for_cron(word) for word in ("cd", os.getcwd(), "&&", *command)
            )
            return f"# Add this with: crontab -e\n{needs}{when} {escaped} >> {name}.log 2>&1\n"
        if scheduler == "slurm":
            directives = (
                f"#SCRON --job-name={name}\n#SCRON --time=24:00:00\n#SCRON --cpus-per-task=4\n#SCRON --mem=8G\n"
            )
            return f"# Add this with: scrontab -e\n{needs}{directives}{when} {line} >> {name}.log 2>&1\n"
        if scheduler == "systemd":
            return self._systemd(name, command, _calendars(fields, values))
        # Kubernetes has no weekday 7.
        return self._kubernetes(
            name, " ".join([*fields[:4], ",".join(map(str, values[4])) if "7" in fields[4] else fields[4]]), image
        )

    def _systemd(self, name: str, command: list[str], calendars: list[str]) -> str:
        words = ['"' + re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%") + '"' for word in command]
        start = " ".join([words[0], *(word.replace("$", "$$") for word in words[1:])])
        environment = f"# It must set: {', '.join(self.variables)}\nEnvironmentFile=%h/.config/curate/env\n" * bool(
            self.variables
        )
        return (
            f"# file: {name}.service\n"
            f"# Save both files in ~/.config/systemd/user/, then: systemctl --user enable --now {name}.timer\n"
            f"[Unit]\nDescription={name}\n\n[Service]\nType=oneshot\n"
            f"WorkingDirectory={os.getcwd().replace('%', '%%')}/\n{environment}ExecStart={start}\n\n"
            f"# file: {name}.timer\n[Unit]\nDescription={name}\n\n[Timer]\n"
            + "".join(f"OnCalendar={calendar}\n" for calendar in calendars)
            + "Persistent=true\n\n[Install]\nWantedBy=timers.target\n"
        )

    def _kubernetes(self, name: str, when: str, image: str) -> str:
        shared = os.path.commonpath([os.getcwd(), *(str(Path(file).absolute().parent) for file in self.files)])
        container = {
            "name": "curate",
            "image": Quoted(image),
            "command": ["curate"],
            "args": [Quoted(word.replace("$", "$$")) for word in self.arguments],
            "workingDir": Quoted(os.getcwd()),
            "env": [
                {"name": Quoted(v), "valueFrom": {"secretKeyRef": {"name": "curate", "key": Quoted(v)}}}
                for v in self.variables
            ],
            "volumeMounts": [{"name": "files", "mountPath": Quoted(os.getcwd() if shared == "/" else shared)}],
        }
        volumes = [{"name": "files", "persistentVolumeClaim": {"claimName": "curate"}}]
        pod = {"restartPolicy": "Never", "containers": [container], "volumes": volumes}
        spec = {
            "schedule": Quoted(when),
            "concurrencyPolicy": "Forbid",
            "jobTemplate": {"spec": {"backoffLimit": 2, "template": {"spec": pod}}},
        }
        yaml, text = YAML(), io.StringIO()
        yaml.width = 10_000
        yaml.dump({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}, text)
        secret = ", and the secret `curate` the variables under `env`" * bool(self.variables)
        return f"# The volume claim `curate` must hold the files under `mountPath`{secret}.\n{text.getvalue()}"


def _for_cron(word: str) -> str:
    return "\\%".join(shlex.quote(piece) if piece else "" for piece in word.split("%")) or "''"


def _values(text: str, name: str, low: int, high: int, names: list[str]) -> list[int]:
    found: set[int] = set()
    for part in text.split(","):
        for number, word in enumerate(names, low):
            part = part.replace(word, str(number))
        match = re.fullmatch(r"(\d+)|(?:\*|(\d+)-(\d+))(?:/([1-9]\d*))?", part)
        first, last = (int(match[1] or match[2] or low), int(match[1] or match[3] or high)) if match else (0, -1)
        if not match or not low <= first <= last <= high:
            raise PipelineError(f"--cron: '{text}' is not a {name}. Write *, numbers from {low} to {high}, a-b or */n.")
        found.update(range(first, last + 1, int(match[4] or 1)))
    return sorted({value % 7 for value in found} if name == "weekday" else found)


def _calendars(fields: list[str], values: list[list[int]]) -> list[str]:
    """Where cron has both a day and a weekday, either will do; systemd wants both, so there are two lines."""
    minute, hour, day, month, _ = (
        "*" if text == "*" else ",".join(f"{n:02}" for n in each) for text, each in zip(fields, values, strict=True)
    )
    weekdays = "" if fields[4] == "*" else ",".join(_DAYS[n].title() for n in values[4]) + " "
    either = not fields[2].startswith("*") and not fields[4].startswith("*")
    days = [f"*-{month}-{day}", f"{weekdays}*-{month}-*"] if either else [f"{weekdays}*-{month}-{day}"]
    return [f"{each} {hour}:{minute}:00" for each in days]
