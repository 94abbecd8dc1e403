"""A transformers model, loaded once for all the arms that ask for it, and the thread it runs on."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from importlib.metadata import version
from io import StringIO
from typing import Any, TypeVar
from unittest.mock import patch
from weakref import WeakValueDictionary

import psutil
import torch
import transformers
from safetensors import safe_open
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.generation.utils import DeferredStopCheck

from bench.arms.contract import Arm, Description
from bench.core.errors import BenchError
from bench.core.json_fields import dig
from bench.prompt import load_tokenizer
from bench.prompt.tokenizer import refuse_adapter

from ..shared.threads import default_threads, model_thread
from .kernels import Kernel, fastest_kernel, has_bfloat16_instructions, usable_kernels
from .options import TorchOptions
from .recurrence import repair_mamba1
from .tuning import can_tune, tune

T = TypeVar("T")

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_STOCK = "stock"
"""In place of a kernel: the model as transformers made it."""
_MISSING = r"(?m)^(\S+)(?<!bias) *\|[^|\n]*MISSING"  # a missing bias is zero, which is meant
_SHAPED_BY_DEPTH = ("num_kv_shared_layers", "hidden_size_per_layer_input")

_loaded: WeakValueDictionary["_Recipe", Any] = WeakValueDictionary()


@dataclass(frozen=True)
class _Recipe:
    """How a model is loaded. Arms with the same recipe share one model."""

    name: str
    revision: str | None
    auto_class: str
    trust_remote_code: bool
    device: torch.device
    dtype: torch.dtype
    kernel: str
    packed_for_threads: int | None
    layers: int | None


@dataclass(frozen=True)
class Weights:
    """A loaded model. It is shared between arms, so nobody may change it."""

    model: Any
    threads: int
    description: Description

    def run(self, work: Callable[[], T]) -> T:
        """Do torch work on the model thread, in turn."""
        return model_thread.submit(self.run_here, work).result()

    def run_here(self, work: Callable[[], T]) -> T:
        """Do torch work on the calling thread, which must be the model's or a lane's."""
        if torch.get_num_threads() != self.threads:
            torch.set_num_threads(self.threads)
        with torch.inference_mode():
            if self.description.device == "cpu":
                return work()
            with _fair_gpu_defaults():
                return work()

    def describe(self, *libraries: str) -> Description:
        versions = {name: version(name) for name in ("torch", "transformers", *libraries)}
        return replace(self.description, versions=versions)


@contextmanager
def _fair_gpu_defaults() -> Iterator[None]:
    """Turn off two defaults of a GPU, each of which slows some arms and not others.

    cuDNN's attention builds a plan for each new shape, and every case has one. On MPS, `generate`
    runs one pass more than an answer needs.
    """
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(kernels), patch.object(DeferredStopCheck, "is_supported", _never):
        yield


def _never(*arguments: object, **options: object) -> bool:
    return False


def load_weights(
    arm: Arm, auto_class: str = "AutoModelForCausalLM", layers: int | None = None
) -> Weights:
    """Load an arm's model, or only its first `layers` layers, unless that is already loaded."""
    return model_thread.submit(_shared_weights, arm, auto_class, layers).result()


def _shared_weights(arm: Arm, auto_class: str, layers: int | None) -> Weights:
    device = find_device(arm.device)
    files = load_tokenizer(arm.model, arm.revision)
    refuse_adapter(arm.model, files.folder)
    _check_quantisation(arm.model, files.config)
    dtype = _dtype(arm.dtype, device, files.config.get("model_type", ""))
    threads = arm.threads or default_threads()
    torch.set_num_threads(threads)
    kernel = _kernel(arm, device, dtype)
    # MKL's layout divides the work, and is a quarter slower with another number of threads.
    packed_for = threads if kernel == "mkl" else None
    recipe = _Recipe(
        arm.model,
        files.revision,
        auto_class,
        arm.trust_remote_code,
        device,
        dtype,
        kernel,
        packed_for,
        layers,
    )
    model = _loaded.get(recipe)
    if model is None:
        model = _loaded[recipe] = _load_tuned(recipe)
    description = Description(
        model=arm.model,
        revision=files.revision,
        dtype=str(dtype).removeprefix("torch."),
        device=device.type,
        threads=threads,
        kernel=model.bench_kernel,
    )
    warnings, tips = _warnings(arm, description), _tips(description)
    return Weights(model, threads, replace(description, warnings=list(warnings), tips=list(tips)))


