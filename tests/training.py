"""Compares an op's results and gradients with float64's, and with torch's own errors."""

import torch

import membench
import references

NARROW = [torch.float32, torch.float16, torch.bfloat16]


def draw(*shape, dtype, offset=0, device="cuda"):
    """`offset` elements off a pack's boundary."""
    room = torch.randn(torch.Size(shape).numel() + offset, device=device).to(dtype)
    return room[offset:].view(shape)


def is_smooth(value):
    return torch.is_tensor(value) and value.is_floating_point()


def step(function, inputs, grads, fixed=(), **options):
    """The results, and then the gradients of all floats but those at the `fixed` places."""
    inputs = [
        x.detach().requires_grad_(k not in fixed) if is_smooth(x) else x
        for k, x in enumerate(inputs)
    ]
    results = function(*inputs, **options)
    results = results if isinstance(results, tuple) else (results,)
    if grads is None:
        generator = torch.Generator(results[0].device).manual_seed(1)
        # bfloat16 holds these, so that every dtype gets the same.
        grads = [
            torch.randn(x.shape, generator=generator, device=x.device).bfloat16().half()
            for x in results
        ]
    grads = [grad.to(x.dtype) for grad, x in zip(grads, results, strict=True)]
    tracked = [x for x in inputs if is_smooth(x) and x.requires_grad]
    return [*(x.detach() for x in results), *torch.autograd.grad(results, tracked, grads)]


def faults(op, *inputs, grads=None, **options):
    """Where our largest error is over twice torch's, and over the largest value's last place."""
    reference, kept = getattr(references, op), [x.clone() for x in inputs if x is not None]
    wide = [x.double() if is_smooth(x) else x for x in inputs]
    exact = step(reference, wide, grads, **options)
    ours, torchs = (step(f, inputs, grads, **options) for f in (getattr(membench, op), reference))
    assert all(map(torch.equal, kept, (x for x in inputs if x is not None)))
    assert [(x.shape, x.dtype) for x in ours] == [(x.shape, x.dtype) for x in torchs]
    found = []
    for index, (got, rival, truth) in enumerate(zip(ours, torchs, exact, strict=True)):
        own, theirs = (float((x - truth).abs().max()) for x in (got, rival))
        place = torch.finfo(got.dtype).eps * float(truth.abs().max())
        if not own <= max(2 * theirs, place):
            found.append(
                f"{tuple(inputs[0].shape)} #{index}: {own:.2g} for {theirs:.2g}, {place:.2g}"
            )
    return found
