"""One module per model. A model takes arrays and returns a scorer, without database access."""

from collections.abc import Iterable

from recsql.common.errors import OptionError
from recsql.models.base import Model
from recsql.models.baseline import Baseline as Baseline
from recsql.models.bayes import Bayes as Bayes
from recsql.models.biased_mf import BiasedMF as BiasedMF
from recsql.models.blend import Blend as Blend
from recsql.models.buy_again import BuyAgain as BuyAgain
from recsql.models.considered import Considered as Considered
from recsql.models.ease import EASE as EASE
from recsql.models.implicit_als import ImplicitALS as ImplicitALS
from recsql.models.knn import ItemKNN as ItemKNN
from recsql.models.knn import UserKNN as UserKNN
from recsql.models.mf import MF as MF
from recsql.models.popular import Popular as Popular
from recsql.models.spark_als import SparkALS as SparkALS

_LOCAL_MODELS = (
    Baseline,
    Popular,
    MF,
    UserKNN,
    ItemKNN,
    BiasedMF,
    Bayes,
    EASE,
    ImplicitALS,
    BuyAgain,
    Considered,
    Blend,
)
MODELS: dict[str, type[Model]] = {model.name: model for model in _LOCAL_MODELS}
# Includes the models fitted outside this process, which only `train` and `refresh` accept.
TRAINABLE_MODELS: dict[str, type[Model]] = MODELS | {SparkALS.name: SparkALS}


def get_model_class(name: str) -> type[Model]:
    if name not in TRAINABLE_MODELS:
        raise OptionError(
            f"There is no model {name!r}. The models are {', '.join(TRAINABLE_MODELS)}."
        )
    return TRAINABLE_MODELS[name]


def to_model(model: Model | type[Model] | str) -> Model:
    """Return `model` as an instance. A name or a class is instantiated with default options."""
    class_or_instance = get_model_class(model) if isinstance(model, str) else model
    instance = class_or_instance() if isinstance(class_or_instance, type) else class_or_instance
    if not isinstance(instance, Model):
        raise OptionError(f"A model must derive from recsql.Model, and {model!r} does not.")
    return instance


def is_built_in(model: Model) -> bool:
    return TRAINABLE_MODELS.get(model.name) is type(model)


def require_local_backend(models: Iterable[Model]) -> None:
    for model in models:
        if model.backend != "local":
            raise OptionError(
                f"{model.name} starts Spark for each fit, so it cannot be compared or tuned. "
                f"Use `train({model.name!r})`."
            )


def require_ranking_models(models: Iterable[Model]) -> None:
    for model in models:
        if model.predicts_ratings:
            raise OptionError(
                f"{model.name} predicts ratings, and implicit events have no ratings. "
                "Train a ranking model, such as blend."
            )
