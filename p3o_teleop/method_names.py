"""The built-in methods of transfer by name, for those who check a name but load no torch."""

DEFAULT_METHOD = "p3o-repaint"
METHOD_NAMES = (
    DEFAULT_METHOD, "p3o", "bc", "ppo-ft", "ppo", "lusr", "wappo", "zero-shot", "random",
    "p3o-repaint-step1", "p3o-repaint-step2", "p3o-step1", "p3o-step2",
)  # fmt: skip
