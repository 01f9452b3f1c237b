"""An environment that films its first episode."""

from pathlib import Path
from typing import Any

import gymnasium as gym
from PIL import Image

from sb3_pcl.storage import atomic_write

_MOST_FRAMES = 600
_SHORTEST_FRAME = 20  # milliseconds; browsers slow anything shorter right down


class Filmed(gym.Wrapper):
    """Keeps the frames of the first episode, up to a limit on memory."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._frames: list[Image.Image] = []
        self._episodes = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        result = super().reset(seed=seed, options=options)
        self._episodes += 1
        self._keep_frame()
        return result

    def step(self, action: Any) -> Any:
        result = super().step(action)
        self._keep_frame()
        return result

    def _keep_frame(self) -> None:
        if self._episodes == 1 and len(self._frames) < _MOST_FRAMES:
            pixels: Any = self.env.render()
            self._frames.append(Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE))

    def save(self, path: Path) -> None:
        duration = max(1000 / (self.metadata.get("render_fps") or 30), _SHORTEST_FRAME)
        first, *rest = self._frames
        with atomic_write(path, ".gif") as file:
            first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)  # type: ignore[arg-type]
