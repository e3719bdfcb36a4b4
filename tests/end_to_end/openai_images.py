"""Run by openai.rs, with the /v1 address of a laptop whose studio has the model "stand-in"."""

import base64
import io
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import openai
from PIL import Image

client = openai.OpenAI(
    base_url=sys.argv[1],
    api_key="placeholder",
    http_client=openai.DefaultHttpxClient(trust_env=False),
)
fetch = build_opener(ProxyHandler({})).open


def png(picture):
    return base64.b64decode(picture.b64_json)


def size(data):
    return Image.open(io.BytesIO(data)).size


def refusal(call, **arguments):
    try:
        call(prompt="a fox", **arguments)
    except openai.APIStatusError as error:
        return error.status_code, error.body["message"]
    raise AssertionError(f"{arguments} was accepted")


assert [model.id for model in client.models.list()] == ["stand-in"]

seeded = {"prompt": "a fox", "size": "128x64", "extra_body": {"seed": 5}}
answer = client.images.with_raw_response.generate(model="gpt-image-1", n=2, **seeded)
assert answer.headers["x-covey-node"] == "studio"
first, second = map(png, answer.parse().data)
assert size(first) == (128, 64)
assert first != second

link = client.images.generate(model="dall-e-3", response_format="url", **seeded).data[0].url
assert fetch(link).read() == first
start, own_job, secret, name = link.rsplit("/", 3)
try:
    fetch("/".join([start, answer.headers["x-covey-job"], secret, name]))
    raise AssertionError("one job's link opened another's picture")
except HTTPError as error:
    assert error.code == 404

edited = png(client.images.edit(image=("fox.png", first), **seeded).data[0])
assert size(edited) == (128, 64)
assert edited != first
listed = client.images.edit(image=[("fox.png", first)], **seeded)
assert png(listed.data[0]) == edited

for call, arguments, status, words in [
    (client.images.generate, {"size": "huge"}, 400, "size"),
    (client.images.generate, {"n": 11}, 400, "at most 10"),
    (client.images.generate, {"output_format": "webp"}, 400, "png"),
    (client.images.generate, {"model": "sd-turbo"}, 503, "covey models pull sd-turbo"),
    (client.images.edit, {"image": ("notes.txt", b"no picture")}, 400, "notes.txt"),
    (client.images.edit, {"image": ("a.png", first), "mask": ("b.png", first)}, 400, "mask"),
]:
    code, message = refusal(call, **arguments)
    assert code == status and words in message, (arguments, code, message)
