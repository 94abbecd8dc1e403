"""The answers that a log holds, as an arm."""

from bench.arms.contract import Arm, Description, Reply
from bench.arms.plugin import Plugin
from bench.core.answers import from_option
from bench.core.errors import BenchError, CaseError
from bench.core.questions import Case, Request


class RecordedBackend:
    def __init__(self, arm: Arm) -> None:
        self._model = arm.common.model

    def describe(self) -> Description:
        return Description(model=self._model)

    def replay(self, case: Case) -> Reply:
        recorded, asked = case.recorded, case.request.questions
        if recorded is None or recorded.error:
            raise CaseError(recorded.error if recorded else "the log holds no reply to this call")
        return Reply(
            answers={
                name: from_option(asked[name], recorded.options.get(name, "")) for name in asked
            },
            prompt_tokens=recorded.prompt_tokens,
            generated_tokens=recorded.generated_tokens,
            cached_tokens=recorded.cached_tokens,
            cache_hit=recorded.cache_hit,
            latency_ms=recorded.latency_ms,
        )

    def answer(self, request: Request) -> Reply:
        raise BenchError("recorded answers only the cases of a log, in `bench run`.")

    def forget(self) -> None:
        pass

    def close(self) -> None:
        pass


PLUGIN = Plugin(
    summary="The replies in the log that is the task; nothing is called",
    methods={"replay": "unknown"},
    open=RecordedBackend,
    replays=True,
)
