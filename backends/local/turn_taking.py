"""A backend whose cases take turns on one context."""

from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import replace
from importlib.util import find_spec
from time import perf_counter

from bench.arms.contract import Arm, Reply, abandoned
from bench.core.errors import BenchError, CaseError
from bench.prompt import Renderer

from .context import Context, SavedPrefixes, T
from .options import ContextOptions

INSTALL_LLAMA_CPP = "pip install 'llama-cpp-python>=0.3.38,<0.4'"


def open_context(arm: Arm, thread: Executor) -> Context:
    if not arm.options_as(ContextOptions).gguf:
        from .torch_context import TorchContext

        return TorchContext(arm, thread)
    if not find_spec("llama_cpp"):
        raise BenchError(f"{arm.label}: gguf= needs llama-cpp-python. Run: {INSTALL_LLAMA_CPP}")
    from .llama_context import LlamaContext

    return LlamaContext(arm, thread)


class TurnTaking:
    """A backend that runs one whole case at a time, so that its questions share the cache."""

    def __init__(self, arm: Arm, context: Context) -> None:
        self.arm = arm
        self.context = context
        self.renderer = Renderer(arm)
        self.prefixes = SavedPrefixes(context, across_cases=arm.cache == "shared")
        self._closed = False

    def forget(self) -> None:
        self.in_turn(self.prefixes.clear)

    def close(self) -> None:
        def release() -> None:
            if not self._closed:
                self._closed = True
                self.prefixes.clear()
                self.context.close()

        self.context.run(release)

    def answer_in_turn(self, names: Collection[str], work: Callable[[], Reply]) -> Reply:
        """Run `work` in turn, and add its wait and the model's counts to its reply."""
        context, queued_at = self.context, perf_counter()

        def metered() -> Reply:
            wait_ms = (perf_counter() - queued_at) * 1000
            context.computed_tokens = context.forward_passes = 0
            self.prefixes.start_case(names)
            cold = not context.ids if self.arm.cache == "cold" else None
            return replace(
                work(),
                cold=cold,
                wait_ms=wait_ms,
                computed_tokens=context.computed_tokens,
                forward_passes=context.forward_passes,
            )

        return self.in_turn(metered)

    def in_turn(self, work: Callable[[], T]) -> T:
        given_up = abandoned.get()

        def guarded() -> T:
            if self._closed:
                raise BenchError(f"{self.arm.label} is closed.")
            if given_up and given_up.is_set():
                raise CaseError("the caller gave up before its turn")
            try:
                return work()
            except (RuntimeError, MemoryError) as error:  # such as torch's "out of memory"
                self.prefixes.clear()
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                raise CaseError(f"the engine failed: {cause}") from error

        return self.context.run(guarded)
