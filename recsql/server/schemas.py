"""The schemas of HTTP requests. An unknown field is rejected, never ignored."""

from typing import Annotated, Any
from urllib.parse import parse_qs

from fastapi import HTTPException, Request
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    RootModel,
    ValidationError,
    create_model,
)

from recsql.common.ids import normalize_id
from recsql.common.options import Option
from recsql.recommend.request import SQL_OPTIONS, list_task_options

# The maximum value of a numeric option, or the maximum length of a list option.
_OPTION_LIMITS = {
    "n": 1_000,
    "offset": 10_000,
    "among": 10_000,
    "exclude": 10_000,
    "genre": 100,
    "cart": 100,
}
# These need the database file, so a request can use them only through a scenario.
_SCENARIO_ONLY_OPTIONS = ("run", "at_most", "slots", *SQL_OPTIONS)
MAX_BASKET_SIZE = 1_000
MAX_ATTRIBUTES = 1_000
MAX_EVENTS = 1_000
MAX_TEXT_LENGTH = 1_000
_MAX_EXACT_FLOAT = 2**53
_MAX_ERROR_PATH_LENGTH = 80


def _convert_integer_to_id(value: Any) -> Any:
    """Convert only integers, since parsing a fraction loses digits: 1.10 and 1.1 are two ids."""
    is_integral = type(value) is float and value.is_integer() and abs(value) < _MAX_EXACT_FLOAT
    return normalize_id(value) if is_integral or type(value) is int else value


def _validate_id(text: str) -> str:
    normalized_id = normalize_id(text)
    if "\0" in normalized_id:
        raise ValueError("an id can't contain a NUL character")
    return normalized_id


def _convert_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _wrap_text_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
Id = Annotated[Text, BeforeValidator(_convert_integer_to_id), AfterValidator(_validate_id)]
TimeText = Annotated[
    Text, BeforeValidator(_convert_number_to_text, json_schema_input_type=Text | float)
]
AttributeValue = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)] | bool | int | float | None


class RequestSchema(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def get_explicit_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set}


def _to_pydantic_field(option: Option) -> Any:
    limit = _OPTION_LIMITS.get(option.name, option.high)
    if option.is_set:
        list_type = Annotated[
            list[Id], Field(max_length=int(limit)), BeforeValidator(_wrap_text_in_list)
        ]
        return list_type | None, Field(None, description=option.help)
    bounds: Any = {"ge": option.low, "le": limit} if option.value_type in (int, float) else {}
    value_type = option.value_type if option.default is not None else option.value_type | None
    return value_type, Field(option.default, description=option.help, **bounds)


def _create_list_schema(name: str, task: str, **extra_fields: Any) -> type[RequestSchema]:
    """Create a schema of `extra_fields`, the options of `task`, and `filter`."""
    option_fields: dict[str, Any] = {
        option.name: _to_pydantic_field(option)
        for option in list_task_options(task)
        if option.name not in _SCENARIO_ONLY_OPTIONS
    }
    return create_model(
        name, __base__=RequestSchema, **extra_fields, **option_fields, filter=_FILTER_FIELD
    )


_FILTER_FIELD: Any = (
    Text | None,
    Field(None, description="The name of a filter that was defined with --filter."),
)
_BASKET_FIELD = (
    list[Id] | None,
    Field(None, max_length=MAX_BASKET_SIZE, description="The basket's item ids, oldest first."),
)
_ATTRIBUTES_FIELD = (
    dict[Text, AttributeValue] | None,
    Field(None, max_length=MAX_ATTRIBUTES, description="The user's attributes, by name."),
)
_VIEWER_FIELD = (
    Id | None,
    Field(None, description="The viewing user, for experiment assignment and impressions."),
)
_SEGMENT_FIELD: Any = (
    Annotated[list[Annotated[Text, Field(pattern="=")]], BeforeValidator(_wrap_text_in_list)],
    Field([], max_length=MAX_ATTRIBUTES, description="NAME=VALUE: count only matching users."),
)
RecommendParameters = _create_list_schema("RecommendParameters", "recommend", user=Id)
RecommendBody = _create_list_schema(
    "RecommendBody",
    "recommend",
    user=(Id | None, None),
    items=_BASKET_FIELD,
    attributes=_ATTRIBUTES_FIELD,
)
SimilarParameters = _create_list_schema("SimilarParameters", "similar", item=Id, user=_VIEWER_FIELD)
TrendingParameters = _create_list_schema(
    "TrendingParameters", "trending", user=_VIEWER_FIELD, attribute=_SEGMENT_FIELD
)


class PostedEvent(RequestSchema):
    user: Id
    item: Id
    kind: Text | None = None
    weight: FiniteFloat | None = Field(None, description="The quantity; negative for a return.")
    rating: FiniteFloat | None = None
    price: FiniteFloat | None = Field(None, description="The price of one unit.")
    time: TimeText | None = Field(
        None, description="ISO 8601, or seconds since 1970 (default: the current time)."
    )
    id: Id | None = Field(None, description="An idempotency key: each id is stored once.")


class PostedEvents(RootModel[Annotated[list[PostedEvent], Field(max_length=MAX_EVENTS)]]):
    pass


class PredictParameters(RequestSchema):
    user: Id
    item: Id


def parse_query_string[Schema: BaseModel](schema: type[Schema], http_request: Request) -> Schema:
    """Validate the URL's parameters. A repeated one is a list, which only some fields accept."""
    query_string = http_request.scope["query_string"].decode(errors="replace")
    parameters = parse_qs(query_string, keep_blank_values=True)
    try:
        return schema.model_validate(
            {name: values if len(values) > 1 else values[0] for name, values in parameters.items()}
        )
    except ValidationError as error:
        raise _to_http_error(error) from None


async def parse_body[Schema: BaseModel](schema: type[Schema], http_request: Request) -> Schema:
    if http_request.scope["query_string"]:
        raise HTTPException(422, "A POST takes its fields in the body, not in the URL.")
    try:
        return schema.model_validate_json(await http_request.body(), strict=True)
    except ValidationError as error:
        raise _to_http_error(error) from None


def _to_http_error(error: ValidationError) -> HTTPException:
    first_error = error.errors()[0]
    field_path = ".".join(map(str, first_error["loc"])) or "body"
    return HTTPException(422, f"{field_path[:_MAX_ERROR_PATH_LENGTH]}: {first_error['msg']}.")


def to_openapi_parameters(schema: type[RequestSchema]) -> dict[str, Any]:
    json_schema = schema.model_json_schema()
    required_names = json_schema.get("required", ())
    return {
        "parameters": [
            {"name": name, "in": "query", "required": name in required_names, "schema": field}
            for name, field in json_schema["properties"].items()
        ]
    }


def to_openapi_body(schema: type[RequestSchema], example: Any) -> dict[str, Any]:
    """Describe a JSON body of `schema`, or an array of `schema` if `example` is a list."""
    json_schema = schema.model_json_schema()
    if isinstance(example, list):
        json_schema = {"type": "array", "items": json_schema}
    content = {"schema": json_schema, "example": example}
    return {"requestBody": {"required": True, "content": {"application/json": content}}}