def _check_quantisation(name: str, config: dict[str, Any]) -> None:
    """Refuse an unknown quantisation, whose weights transformers would read as plain ones."""
    settings = config.get("quantization_config") or config.get("quantization")
    if not settings:
        return
    from transformers.quantizers.auto import AutoHfQuantizer

    method = dig(settings, "quant_method")
    is_named = method or dig(settings, "load_in_4bit") or dig(settings, "load_in_8bit")
    if not is_named or not AutoHfQuantizer.supports_quant_method(settings):
        raise BenchError(
            f"The model {name} is quantised in a way that transformers can't read "
            f"(quant_method: {method}). Use its plain weights, or run it on a server."
        )


def _kernel(arm: Arm, device: torch.device, dtype: torch.dtype) -> str:
    options = arm.options_as(TorchOptions)
    if options.stock or device.type != "cpu" or dtype == torch.float16:
        return _STOCK
    usable = options.kernel in usable_kernels(dtype)
    return options.kernel if options.kernel and usable else fastest_kernel(dtype)


def _warnings(arm: Arm, engine: Description) -> Iterator[str]:
    if (asked := arm.options_as(TorchOptions).kernel) not in (None, engine.kernel):
        yield (
            f"kernel={asked} can't run this model in {engine.dtype} on this torch and device, "
            f"so the kernel is {engine.kernel}."
        )
    if (engine.device, engine.dtype) == ("cpu", "bfloat16") and not has_bfloat16_instructions():
        yield "This CPU has no bfloat16 instructions, so it will be slow. float32 is faster here."


def _tips(engine: Description) -> Iterator[str]:
    if engine.dtype == "float32" and engine.kernel != _STOCK and has_bfloat16_instructions():
        yield (
            "This CPU has bfloat16 instructions: --dtype bfloat16 is faster, "
            "and changes a few close answers."
        )


