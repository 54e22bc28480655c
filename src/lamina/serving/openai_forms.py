"""The requests of OpenAI's API that are answered. A field that is not here is refused by name."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lamina.serving.encoders import String


class Form(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        """Clients send null for what they leave open, also when they repeat an earlier reply."""
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


def _only(neutral: Any) -> Any:
    """For a feature that is not supported, but that clients switch off by name."""

    def check(value: Any) -> Any:
        if value != neutral:
            raise ValueError(f"Only {neutral!r} is supported")
        return value

    return BeforeValidator(check), Field(description=f"Only {json.dumps(neutral)}")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(one, dict) and isinstance(one.get("text"), str) for one in content):
        raise ValueError("Only parts of text are supported")
    return "\n".join(part["text"] for part in content)


def _texts(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(one, int | list) for one in value):
        raise ValueError("Expected strings. Token ids would be those of another model's tokenizer")
    return _listed(value)


def _one_prompt(value: Any) -> Any:
    """Clients that batch their prompts send even a single one in a list."""
    if not isinstance(prompts := _texts(value), list):
        return value
    if len(prompts) != 1:
        raise ValueError("Expected one prompt. Send a request for each")
    return prompts[0]


class ModelRequest(Form):
    model: str = Field("", description="Any name: there is one model")
    user: str = Field("", description="Not used")


class EmbeddingRequest(ModelRequest):
    input: Annotated[list[String], BeforeValidator(_texts)] = Field(
        fail_fast=True, description="A text, or a list of them"
    )
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = Field(None, description="Only the model's own")


class Message(Form):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[String, BeforeValidator(_joined_parts)]
    annotations: Annotated[Any, *_only([])] = None


class StreamOptions(Form):
    include_usage: bool = False


class GenerationRequest(ModelRequest):
    max_tokens: int | None = Field(None, ge=1, description="The most tokens in the reply")
    temperature: float | None = Field(None, ge=0, le=2, description="By default, no sampling")
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: Annotated[
        list[Annotated[String, Field(min_length=1, max_length=256)]], BeforeValidator(_listed)
    ] = Field([], max_length=16, description="A text to end before, or a list of them")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Annotated[Any, *_only(1)] = 1
    frequency_penalty: Annotated[Any, *_only(0)] = 0
    presence_penalty: Annotated[Any, *_only(0)] = 0
    logit_bias: Annotated[Any, *_only({})] = None


class CompletionRequest(GenerationRequest):
    prompt: Annotated[String, BeforeValidator(_one_prompt)]
    best_of: Annotated[Any, *_only(1)] = 1
    echo: Annotated[Any, *_only(False)] = False
    suffix: Annotated[Any, *_only("")] = ""


class ChatRequest(GenerationRequest):
    messages: list[Message] = Field(min_length=1, fail_fast=True)
    max_completion_tokens: int | None = Field(None, ge=1, description="As max_tokens")
    logprobs: Annotated[Any, *_only(False)] = False
    response_format: Annotated[Any, *_only({"type": "text"})] = None
    tools: Annotated[Any, *_only([])] = None
    tool_choice: Annotated[Any, *_only("none")] = None
    store: Annotated[Any, *_only(False)] = False
