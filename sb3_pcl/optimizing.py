"""One step of the optimiser."""

import math
from operator import itemgetter
from typing import Any

import torch as th
from torch import nn

_ADAM_STATE = itemgetter("step", "exp_avg", "exp_avg_sq")


def descend(optimizer: th.optim.Optimizer, loss: th.Tensor, max_grad_norm: float | None = None) -> float:
    """Take one step down the loss, unless that would spoil the weights. Return the loss."""
    value = loss.item()
    if not math.isfinite(value):
        raise ValueError(f"Training diverged: the loss is {value}. Lower learning_rate.")
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    if max_grad_norm is not None:
        nn.utils.clip_grad_norm_(parameters, max_grad_norm)
    gradients = [parameter.grad for parameter in parameters]
    if _is_plain_adam(optimizer) and all(gradient is not None for gradient in gradients):
        _run_adam_kernel(optimizer, parameters, gradients)
    else:
        optimizer.step()
    return value


def _is_plain_adam(optimizer: th.optim.Optimizer) -> bool:
    """Whether this is fused Adam with no options, whose own first step has already made its state."""
    if type(optimizer) is not th.optim.Adam or len(optimizer.param_groups) > 1:
        return False
    group = optimizer.param_groups[0]
    has_options = group["amsgrad"] or group["weight_decay"] or group["maximize"]
    return group["fused"] and not has_options and len(optimizer.state) == len(group["params"])


@th.no_grad()
def _run_adam_kernel(optimizer: th.optim.Optimizer, parameters: list[th.Tensor], gradients: list[Any]) -> None:
    """What ``step()`` comes to. On a small network, the Python around this call costs five times the call."""
    group = optimizer.param_groups[0]
    steps, means, squares = zip(*(_ADAM_STATE(optimizer.state[parameter]) for parameter in parameters), strict=True)
    th._foreach_add_(steps, steps[0].new_ones(()), alpha=1.0)
    beta1, beta2 = group["betas"]
    th._fused_adam_(
        parameters,
        gradients,
        means,
        squares,
        [],
        steps,
        lr=group["lr"],
        beta1=beta1,
        beta2=beta2,
        weight_decay=0.0,
        eps=group["eps"],
        amsgrad=False,
        maximize=False,
    )
