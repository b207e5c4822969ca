"""Which options each shot policy uses. This module imports no NumPy, so that config errors are reported quickly."""

from collections.abc import Mapping

DEFAULT_TARGET_LOSS = 1e-8
DEFAULT_TOLERANCE = 0.1

_POLICIES_BY_OPTION = {
    "budget": ("theorem", "fixed", "tolerance"),
    "target_loss": ("theorem",),
    "residual": ("fixed",),
    "jacobian": ("fixed",),
    "tolerance": ("tolerance",),
}
"""The policies under which each option has an effect. Unlisted options set the variance bound, for every policy."""

_OPTION_DEFAULTS = {"target_loss": DEFAULT_TARGET_LOSS, "tolerance": DEFAULT_TOLERANCE}


def find_unused_options(policy: str | None, options: Mapping[str, object]) -> dict[str, str]:
    """Return an error message for each of ``options`` that has no effect under ``policy``.

    Args:
        policy: the policy's name, or None if the user named none, which means ``theorem``
        options: the options that the user set. With an explicit ``policy``, one that equals its default is accepted
    """
    messages = {}
    for option, policies in _POLICIES_BY_OPTION.items():
        value = options.get(option)
        is_default = value is None or (policy is not None and value == _OPTION_DEFAULTS.get(option))
        if not is_default and (policy or "theorem") not in policies:
            messages[option] = f"{option} needs policy: {' or '.join(policies)}"
    return messages
