import copy
import math

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def network(torch):
    blocks = torch.nn.Sequential(
        *(torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.LayerNorm(16)) for _ in range(3))
    )
    return torch.nn.ModuleDict({"first": torch.nn.Linear(16, 16), "blocks": blocks})


def test_the_hill_estimator(torch):
    from curate.training.temperature import hill_alpha

    rotation = torch.linalg.qr(torch.randn(20, 8)).Q
    weight = rotation @ torch.diag(2 ** torch.arange(8.0)).sqrt()
    assert [hill_alpha(each) for each in (weight, 7 * weight, weight.T, weight[:, :, None])] == pytest.approx(
        [1.9618] * 4, abs=1e-4
    )
    assert math.isnan(hill_alpha(torch.zeros(8, 8))) and math.isnan(hill_alpha(torch.eye(8)))


def test_both_maps(torch):
    from curate.training import TempBalance

    def factors(alphas, **options):
        model = network(torch)
        balance = TempBalance(model, torch.optim.SGD(model.parameters()), **options)
        return list(balance.factors_for(dict(enumerate(alphas))).values())

    assert factors([3.1, 3, 2.9]) == pytest.approx([1.7024, 1, 0.5874], abs=1e-4)
    assert factors([3.1, 3, 2.9], below=2) == pytest.approx([1.7024, 1, 0.5874**2], abs=1e-4)
    assert factors([2, 3, 6, math.nan], map="linear") == [0.5, 0.75, 1.5, 1] and factors([2, 2], map="linear") == [1, 1]


def test_each_block_moves_by_its_factor_on_top_of_the_schedule(torch):
    from curate.training import TempBalance

    model = network(torch)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule, balance = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5), TempBalance(model, optimizer, every=2)
    for step in range(4):
        before = {name: each.detach().clone() for name, each in model.named_parameters()}
        for each in model.parameters():
            each.grad = torch.randn_like(each)
        optimizer.step(), schedule.step()
        for name, each in model.named_parameters():
            factor = balance.factors.get(name[:8], 1)
            assert torch.allclose(before[name] - each, 0.1 * 0.5**step * factor * each.grad, atol=1e-6)
    assert len(optimizer.param_groups) == 1 and len(set(balance.factors.values())) == 3


def test_a_resumed_run_equals_an_unbroken_one(torch):
    from curate.training import TempBalance

    def train(steps, state=None):
        torch.manual_seed(0)
        model, inputs = network(torch), torch.randn(9, 16)
        parts = [
            model,
            optimizer := torch.optim.AdamW(model.parameters(), 0.05),
            TempBalance(model, optimizer, every=4),
        ]
        for part, saved in zip(parts, state or (), strict=False):
            part.load_state_dict(saved)
        for _ in range(steps):
            model["blocks"](model["first"](inputs))[:, 0].sum().backward(), optimizer.step(), optimizer.zero_grad()
        return copy.deepcopy([part.state_dict() for part in parts])

    whole, resumed = train(10), train(4, train(6))
    assert whole[2] == resumed[2] and all(torch.equal(whole[0][name], resumed[0][name]) for name in whole[0])
