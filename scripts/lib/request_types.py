"""Checks request bodies against the types of the official Python SDKs.

Stdin has a list of [format, body]. Stdout gets, for each, a list of what does not fit.
"""

import collections.abc
import importlib
import json
import sys
import types
import typing
from typing import Any

extensions = importlib.import_module("typing_extensions")

# For each format, the module and the name of its request's type.
TYPED_DICTS = {
    "openai chat": ("openai.types.chat.completion_create_params", "CompletionCreateParams"),
    "openai responses": ("openai.types.responses.response_create_params", "ResponseCreateParams"),
    "anthropic": ("anthropic.types.message_create_params", "MessageCreateParams"),
}
# Ollama's server reads these, and its Python client does not have them.
OLLAMA_SERVER_ONLY = {"truncate", "shift", "id", "tool_call_id"}


def is_typed_dict_key_required(hint: Any, total: bool) -> bool:
    origin = typing.get_origin(hint)
    if origin is typing.Annotated:
        return is_typed_dict_key_required(typing.get_args(hint)[0], total)
    return origin is extensions.Required or (total and origin is not extensions.NotRequired)


def misfits(value: Any, kind: Any, path: str) -> list[str]:
    """Stricter than pydantic, which converts values, ignores keys and reads lists lazily."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    wrong = [f"{path}: {value!r:.60} is no {kind!s:.100}"]
    if kind in (object, Any):
        return []
    if hasattr(kind, "__value__"):
        return misfits(value, kind.__value__, path)
    if origin in (typing.Annotated, extensions.Required, extensions.NotRequired):
        return misfits(value, inner[0], path)
    if origin in (typing.Union, types.UnionType):
        return min((misfits(value, choice, path) for choice in inner), key=len)
    if origin in (typing.Literal, extensions.Literal):
        return [] if any(type(it) is type(value) and it == value for it in inner) else wrong
    if extensions.is_typeddict(kind):
        return misfits_of_fields(value, kind, path) if isinstance(value, dict) else wrong
    if origin in (dict, collections.abc.Mapping):
        if not isinstance(value, dict):
            return wrong
        return [it for key in value for it in misfits(value[key], inner[1], f"{path}.{key}")]
    if origin is not None:
        if not isinstance(value, list):
            return wrong
        return [it for n, item in enumerate(value) for it in misfits(item, inner[0], f"{path}.{n}")]
    return [] if type(value) is kind or (kind, type(value)) == (float, int) else wrong


def misfits_of_fields(value: dict[str, Any], kind: Any, path: str) -> list[str]:
    hints = extensions.get_type_hints(kind, include_extras=True)
    found = [f"{path}.{key} is unknown" for key in value if key not in hints]
    for key, hint in hints.items():
        if key in value:
            found += misfits(value[key], hint, f"{path}.{key}")
        elif is_typed_dict_key_required(hint, key in kind.__required_keys__):
            found.append(f"{path}.{key} is missing")
    return found


def dropped(sent: Any, kept: Any, path: str) -> list[str]:
    """The keys that a pydantic model has left out."""
    if isinstance(sent, list):
        return [it for n, item in enumerate(sent) for it in dropped(item, kept[n], f"{path}.{n}")]
    found = []
    for key in sent if isinstance(sent, dict) else []:
        # A tool's parameters are any JSON Schema, of which the client keeps only a part.
        if key in kept and key != "parameters":
            found += dropped(sent[key], kept[key], f"{path}.{key}")
        elif key not in kept and key not in OLLAMA_SERVER_ONLY:
            found.append(f"{path}.{key} is unknown")
    return found


def check(wire_format: str, body: dict[str, Any]) -> list[str]:
    if wire_format in TYPED_DICTS:
        module, name = TYPED_DICTS[wire_format]
        return misfits(body, getattr(importlib.import_module(module), name), "body")
    client = importlib.import_module("ollama._types")

    def with_images(message: dict[str, Any]) -> dict[str, Any]:
        """The client wraps each image in a type of its own, which checks the base64."""
        return message | {"images": [client.Image(value=it) for it in message.get("images", [])]}

    try:
        client.Options.model_validate(body["options"], extra="forbid")
        # Left as dictionaries, the messages would pass whatever they hold.
        messages = [client.Message.model_validate(with_images(it)) for it in body["messages"]]
        request = client.ChatRequest.model_validate(body | {"messages": messages})
    except ValueError as error:
        return [str(error)]
    return dropped(body, request.model_dump(by_alias=True, warnings=False), "body")


if __name__ == "__main__":
    json.dump([check(*request) for request in json.load(sys.stdin)], sys.stdout)
