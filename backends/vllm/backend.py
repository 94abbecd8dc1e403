"""An arm on a vLLM server."""

from collections.abc import Sequence

from bench.arms.contract import Arm, Description
from bench.core.json_fields import dig
from bench.core.questions import Request
from bench.prompt import Renderer

from ..remote.client import longest_wait_ms
from ..remote.endpoint import Endpoint, served_model
from ..remote.jobs import Part
from ..remote.opening import choose_model
from ..remote.token_server import CaseWork, SaltedBackend, new_salt
from . import wire

_PATH = "/v1/completions"


class VllmBackend(SaltedBackend):
    idle_path = "/version"

    def _connect(self) -> Description:
        card = choose_model(self._client, f"{self._root}/v1/models", self._arm)
        self._model = card.name
        version = self._text(dig(self._client.look_up(f"{self._root}/version"), "version"))
        return Description(
            model=self._text(card.weights or card.name),
            versions={"vllm": version} if version else {},
        )

    def _tokenize(self, text: str) -> object:
        body = {"model": self._model, "prompt": text, "add_special_tokens": False}
        return dig(self._post("/tokenize", body), "tokens")

    def _run_salted(self, parts: Sequence[Part], salt: str, work: CaseWork) -> None:
        # vLLM caches a block when it schedules it, so requests sent together share their prefix.
        jobs = [job for part in parts for job in part.jobs]
        bodies = [wire.body(job, self._model, salt) for job in jobs]
        responses = self._client.post_together(self._root + _PATH, bodies, work.state)
        work.wait_ms = longest_wait_ms(responses)
        for job, response in zip(jobs, responses, strict=True):
            work.done.append((job, wire.result(job, work.count(response))))


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint, salt = Endpoint(arm), new_salt()
    model = served_model(arm) or arm.model
    return [
        endpoint.preview(endpoint.root + _PATH, wire.body(job, model, salt))
        for part in VllmBackend.job_makers[arm.method](arm, Renderer(arm), request)
        for job in part.jobs
    ]
