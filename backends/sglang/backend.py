"""An arm on an SGLang server."""

from collections.abc import Sequence

from bench.arms.contract import Arm, Description
from bench.core.json_fields import dig
from bench.core.questions import Request
from bench.prompt import Renderer

from ..remote.endpoint import Endpoint, served_model
from ..remote.jobs import JOB_MAKERS, Part, mean_select_jobs
from ..remote.token_server import CaseWork, SaltedBackend, new_salt
from . import wire


class SglangBackend(SaltedBackend):
    job_makers = JOB_MAKERS | {"select": mean_select_jobs}
    idle_path = "/model_info"  # `/health` would generate a token

    def _connect(self) -> Description:
        self._last_prompt: tuple[str, list[int]] = ("", [])
        info = self._client.look_up(f"{self._root}/server_info")
        dtype = dig(info, "quantization") or dig(info, "dtype")
        version = self._text(dig(info, "version"))
        return Description(
            model=self._text(dig(info, "model_path")) or served_model(self._arm),
            revision=self._text(dig(info, "revision")),
            dtype=None if dtype == "auto" else self._text(dtype),
            device=self._text(dig(info, "device")),
            versions={"sglang": version} if version else {},
        )

    def _tokenize(self, text: str) -> object:
        return dig(self._post("/tokenize", {"prompt": text, "add_special_tokens": False}), "tokens")

    def _run_salted(self, parts: Sequence[Part], salt: str, work: CaseWork) -> None:
        last_salt, last_ids = self._last_prompt
        for batch in wire.batches(parts, cached=last_ids if last_salt == salt else ()):
            reply = self._post("/generate", wire.body(batch, salt), work)
            work.done += zip(batch, wire.results(batch, reply), strict=True)
        self._last_prompt = (salt, parts[0].prompt.ids)


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint, salt = Endpoint(arm), new_salt()
    parts = SglangBackend.job_makers[arm.method](arm, Renderer(arm), request)
    path = f"{endpoint.root}/generate"
    return [endpoint.preview(path, wire.body(batch, salt)) for batch in wire.batches(parts)]
