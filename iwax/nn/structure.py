"""Describe all that decides a network's output other than its weights, to notice edits."""

from torch import nn

Structure = tuple[tuple[str, str], ...]
"""Each module's name and description."""

_TRAINING_ONLY = {
    "training",
    "p",
    "dropout",
    "layerdrop",
    "gradient_checkpointing",
    "activation_checkpointing",
}


def describe_structure(network: nn.Module) -> Structure:
    """Return each module's name, with its class, its plain settings and any hooks on it."""
    return tuple((name, _describe(module)) for name, module in network.named_modules())


def _describe(module: nn.Module) -> str:
    settings = {
        name: value
        for name, value in vars(module).items()
        if name[0] != "_"
        and name not in _TRAINING_ONLY
        and (isinstance(value, int | float | str | tuple) or name == "forward")
    }
    # torch has no public list of hooks. Those of transformers, and ours, only record states.
    hooks = [
        hook
        for hook in [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if not str(hook.__module__).startswith(("transformers.", "iwax."))
    ]
    return f"{type(module).__module__}.{type(module).__qualname__} {settings} {hooks}"
