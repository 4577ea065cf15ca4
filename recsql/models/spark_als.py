"""The options of Spark MLlib's ALS. The fit is in training/spark/backend.py."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from recsql.common.options import option
from recsql.models.base import Model, RankingModel, declare_epochs_option

_IMPLICIT_FACTORS = 32
_IMPLICIT_REGULARIZATION = 0.1
_EXPLICIT_FACTORS = 12
# For ratings, the default regularization is the coefficient over √density, up to the maximum.
_REGULARIZATION_COEFFICIENT = 0.5
_MAX_DEFAULT_REGULARIZATION = 0.25


@dataclass(frozen=True, kw_only=True)
class SparkALS(Model):
    """Alternating least squares on Spark, for datasets that exceed one machine's memory."""

    name: ClassVar[str] = "spark-als"
    backend: ClassVar[str] = "spark"
    # These options configure where the fit runs, and do not change its result.
    cluster_options: ClassVar[tuple[str, ...]] = ("master", "staging", "driver_memory")

    min_support: int | None = option(  # type: ignore[assignment]
        None,
        "Items with fewer training ratings are ranked last (default: 20; 0 for events).",
        0,
        10**9,
    )
    factors: int | None = option(
        None, "Number of latent factors per user and item (default: 12; 32 for events).", 1, 4096
    )
    epochs: int = declare_epochs_option(8)
    regularization: float | None = option(
        None, "L2 penalty per rating (default: higher for sparser data).", 1e-6, 100
    )
    confidence: float = option(5.0, "For events: the extra weight of an observed item.", 1e-3, 1e4)
    master: str | None = option(None, "spark://HOST:PORT (default: Spark on this machine).")
    staging: str | None = option(
        None, "A directory with the same path on all workers (default: the database's directory)."
    )
    driver_memory: int = option(4, "Memory of the Spark driver process, in gigabytes.", 1, 4096)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.staging is not None:
            # `refresh` may run in another working directory.
            object.__setattr__(self, "staging", str(Path(self.staging).expanduser().absolute()))

    def resolve_defaults(self, density: float, is_implicit: bool) -> Self:
        """Resolve the data-dependent defaults. `density` is as in `Interactions.density`."""
        default_min_support = (RankingModel if is_implicit else Model).min_support
        regularization = _IMPLICIT_REGULARIZATION
        if not is_implicit:
            penalty = _REGULARIZATION_COEFFICIENT / density**0.5
            regularization = round(min(_MAX_DEFAULT_REGULARIZATION, penalty), 3)
        return replace(
            self,
            min_support=default_min_support if self.min_support is None else self.min_support,
            factors=self.factors or (_IMPLICIT_FACTORS if is_implicit else _EXPLICIT_FACTORS),
            regularization=self.regularization or regularization,
        )
