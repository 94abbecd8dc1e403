"""vLLM's wheel has no CPU kernels, so here transformers does its forward passes.

The HTTP layer, the checks of a request, the scheduler, the accounts of the prefix cache and the
grammars are all vLLM's own. This proves the wire format, and says nothing of vLLM's speed.
vLLM loads the three modules at different moments of its own import, so they can't be one.
"""


def platform_name():
    return f"{__name__}.platform.Platform"
