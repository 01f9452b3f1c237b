"""PCL and REINFORCE in RL Zoo. Importing the zoo patches Gymnasium, so nothing does until ``register`` is called."""

from importlib import import_module

__all__ = ["register"]


def register() -> None:
    """Make "pcl" and "reinforce" known to ``rl_zoo3``, with their hyperparameter files and search spaces."""
    try:
        for module in ("rl_zoo3", "optuna", "requests", "pandas"):  # the zoo would miss pandas only after a study
            import_module(module)
    except ImportError as error:
        raise ImportError(
            f"RL Zoo needs sb3-pcl's `zoo` extra: pip install rl_zoo3 requests pandas ({error})."
        ) from error
    from sb3_pcl.zoo.hooks import install

    install()
