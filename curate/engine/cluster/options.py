"""The `cluster` block."""

import ipaddress
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from curate.steps.options import Location, OptionError, Options


class Tls(Options):
    """PEM files, for a scheduler at a `tls://` address."""

    ca: Location
    cert: Location
    key: Location | None = None
    """Unless it is in `cert`."""


class Jobs(Options):
    """A group of Slurm jobs."""

    jobs: int = Field(1, ge=1)
    cores: int = Field(ge=1)
    """For each job."""
    memory: str
    """For each job, such as 64GB: 2GB a core is enough, besides models."""
    queue: str | None = None
    account: str | None = None
    walltime: str = Field("12:00:00", pattern=r"^[\d:-]+$")
    """A job that ends is submitted again."""
    options: dict[str, Any] = {}
    """Passed to dask-jobqueue's `SLURMCluster`, such as `interface` or `job_script_prologue`."""


class Slurm(Jobs):
    """The jobs that do all but run models."""

    gpu: Jobs | None = None
    """Jobs with a GPU each, or as many as one LLM engine takes. They run only during a model's stage."""


class Cluster(Options):
    """The Dask cluster. By default it is embedded, on this machine."""

    workers: int | None = Field(None, ge=1, le=1024)
    """For the embedded one: how many shards to work on at once. Default: one for each core."""
    address: str | None = Field(None, pattern=r"^(tcp|tls)://[^/@\s]+:\d+$")
    """A scheduler that is running, such as `tls://scheduler:8786`."""
    tls: Tls | None = None
    """Default: Dask's own configuration."""
    allow_plain_tcp: bool = False
    """Allow `tcp://` beyond this machine. Whoever is on that network can read credentials and run code."""
    slurm: Slurm | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        given = [name for name in ("workers", "address", "slurm") if getattr(self, name)]
        if len(given) > 1:
            raise OptionError(f"give `{given[0]}` or `{given[1]}`, not both. Unset one with `null`.", given[0])
        address = urlsplit(self.address or "")
        if self.tls and address.scheme != "tls":
            raise OptionError("it needs an `address` that begins with tls://.", "tls")
        if address.scheme == "tcp" and not self.allow_plain_tcp and not _is_loopback(address.hostname or ""):
            raise OptionError(
                "tasks and credentials would cross the network unencrypted. Use tls://, or set "
                "`allow_plain_tcp: true`.",
                "address",
            )
        return self


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
