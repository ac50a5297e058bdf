"""The `mix` block."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from curate.steps.options import Count, Many, OptionError, Options, Share
from curate.steps.sql import OrderBy, Sql

Weights = dict[str, Annotated[float, Field(ge=0)]]
Keys = tuple[str | int, ...]


class Shares(Options):
    """How a stretch of training is divided among the domains. By default, in their natural shares."""

    weights: Annotated[Weights | None, BeforeValidator(lambda value: None if value == "natural" else value)] = None
    """Each domain's share of the tokens, normalised."""
    temperature: float | None = Field(None, gt=0)
    """Shares in proportion to each domain's tokens to the power 1 / temperature. 3.33 is usual."""
    upsample: Weights | None = None
    """Factors on the natural shares, or on those of `temperature`. Domains that it does not name have 1."""
    unimax: float | None = Field(None, gt=0)
    """Shares as equal as they can be if no domain is used more than this many times (UniMax)."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        given = self.rules()
        if len(given) > 1 and given != ["temperature", "upsample"]:
            raise OptionError(f"give `{given[0]}` or `{given[-1]}`, not both.", given[-1])
        if self.weights is not None and not any(self.weights.values()):
            raise OptionError("at least one weight must be above 0.", "weights")
        return self

    def rules(self) -> list[str]:
        """Those of the four that are given."""
        return [name for name in Shares.model_fields if getattr(self, name) is not None]


class Phase(Shares):
    """A stretch of training with one set of shares."""

    share: float = Field(gt=0)
    """Its part of the tokens. Shares are normalised."""


class Selection(Options):
    """Which documents of a domain are taken, and how often, if not at random."""

    best: Sql | None = None
    """Those with the highest values of this column, or SQL, first. NULLs come last."""
    quality: Sql | None = None
    """Repeat documents more, the higher this is, on the curve of Olmo 3."""
    cluster_size: Sql | None = None
    """Repeat documents by this count of their duplicates, as FineWeb-2 does: usually `cluster_size`."""
    drop_below: Share = Field(0.4, le=0.95)
    """With `quality`: the share of a domain's tokens, from the worst up, that is never taken."""
    max_copies: int = Field(7, ge=1, le=100)
    """With `quality`: how often the best are repeated, at most."""
    domains: Many[str] | None = None
    """Where this applies. Default: in all that no earlier entry names."""

    @model_validator(mode="before")
    @classmethod
    def _bare(cls, value: Any) -> Any:
        return {"cluster_size": value} if value == "cluster_size" else value

    @model_validator(mode="after")
    def _one_method(self) -> Self:
        if sum(sql is not None for sql in (self.best, self.quality, self.cluster_size)) != 1:
            raise OptionError("give one of `best`, `quality` and `cluster_size`.")
        if not self.quality and self.model_fields_set & {"drop_below", "max_copies"}:
            raise OptionError("`drop_below` and `max_copies` go with `quality`.")
        return self

    def sql(self) -> str:
        """The value that it goes by."""
        return str(self.best or self.quality or self.cluster_size)


class Order(Options):
    """A curriculum. It orders each domain by itself, in each phase, so that the shares still hold all along."""

    by: OrderBy
    """From first to last, as in SQL's ORDER BY: `difficulty_flesch DESC`. NULLs come last."""
    pacing: Literal["sorted", "linear", "quadratic", "inverse_quadratic", "interleaved"] = "sorted"
    """One strict order; or `groups` levels, shuffled inside, whose sizes are equal, grow or shrink; or `groups`
    passes from first to last, each over other documents."""
    groups: int = Field(10, ge=2, le=10_000)
    warm_up: Share = Field(1, gt=0)
    """The part of each phase, from its start, that is ordered. The rest is shuffled."""

    shorthand = "by"


class Mix(Shares):
    """How to mix the kept documents. Without it, each is written once, in input order."""

    tokens: Count | None = None
    """The budget, such as 10B. Default: the most that repeats nothing."""
    phases: list[Phase] | None = Field(None, min_length=1)
    """In training order. Without them, the mixture is one phase."""
    domains: dict[str, Sql] = {}
    """Name: SQL condition; the first match wins. Or one column, or SQL, whose values are the names.
    A document that matches none, or has NULL, belongs to its source."""
    max_epochs: float = Field(4, gt=0)
    """How often a domain may be repeated, over all phases."""
    select: Many[Selection] = []
    """How documents are chosen inside domains. Default: at random."""
    order: Order | None = None
    """Default: shuffled."""
    validation: float | None = Field(None, gt=0)
    """Hold out about this share of the documents, such as 0.001, or about this many tokens, such as 10M."""

    @field_validator("domains", mode="before")
    @classmethod
    def _by_value(cls, value: Any) -> Any:
        return {"": value} if isinstance(value, str) else value

    @field_validator("validation", mode="before")
    @classmethod
    def _amount(cls, value: Any) -> Any:
        if isinstance(value, str) and value.strip().endswith("%"):
            return float(value.strip()[:-1]) / 100
        if isinstance(value, bool) or value == 1:
            raise ValueError("write a share, such as 0.001, or a number of tokens, such as 10M.")
        return TypeAdapter(Count).validate_python(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_schedule(self) -> Self:
        if self.rules() and self.phases:
            raise OptionError(
                f"`{self.rules()[0]}` is short for a single phase; give it or `phases`, not both.", self.rules()[0]
            )
        return self

    def schedule(self) -> list[tuple[Keys, float, Shares]]:
        """Each phase's place in the block, its part of the tokens, and its shares."""
        return [(("phases", n), phase.share, phase) for n, phase in enumerate(self.phases or ())] or [((), 1, self)]

    def named_domains(self) -> list[tuple[Keys, str]]:
        """Every mention of one, with its place."""
        rules = [
            ((*keys, rule), getattr(shares, rule))
            for keys, _, shares in self.schedule()
            for rule in ("weights", "upsample")
        ]
        named: list[tuple[Keys, str]] = [((*keys, name), name) for keys, names in rules for name in names or ()]
        return named + [
            (("select", n, "domains"), name) for n, each in enumerate(self.select) for name in each.domains or ()
        ]

    def omits(self, domain: str) -> bool:
        """Whether all phases list their weights, and none has this one."""
        return all(shares.weights is not None and domain not in shares.weights for _, _, shares in self.schedule())

    def leaves_out(self, domain: str) -> bool:
        """Whether no phase has any of it."""
        return all(
            not (
                shares.weights.get(domain, 0) if shares.weights is not None else (shares.upsample or {}).get(domain, 1)
            )
            for _, _, shares in self.schedule()
        )

    def selection(self, domain: str) -> Selection | None:
        """The first that applies."""
        return next((each for each in self.select if each.domains is None or domain in each.domains), None)
