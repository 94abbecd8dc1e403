"""`POST /v1/systemone`."""

from bench.serve.call import Call
from bench.serve.config import ServerConfig
from bench.serve.errors import json_response
from bench.serve.inference import system_one_reply, text_request


def read_call(body: object, config: ServerConfig) -> Call:
    request = text_request(body, allow_regex=config.allow_regex, usual=config.usual_questions)
    return Call(
        request,
        lambda reply: json_response(system_one_reply(request, reply, config.model)),
        config.veto_on(request),
    )
