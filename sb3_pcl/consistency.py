"""Path consistency, as pure functions of tensors.

A batch is N steps in runs of consecutive ones; every per-step input is ``(N,)``.
"""

import torch as th
from torch.nn import functional as F


def path_sums(errors: th.Tensor, links: th.Tensor, depth: int) -> th.Tensor:
    """Discounted sums of at most ``depth`` one-step errors along links.

    ``S_t = e_t + l_t e_{t+1} + l_t l_{t+1} e_{t+2} + ...``, where ``l_t`` carries the discount from step t to the next
    and is 0 where a path stops. The gradient reaches every error.
    """
    if errors.dim() != 1 or errors.shape != links.shape:
        raise ValueError(f"errors and links must both be (N,), not {tuple(errors.shape)} and {tuple(links.shape)}.")
    if depth == 1:
        return errors
    discounts = F.pad(links, (0, depth - 2)).unfold(0, depth - 1, 1).cumprod(1)
    later = F.pad(errors[1:], (0, depth - 1)).unfold(0, depth - 1, 1)
    return errors + (discounts * later).sum(1)


def returns_to_go(rewards: th.Tensor, links: th.Tensor) -> th.Tensor:
    """``G_t = r_t + l_t G_{t+1}`` with no limit on depth, in log N passes that each double the reach."""
    reach = 1
    while reach < len(rewards):
        rewards = rewards + links * rewards.roll(-reach)
        links = links * links.roll(-reach)
        reach *= 2
    return rewards
