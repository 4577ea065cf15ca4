"""Serializes a run's requested options and validation settings, so that `refresh` can refit it."""

import json
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

from recsql.common.errors import RecsqlError
from recsql.models import TRAINABLE_MODELS, is_built_in
from recsql.models.base import Model
from recsql.splitting.methods import SplitSettings
from recsql.store.runs import RunRecord

# Extra keys in `runs.options`. Neither is a valid field name, so no option can collide with them.
_CLASS_KEY = "class"
_VALIDATION_KEY = "validation split"


def serialize_config(model: Model, validation_settings: SplitSettings) -> dict[str, Any]:
    """Return the content of `runs.options` for `model`."""
    config = asdict(model)
    if not is_built_in(model):
        config[_CLASS_KEY] = type(model).__qualname__
    config[_VALIDATION_KEY] = validation_settings
    return config


def deserialize_config(run: RunRecord) -> tuple[Model, SplitSettings]:
    """Return the model and the validation settings of `run`."""
    options = json.loads(run.options)
    model_class = _find_model_class(run, options.pop(_CLASS_KEY, None))
    validation_settings = options.pop(_VALIDATION_KEY, {})
    if unknown_options := options.keys() - {field.name for field in fields(model_class)}:
        raise RecsqlError(
            f"Can't refit {run}: its model no longer has the option {min(unknown_options)!r}. "
            "Replace it with `train(MODEL, all=True)`."
        )
    return model_class(**options), validation_settings


def _find_model_class(run: RunRecord, class_name: str | None) -> type[Model]:
    """Search only classes that are already defined, so that a stored name can't cause an import."""
    if class_name is None and run.model in TRAINABLE_MODELS:
        return TRAINABLE_MODELS[run.model]
    matches = [
        subclass
        for subclass in _iterate_subclasses(Model)
        if subclass.name == run.model and class_name in (None, subclass.__qualname__)
    ]
    if not matches:
        raise RecsqlError(
            f"Can't refit {run}, whose class {class_name or run.model} is your own. Import it in "
            "Python and refresh from there, or choose another run with `deploy(RUN)`."
        )
    # A notebook may have defined the class several times.
    return matches[-1]


def _iterate_subclasses(base_class: type[Model]) -> Iterator[type[Model]]:
    for subclass in base_class.__subclasses__():
        yield subclass
        yield from _iterate_subclasses(subclass)
