import copy
import math

import pytest
import torch

import membench
from membench import optim

gpu = pytest.mark.gpu
PAIRS = [(optim.Adam, torch.optim.Adam), (optim.AdamW, torch.optim.AdamW)]


def parameters(sizes=(5, 3000), dtype=torch.float32, device="cuda"):
    torch.manual_seed(0)
    return [torch.randn(size, device=device).to(dtype).requires_grad_() for size in sizes]


def take_steps(optimizer, count, first=0, like=None):
    """Gradients depend on the step alone. Every third parameter misses every other step."""
    params = [param for group in optimizer.param_groups for param in group["params"]]
    for step in range(first, first + count):
        torch.manual_seed(step)
        for index, param in enumerate(params):
            grad = torch.randn(param.shape, device=param.device).to(like or param.dtype)
            param.grad = None if index % 3 == 2 and step % 2 else grad.to(param.dtype)
        optimizer.step()


def everything(optimizer):
    params = [param for group in optimizer.param_groups for param in group["params"]]
    moments = [[optimizer.state[p][key] for p in params] for key in ("exp_avg", "exp_avg_sq")]
    return [
        torch.cat([t.detach().double().flatten() for t in arrays]) for arrays in (params, *moments)
    ]


@gpu
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weight_decay": 0.1, "lr": 0.01, "eps": 0.1},
        {"maximize": True, "betas": (0.0, 0.5)},
        {"amsgrad": True, "betas": (0.9, 0.5)},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_the_error_is_at_most_twice_torch_s(ours, theirs, dtype, options):
    sizes = [0, 1, 7, 1023, 1024, 1025, 2048, 50_001, (), *range(1, 200)]
    options = {"eps": 1e-4} | options  # less would vanish in torch's float16
    mine, torchs = (kind(parameters(sizes, dtype), **options) for kind in (ours, theirs))
    exact = theirs(
        [p.detach().double().requires_grad_() for p in parameters(sizes, dtype)], **options
    )
    for optimizer in (mine, torchs, exact):
        take_steps(optimizer, 6, like=dtype)
    for got, rival, truth in zip(
        everything(mine), everything(torchs), everything(exact), strict=True
    ):
        assert (got - truth).abs().max() <= 2 * (rival - truth).abs().max()
    assert [s["step"].item() for s in mine.state.values()] == [
        s["step"].item() for s in exact.state.values()
    ]


@gpu
def test_misaligned_channels_last_and_mixed_parameters():
    def build(kind):
        torch.manual_seed(0)
        flat = torch.randn(9000, device="cuda")
        image = torch.randn(8, 6, 5, 5, device="cuda").contiguous(memory_format=torch.channels_last)
        params = [flat[1:4001], flat[4003:8999], image, torch.randn(99, device="cuda").bfloat16()]
        optimizer = kind([{"params": params[:1], "lr": 0.1}, {"params": params[1:]}])
        take_steps(optimizer, 4)
        return flat, image, params[-1]

    for got, expected in zip(build(optim.AdamW), build(torch.optim.AdamW), strict=True):
        torch.testing.assert_close(got, expected)


def train(kind, scaler=None, steps=200):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)
    ).cuda()
    x = torch.randn(256, 16, device="cuda")
    y = x[:, :3].sum(1, keepdim=True).sin()
    groups = [
        {"params": model[0].parameters(), "weight_decay": 0.01},
        {"params": model[2].parameters()},
    ]
    optimizer = kind(groups, lr=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    scaler = scaler or torch.amp.GradScaler(enabled=False)
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = (model(x) - y).square().mean()
        scaler.scale(loss).backward()
        if scaler.is_enabled() and step % 7 == 3:
            model[2].bias.grad[0] = math.inf
        if step % 5 == 0:
            scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        losses.append(loss.item())
    return losses, optimizer, model


@gpu
@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_a_small_model_trains_to_the_same_loss(ours, theirs):
    losses, expected = train(ours)[0], train(theirs)[0]
    assert losses[-1] < losses[0] / 10
    assert losses[-1] == pytest.approx(expected[-1], rel=0.01)


@gpu
def test_a_grad_scaler_unscales_and_skips():
    (losses, optimizer, model), (expected, _, twin) = (
        train(kind, torch.amp.GradScaler(), 30) for kind in PAIRS[0]
    )
    assert losses == pytest.approx(expected, rel=1e-3)
    assert {state["step"].item() for state in optimizer.state.values()} == {26}
    torch.testing.assert_close(model[0].weight.grad, twin[0].weight.grad, rtol=1e-2, atol=1e-5)


@gpu
@pytest.mark.parametrize(
    "options", [{}, {"fused": True}, {"amsgrad": True, "betas": (0.9, 0.5)}], ids=str
)
@pytest.mark.parametrize("pair", [*PAIRS, *(pair[::-1] for pair in PAIRS)])
def test_state_dicts_go_both_ways(pair, options):
    first = pair[0](parameters(), lr=0.05, weight_decay=0.1, **options)
    take_steps(first, 3)
    second = pair[1]([p.detach().clone().requires_grad_() for p in first.param_groups[0]["params"]])
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    third = copy.deepcopy(second)
    for optimizer in (first, second, third):
        take_steps(optimizer, 3, first=3)
    torch.testing.assert_close(everything(second), everything(first), rtol=1e-5, atol=1e-6)
    torch.testing.assert_close(everything(third), everything(second), rtol=0, atol=0)


@gpu
def test_a_step_never_waits_allocates_nothing_and_can_be_captured():
    mine, theirs = (kind(parameters()) for kind in PAIRS[0])
    for optimizer in (mine, theirs):
        take_steps(optimizer, 1)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda._sleep(200_000_000)
    mine.step()
    assert not torch.cuda.current_stream().query()
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        mine.step()
    theirs.step()
    for _ in range(3):
        graph.replay()
        theirs.step()
    torch.testing.assert_close(everything(mine), everything(theirs), rtol=1e-5, atol=1e-6)


@gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_captured_step_follows_a_scheduler(dtype):
    lr = torch.tensor(0.1, dtype=dtype, device="cuda")
    mine, theirs = (
        optim.AdamW(parameters(), lr, weight_decay=1),
        torch.optim.AdamW(parameters(), 0.1, weight_decay=1),
    )
    schedules = [torch.optim.lr_scheduler.ExponentialLR(each, 0.5) for each in (mine, theirs)]
    for optimizer in (mine, theirs):
        take_steps(optimizer, 1)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        mine.step()
    for _ in range(3):
        for one in (*(schedule.step for schedule in schedules), graph.replay, theirs.step):
            one()
    torch.testing.assert_close(everything(mine), everything(theirs), rtol=1e-5, atol=1e-6)


@gpu
@pytest.mark.parametrize("kind", [torch.Tensor.cpu, float])
def test_state_that_was_put_in_place_with_its_count_on_the_host(kind):
    theirs = torch.optim.Adam(parameters())
    take_steps(theirs, 3)
    mine = optim.Adam(copies := copy.deepcopy(theirs.param_groups[0]["params"]))
    for param, state in zip(copies, copy.deepcopy([*theirs.state.values()]), strict=True):
        mine.state[param] = state | {"step": kind(state["step"])}
    for optimizer in (mine, theirs):
        take_steps(optimizer, 2, first=3)
    torch.testing.assert_close(everything(mine), everything(theirs), rtol=1e-5, atol=1e-6)


@gpu
def test_a_fully_sharded_model(tmp_path):
    from torch.distributed.fsdp import fully_shard

    def trained(kind):
        torch.manual_seed(0)
        model = fully_shard(torch.nn.Linear(16, 8, device="cuda"))
        optimizer = kind(model.parameters(), lr=0.1, amsgrad=True)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(4, 16, device="cuda")).square().sum().backward()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        assert type(optimizer.state[model.weight]["exp_avg"]) is type(model.weight)
        return [param.full_tensor() for param in model.parameters()]

    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        torch.testing.assert_close(*map(trained, PAIRS[1]))
    finally:
        torch.distributed.destroy_process_group()


