"""Each case's value and gradient, replayed on fresh inputs, against torch."""

import pytest
import torch
from torch.nn import functional

from paceline.acceleration.compiler.program import Program
from paceline.acceleration.compiler.recording import Tracer


def recurrent(x, y):
    state, weight = x[:2], y.T @ x / 6
    for _ in range(4):
        state = torch.addmm(y[:2], state, weight).tanh()
    return state


def penalty(x, y):
    (slope,) = torch.autograd.grad(functional.silu(x @ y.T).sigmoid().sum(), x, create_graph=True)
    return (slope.square().sum(1).sqrt() - 1) ** 2


def in_place(x, y):
    return (x * 2).add_(y).mul_(3)


TRANSLATED = {
    "arithmetic": lambda x, y: (x + 1) * y - x / (y.abs() + 1) + torch.add(x, y, alpha=2) - torch.sub(x, y, alpha=3),
    "reversed": lambda x, y: (2 - x) + 3 / (y * y + 1) - (-x),
    "powers": lambda x, y: x**2 + y**3 + (x.abs() + 1).sqrt() + (y.abs() + 1) ** -0.5,
    "exponentials": lambda x, y: x.exp() + (y.abs() + 1).log() + functional.softplus(x * 30, beta=2),
    "activations": lambda x, y: functional.silu(x) + functional.leaky_relu(y, 0.2) + x.sigmoid() * y.tanh() + x.relu(),
    "clamps": lambda x, y: x.clamp(-0.5, 0.5) + y.clamp(min=0) + y.clamp(max=0.3),
    "extremes": lambda x, y: torch.minimum(x, y) * torch.maximum(x, -y) + torch.minimum(x, x),
    "choices": lambda x, y: (
        torch.where(torch.logical_and(x > 0, y <= 0), x, y[0].detach()) + x.masked_fill(y < 0, 2.0) + y * (x >= 1)
    ),
    "softmax": lambda x, y: x.softmax(0) + y.softmax(-1),
    "sums": lambda x, y: x.sum(0) + y.mean(-1, keepdim=True) + x.mean() + (x * y).sum((0, 1)),
    "layer norm": lambda x, y: functional.layer_norm(x, (40,)) * y,
    "products": lambda x, y: functional.linear(x, y, x.sum(1)).T @ (x @ y.T) + (x.T @ y)[:6, :6].T,
    "batched products": lambda x, y: x.view(6, 5, 8) @ y.view(6, 5, 8).transpose(1, 2),
    "heads": lambda x, y: x.view(2, 3, 4, 10).transpose(1, 2) @ y.view(2, 3, 4, 10).permute(0, 2, 3, 1),
    "joins": lambda x, y: torch.stack([torch.cat([x, y[:, :0], y], 1), torch.cat([y, x], -1)], -1),
    "parts": lambda x, y: x[1:-1, -3:] * y.detach()[-2, :3] + y[:4, 7:10],
    "picked rows": lambda x, y: x.detach().index_select(1, torch.tensor([3, 0, 3])) * y[:, :3] + x[:, :3],
    "splits": lambda x, y: x.chunk(3, 1)[2] * y.split([12, 28], 1)[0] + y.unbind(1)[3][:, None],
    "broadcasts": lambda x, y: x[:1].expand(6, 40) * y[:, :1].expand(6, 40) + torch.ones(6, 40),
    "constants": lambda x, y: x * torch.arange(40) + torch.tensor([2.0]) * y + torch.zeros_like(x),
    "recurrent": recurrent,
    "double backward": penalty,
    "in place": in_place,
}
LEFT_TO_TORCH = {
    "unknown": lambda x, y: ((x * 2).T.cumsum(0).sin() * y.T).flatten(),
    "options": lambda x, y: (
        torch.addmm(x[:, :6], x, y.T, beta=2) + x[:, ::2].sum() + x.div(2, rounding_mode="floor")[0, 0]
    ),
    "indices": lambda x, y: x.gather(1, y.argmax(1, keepdim=True)) + y.max(1).values,
    "doubles": lambda x, y: (x.double() * y).float(),
    "images": lambda x, y: functional.conv2d(x.view(2, 3, 5, 8), y[:, :12].reshape(6, 3, 2, 2)).relu().flatten(1),
}


@pytest.mark.parametrize("name", [*TRANSLATED, *LEFT_TO_TORCH])
def test_replay_matches_torch(name):
    torch.manual_seed(0)
    x, y = (torch.randn(6, 40, requires_grad=True) for _ in range(2))

    def compute():
        result = {**TRANSLATED, **LEFT_TO_TORCH}[name](x, y)
        weights = torch.linspace(-1, 2, result.numel()).view(result.shape)
        return [result, *torch.autograd.grad((result * weights).sum(), [x, y])]

    with Tracer() as tracer:
        recorded = compute()
    values = [tracer.value_of(each) for each in recorded]
    replayed = [torch.empty(each.shape) for each in recorded]
    program = Program(values, replayed, threads=1)
    for _ in range(2):
        x.detach().normal_()
        y.detach().normal_()
        program()
        torch.testing.assert_close(replayed, compute(), rtol=1e-3, atol=1e-4)
    in_torch = [node.operator for node in tracer.graph.needed_for(values) if node.in_torch]
    assert bool(in_torch) == (name in LEFT_TO_TORCH), in_torch


def test_repeated_and_unused_work_is_dropped_and_transposes_are_folded():
    x, weight = torch.randn(4, 3), torch.randn(5, 3)
    with Tracer() as tracer:
        x.exp()
        result = functional.linear(x, weight).T * functional.linear(x, weight).T
    assert [node.operator for node in tracer.graph.needed_for([tracer.value_of(result)])] == ["Gemm", "Mul"]
