"""Talks to a served workflow through the official OpenAI client. Usage: openai_client.py URL"""

import sys
from collections.abc import Callable

import openai
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ChatCompletionMessageParam

HELLO: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Hello"}]
ANSWER = "Hello there, and welcome."

# The key is in OPENAI_API_KEY.
client = openai.OpenAI(base_url=f"{sys.argv[1]}/v1")
create = client.chat.completions.create


def refusal(kind: type[openai.APIStatusError], call: Callable[[], object]) -> str:
    try:
        call()
    except kind as error:
        assert isinstance(error.body, dict) and error.type, error.body
        return str(error.body["message"])
    raise AssertionError(f"there was no {kind.__name__}")


assert [model.id for model in client.models.list()] == ["broken", "gated", "greet"]
assert client.models.retrieve("greet").object == "model"

# The client builds its objects without checking them, so its own schemas are applied here.
whole = ChatCompletion.model_validate(create(model="greet", messages=HELLO).to_dict())
assert whole.choices[0].message.content == ANSWER
assert whole.usage and whole.usage.total_tokens > 0

stream = create(model="greet", messages=HELLO, stream=True, stream_options={"include_usage": True})
chunks = [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in stream]
assert "".join(it.delta.content or "" for chunk in chunks for it in chunk.choices) == ANSWER
assert chunks[-1].usage and chunks[-1].usage.total_tokens > 0

with client.chat.completions.stream(model="greet", messages=HELLO, temperature=0.2) as helper:
    assert helper.get_final_completion().choices[0].message.content == ANSWER

waiting = create(model="gated", messages=HELLO).choices[0].message.content
assert waiting and "Ship it?" in waiting

picture: ChatCompletionMessageParam = {
    "role": "user",
    "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}],
}
assert "image" in refusal(openai.BadRequestError, lambda: create(model="greet", messages=[picture]))
assert "other" in refusal(openai.NotFoundError, lambda: create(model="other", messages=HELLO))
assert "key" in refusal(openai.AuthenticationError, client.copy(api_key="wrong").models.list)
refusal(openai.InternalServerError, lambda: create(model="broken", messages=HELLO))
assert len(client.get("/runs?workflow=broken", cast_to=list[object])) == 1, "it was run again"
print(f"openai {openai.__version__} lists models, and chats whole and streamed")