def with_grad(tensor, grad=None):
    tensor.grad = torch.ones_like(tensor) if grad is None else grad
    return tensor


@gpu
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda good: with_grad(torch.ones(3)), membench.DeviceError, "needs a CUDA GPU"),
        (lambda good: with_grad(good.detach().double()), TypeError, "float64"),
        (lambda good: with_grad(good.detach() * 1j), TypeError, "complex64"),
        (lambda good: with_grad(good.detach() + 1, good.detach().to_sparse()), TypeError, "sparse"),
        (lambda good: with_grad(good.detach().repeat(2)[::2]), ValueError, "not contiguous"),
        (lambda good: with_grad(good.detach()[1:]), ValueError, "overlap"),
    ],
)
def test_a_refused_step_changes_nothing(make, error, message):
    old, new = parameters()
    optimizer = optim.Adam([old])
    take_steps(optimizer, 1)
    optimizer.add_param_group({"params": [with_grad(new), make(old)]})
    before = copy.deepcopy([old, new, optimizer.state_dict()["state"]])
    with pytest.raises(error, match=message):
        optimizer.step()
    torch.testing.assert_close([old, new, optimizer.state_dict()["state"]], before, rtol=0, atol=0)


@gpu
def test_a_shared_gradient_is_refused_only_if_it_would_be_unscaled_twice():
    first, second = parameters((64, 64))
    first.grad = second.grad = torch.ones_like(first)
    optimizer = optim.Adam([first, second])
    optimizer.step()
    optimizer.grad_scale = torch.full((), 4.0, device="cuda")
    optimizer.found_inf = torch.zeros((), device="cuda")
    with pytest.raises(ValueError, match="one grad and one grad overlap"):
        optimizer.step()
    assert first.grad.eq(1).all()


@pytest.mark.parametrize(
    "option",
    [
        {"lr": torch.ones(2)},
        {"differentiable": True},
        {"lr": -1},
        {"eps": math.nan},
        {"betas": (0.9, 1.0)},
        {"weight_decay": -0.1},
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", [optim.Adam, optim.AdamW])
def test_options_are_refused_by_name(kind, option):
    params, (name,) = parameters(device="cpu"), option
    with pytest.raises(ValueError, match=name):
        kind(params, **option)
    with pytest.raises(ValueError, match=name):
        kind([{"params": params} | option])
    optimizer = kind(params)
    saved = optimizer.state_dict()
    saved["param_groups"][0] |= option
    with pytest.raises(ValueError, match=name):
        optimizer.load_state_dict(saved)
    assert optimizer.state_dict() == kind(params).state_dict()


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_defaults_are_torch_s(ours, theirs):
    params = parameters(device="cpu")
    assert ours(params).state_dict() == theirs(params).state_dict()


def test_a_step_on_the_host_needs_a_gpu_and_one_with_no_gradients_does_nothing():
    optimizer = membench.optim.Adam(parameters(device="cpu"))
    assert optimizer.step(lambda: 7) == 7
    with pytest.raises(membench.DeviceError, match="needs a CUDA GPU"):
        take_steps(optimizer, 1)
    assert not optimizer.state
