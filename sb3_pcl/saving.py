"""Atomic, versioned model files."""

import inspect
import json
import os
import zipfile
from collections.abc import Iterable
from typing import Any, TypeVar

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.type_aliases import GymEnv

from sb3_pcl.export import export_policy
from sb3_pcl.storage import PathOrFile, atomic_write, check_version

MODEL_FORMAT_VERSION = 3

SelfSaved = TypeVar("SelfSaved", bound="SavedSafely")


class SavedSafely(BaseAlgorithm):
    """The part of an algorithm that saves and loads it: SB3's format, with a name and a version added."""

    #: Names the algorithm in its files.
    format_name: str

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Save as SB3 does, but an existing file is replaced only by a complete one."""
        self.saved_format = {"name": self.format_name, "version": MODEL_FORMAT_VERSION}
        with atomic_write(path, ".zip") as file:
            super().save(file, exclude, include)

    def export(self, path: str | os.PathLike[str], **options: Any) -> dict[str, Any]:
        """Write the deterministic policy as ONNX or a ``torch.export`` program. See ``export_policy`` for options."""
        return export_policy(self, path, **options)

    @classmethod
    def load(
        cls: type[SelfSaved],
        path: PathOrFile,
        env: GymEnv | str | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> SelfSaved:
        """Load as SB3 does; ``env`` may also be an id. SB3's format runs code when read: load trusted files only."""
        source: Any = os.fspath(path) if isinstance(path, os.PathLike) else path
        saved = saved_attributes(source)
        saved_format = saved.get("saved_format", {})
        version = saved_format.get("version") if saved_format.get("name") == cls.format_name else None
        check_version(f"{cls.format_name} model", version, MODEL_FORMAT_VERSION)
        if unknown := kwargs.keys() - saved.keys() - inspect.signature(cls).parameters.keys():
            raise ValueError(f"{cls.__name__}.load() got unknown arguments: {sorted(unknown)}.")
        options = device, custom_objects, print_system_info, force_reset
        if env is None or not cls._takes_any_env(saved):
            return super().load(source, None if env is None else maybe_make_env(env, 0), *options, **kwargs)
        model = super().load(source, None, *options, **kwargs)
        model.set_env(env)
        model.set_random_seed(model.seed)
        return model

    @classmethod
    def _takes_any_env(cls, saved: dict[str, Any]) -> bool:
        """Whether ``set_env`` should judge an environment, instead of SB3's test of equal spaces."""
        return False

    def set_env(self, env: GymEnv | str, force_reset: bool = True) -> None:
        super().set_env(maybe_make_env(env, self.verbose), force_reset)


def saved_attributes(source: Any) -> dict[str, Any]:
    """A model file's attributes as JSON, with nothing unpickled."""
    file: Any = open_path(source, "r", suffix="zip")
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{source} is not a saved model, or it is damaged ({error}).") from error
    finally:
        if file is not source:
            file.close()
