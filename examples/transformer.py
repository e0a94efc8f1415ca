"""The RMSNorm operator in place of a transformer's norm layers: eager, compiled and exported."""

import copy

import torch
from rmsnorm import rmsnorm
from torch import nn
from torch.export import Dim

WIDTH, HEADS, EPS = 16, 2, 1e-6


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH, EPS) for _ in range(2))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(self.norms[1](x))


class KernelNorm(nn.Module):
    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return rmsnorm(x.flatten(0, -2), self.weight, EPS).view(x.shape)


def with_our_norms(model: nn.Sequential) -> nn.Sequential:
    model = copy.deepcopy(model)
    for block in model:
        block.norms = nn.ModuleList(KernelNorm(norm.weight) for norm in block.norms)
    return model


def output_and_gradients(model: nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
    y = model(x)
    parameters = [parameter for _, parameter in sorted(model.named_parameters())]
    return [y, *torch.autograd.grad(y.square().mean(), [x, *parameters])]


def main(backend: str = "inductor") -> None:
    torch.manual_seed(0)
    reference = nn.Sequential(Block(), Block())
    for block in reference:
        for norm in block.norms:
            nn.init.uniform_(norm.weight, 0.5, 1.5)
    model = with_our_norms(reference)
    inputs = [torch.randn(*sizes, WIDTH, requires_grad=True) for sizes in [(3, 5), (4, 7)]]

    sizes = (Dim.DYNAMIC, Dim.DYNAMIC, Dim.STATIC)
    exported = torch.export.export(model, (inputs[0],), dynamic_shapes=[sizes])
    forms = {
        "eager": model,
        "compiled": torch.compile(model, fullgraph=True, dynamic=True, backend=backend),
        "exported": exported.module(),
    }
    for name, form in forms.items():
        for x in inputs:
            expected = output_and_gradients(reference, x)
            torch.testing.assert_close(output_and_gradients(form, x), expected)
        print(f"the {name} model agrees with torch")


if __name__ == "__main__":
    main()
