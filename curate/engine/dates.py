"""`{date}` in a pipeline file, and `{earlier}`: the datasets that it wrote on earlier dates."""

import datetime
import glob
import re
from typing import Any

from curate.errors import PipelineError
from curate.formats.folder import DatasetFolder
from curate.formats.manifest import MANIFEST
from curate.sources.files import file_system

DATE, EARLIER = "{date}", "{earlier}"


def parse_date(given: str | datetime.date | None) -> str:
    """As YYYY-MM-DD. Today is by this machine's time zone."""
    if given in (None, "today", "yesterday"):
        return (datetime.date.today() - datetime.timedelta(given == "yesterday")).isoformat()
    try:
        return datetime.date.fromisoformat(given if isinstance(given, str) else str(given)[:10]).isoformat()
    except ValueError:
        raise PipelineError(f"--date: '{given}' is not a date. Write such as 2027-01-31, or yesterday.") from None


def earlier_datasets(output: str, date: str, storage: dict[str, Any]) -> list[str]:
    """Those that are whole and not empty, oldest first. `output` still has its `{date}`."""
    if DATE not in output:
        raise PipelineError(
            f"{EARLIER} means the output on earlier dates, so its path must have {DATE}, as in out/{DATE}."
        )
    files, path = file_system(output, storage)
    pattern = re.escape(f"{path}/{MANIFEST}").replace(re.escape(DATE), r"(\d{4}-\d\d-\d\d)")
    found = (
        re.fullmatch(pattern, name)
        for name in files.glob(f"{glob.escape(path)}/{MANIFEST}".replace(DATE, "????-??-??"))
    )
    datasets = (output.replace(DATE, day) for day in sorted(match[1] for match in found if match) if day < date)
    return [dataset for dataset in datasets if DatasetFolder(dataset, storage).dataset()["shards"]]