def find_device(name: str | None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = best if name in (None, "auto") else torch.device(str(name))
    except RuntimeError:
        raise BenchError(f"There is no device {name!r}. Use cpu, cuda, cuda:N or mps.") from None
    if device.type not in ("cpu", best.type):
        raise BenchError(f"This torch can't use the device {name!r}. Use --device {best.type}.")
    return device


def _dtype(name: str | None, device: torch.device, model_type: str) -> torch.dtype:
    if name in DTYPES:
        return DTYPES[name]
    if name not in (None, "auto"):
        raise BenchError(f"There is no dtype {name!r}. Use one of: {', '.join(DTYPES)}.")
    if device.type == "cpu":  # most CPUs emulate 16-bit arithmetic, several times slower
        return torch.float32
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float32 if "gemma" in model_type else torch.float16  # Gemma's states overflow it


def _load_tuned(recipe: _Recipe) -> Any:
    model = _load(recipe)
    repair_mamba1(model)
    model.bench_kernel = _STOCK
    language_model = model if model.can_generate() else model.base_model
    if recipe.kernel == _STOCK or not can_tune(language_model, recipe.dtype):
        return model
    if tune(language_model, Kernel(recipe.kernel, recipe.dtype)):
        model.bench_kernel = recipe.kernel
        return model
    del model, language_model
    return _load_tuned(replace(recipe, kernel=_STOCK))


def _load(recipe: _Recipe) -> Any:
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    device, dtype = recipe.device, recipe.dtype
    name = os.path.expanduser(recipe.name)  # noqa: PTH111 (a hub id is no path)
    source = {"revision": recipe.revision, "trust_remote_code": recipe.trust_remote_code}
    # With a device map, each tensor goes straight to the GPU, and the host need not hold them all.
    placement = {} if device.type == "cpu" else {"device_map": device}
    smaller = "Use a smaller model, or --dtype bfloat16."
    try:
        config = transformers.AutoConfig.from_pretrained(name, **source)
        changed: dict[str, Any] = {}
        if config.model_type == "gemma3n":  # its vision tower needs timm, and is not used
            config = config.get_text_config()
            changed = {"config": config, "key_mapping": _text_weights(recipe.auto_class)}
        is_cut = recipe.layers and _keep_first_layers(config.get_text_config(), recipe.layers)
        loader = _loader(recipe.auto_class, config)
        if device.type == "cpu" and _parameters(config, recipe) * dtype.itemsize > _free_bytes():
            raise MemoryError
        changed |= {"config": config} if is_cut else {}
        with _caught_log() as report, patch("transformers.modeling_utils.safe_open", _unmapped):
            # On CUDA, transformers would otherwise download kernels from the Hub, and run them.
            model = loader.from_pretrained(
                name, dtype=dtype, use_kernels=False, **source, **placement, **changed
            )
        if recipe.layers and not is_cut:
            del model.get_decoder().layers[recipe.layers :]
        model.eval().requires_grad_(False)
    except (MemoryError, torch.OutOfMemoryError):
        raise BenchError(f"Too little memory on {device} for {recipe.name}. {smaller}") from None
    except Exception as error:  # transformers, safetensors and remote code each raise their own
        raise load_error(f"model {recipe.name}", error) from None
    # transformers fills missing weights with random numbers, and says so only in its log:
    # `output_loading_info` crashes on decision models.
    if missing := re.search(_MISSING, report.getvalue()):
        fix = "Give --model a whole checkpoint."
        raise BenchError(f"The model {recipe.name} has no weights for {missing[1]}. {fix}")
    return model


def load_error(subject: str, error: Exception) -> BenchError:
    if "trust_remote_code" in str(error):
        fix = "Read it, then pass --trust-remote-code."
        return BenchError(f"The {subject} runs code of its own. {fix}")
    cause = str(error).strip().partition("\n")[0]
    return BenchError(f"Can't load the {subject}: {cause}")


def _loader(auto_class: str, config: Any) -> Any:
    """Return the class that loads the model. Some multimodal ones have none for text alone."""
    is_multimodal_only = (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    if is_multimodal_only and auto_class == "AutoModelForCausalLM":
        return transformers.AutoModelForImageTextToText
    return getattr(transformers, auto_class)


def _text_weights(auto_class: str) -> dict[str, str]:
    return {r"^model\.language_model\.": "" if auto_class == "AutoModel" else "model."}


def _keep_first_layers(config: Any, layers: int) -> bool:
    """Cut the config to its first layers. Return False if their count shapes other weights."""
    if any(getattr(config, name, 0) for name in _SHAPED_BY_DEPTH):
        return False
    for name, value in list(vars(config).items()):
        if "layer" in name and isinstance(value, list) and len(value) == config.num_hidden_layers:
            setattr(config, name, value[:layers])
    config.num_hidden_layers = layers
    return True


def _unmapped(file: str, **options: Any) -> Any:
    """Open a checkpoint without mapping it, which would keep it in memory beside the weights."""
    return safe_open(file, **options | {"backend": "pread"})


@contextmanager
def _caught_log() -> Iterator[StringIO]:
    log, caught = logging.getLogger("transformers"), StringIO()
    handlers, log.handlers = log.handlers, [logging.StreamHandler(caught)]
    transformers.logging.set_verbosity_warning()
    try:
        yield caught
    finally:
        log.handlers = handlers
        transformers.logging.set_verbosity_error()


def _parameters(config: Any, recipe: _Recipe) -> int:
    """Count a model's parameters without loading it. Linux kills a process that is too large."""
    with torch.device("meta"):
        empty = _loader("AutoModelForCausalLM", config).from_config(
            deepcopy(config), trust_remote_code=recipe.trust_remote_code
        )
    return int(empty.num_parameters())


def _free_bytes() -> int:
    return int(psutil.virtual_memory().available)
