"""All that posefuse needs of PyTorch and cannot get from a public call. Each use has a test."""

from torch import nn
from torch.nn.modules import module as torch_modules

HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def has_hook(module: nn.Module) -> bool:
    """Whether calling it does more than its class's `forward`: by a hook, or a `forward` set on this one object."""
    own = any(getattr(module, table) for table in HOOK_TABLES)
    on_every_module = any(getattr(torch_modules, f"_global{table}") for table in HOOK_TABLES)
    return own or on_every_module or "forward" in vars(module)


def hooked_modules(network: nn.Module) -> list[str]:
    """Their names. That of the network itself is empty."""
    return [name for name, module in network.named_modules() if has_hook(module)]
