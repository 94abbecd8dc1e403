"""The arm keys of the engines in this process."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bench.arms.options import Count, Options, PathOrName, Role

from ..shared.options import SchemaOptions

_GGUF_HELP = "a GGUF file of --model's weights, or REPO:FILE on the Hugging Face Hub"


class TorchOptions(Options):
    kernel: Literal["onednn", "mkl", "torch"] | None = Field(
        None,
        description="onednn, mkl or torch, for matrix products on a CPU (default: the fastest)",
    )
    stock: bool = Field(
        False,
        description="true runs transformers unchanged, with its own kernel and layers",
    )

    @model_validator(mode="after")
    def _no_kernel_for_stock(self) -> Self:
        if self.kernel and self.stock:
            raise ValueError("stock=true uses transformers' own kernel. Drop kernel=.")
        return self


class ReadoutOptions(TorchOptions):
    temperature: float = Field(
        1,
        ge=0.001,
        le=1000,
        description="flattens (above 1) or sharpens the probabilities; `compare` fits one",
    )
    batch_tokens: Count | None = Field(
        None, description="most tokens in a pass of several cases (1024 on a CPU, else 8192)"
    )

    def max_batch_tokens(self, device: str | None) -> int:
        return self.batch_tokens or (1024 if device == "cpu" else 8192)


class ContextOptions(SchemaOptions):
    gguf: PathOrName = Field(None, description=_GGUF_HELP)
    n_ctx: Count = Field(
        8192, description="the most tokens in a prompt and its answer, with gguf= (default 8192)"
    )
    lanes: Count | None = Field(
        None,
        description="cases that generate at once (default: one per thread, if --parallel allows)",
    )


class LlamaCppOptions(ContextOptions):
    gguf: Annotated[str, Role.PATH_OR_NAME] = Field(description=_GGUF_HELP)


class GenerationOptions(TorchOptions, ContextOptions):
    @model_validator(mode="after")
    def _no_tuning_for_gguf(self) -> Self:
        unfit = sorted(self.model_fields_set & TorchOptions.model_fields.keys())
        if self.gguf and unfit:
            raise ValueError(f"{unfit[0]}= is for transformers. Drop either it or gguf=.")
        return self
