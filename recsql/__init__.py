"""A recommender system in one DuckDB file."""

# The imports are lazy so that a read-only command never loads numba or pandas.
lazy from recsql.cli.progress import show_progress
lazy from recsql.common.errors import RecsqlError
lazy from recsql.common.options import option
lazy from recsql.data.interactions import Interactions
lazy from recsql.data.state import Side, State
lazy from recsql.data.users import Users
lazy from recsql.database import Database
lazy from recsql.models import (
    EASE,
    MF,
    Baseline,
    Bayes,
    BiasedMF,
    Blend,
    BuyAgain,
    Considered,
    ImplicitALS,
    ItemKNN,
    Popular,
    SparkALS,
    UserKNN,
)
lazy from recsql.models.base import FitContext, Model, RankingModel
lazy from recsql.models.scorers import FactorScorer, Scorer
lazy from recsql.training.run_writer import Run

__all__ = [
    "EASE",
    "MF",
    "Baseline",
    "Bayes",
    "BiasedMF",
    "Blend",
    "BuyAgain",
    "Considered",
    "Database",
    "FactorScorer",
    "FitContext",
    "ImplicitALS",
    "Interactions",
    "ItemKNN",
    "Model",
    "Popular",
    "RankingModel",
    "RecsqlError",
    "Run",
    "Scorer",
    "Side",
    "SparkALS",
    "State",
    "UserKNN",
    "Users",
    "option",
    "show_progress",
]
