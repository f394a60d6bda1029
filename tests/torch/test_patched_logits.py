"""With labels, a patched model's logits are made only for a caller who reads them."""

import copy
import io

import pytest
import torch
from torch.nn import functional

import membench
from models import WORDS, assert_alike, model_of, pair_of, tokens, trained


def test_they_are_not_made_for_the_loss_or_for_a_cast(place):
    _, patched, patch = pair_of("Llama", place)
    output = patched(ids := tokens(place), labels=ids)
    output.loss.backward()
    wide = output.logits.float().detach()
    assert (wide.shape, wide.dtype, wide.device) == ((3, 40, WORDS), torch.float32, ids.device)
    assert not patch.fallbacks


def test_they_are_those_of_the_weights_before_the_optimizer_s_step(place):
    plain, patched, patch = pair_of("GPT2", place)
    output = patched(ids := tokens(place), labels=ids)
    output.loss.backward()
    torch.optim.SGD(patched.parameters(), 100).step()
    patch.undo()
    assert_alike([output.logits], [plain(ids).logits])


def test_a_second_loss_of_them_has_its_gradient(place):
    class Doubling(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: 2 * x)

    def gradients(model):
        output = model(ids := tokens(place), labels=ids)
        logits = output.logits
        logits.view(-1, WORDS)[:, 5] = 0
        again = functional.cross_entropy(logits.view(-1, WORDS).float(), ids.flatten())
        (output.loss + again + Doubling.apply(logits).square().mean()).backward()
        return [again, logits[..., 4:6], model.lm_head.weight.grad, model.model.norm.weight.grad]

    plain, patched, _ = pair_of("Llama", place)
    assert_alike(gradients(patched), gradients(plain))


@pytest.mark.parametrize("way", ["hook", "retain_grad", "autograd.grad"])
def test_the_loss_s_gradient_passes_through_them_for_one_who_asks(way, place):
    def gradients(model):
        output = model(ids := tokens(place), labels=ids)
        if way == "autograd.grad":
            return torch.autograd.grad(output.loss, [output.logits, model.lm_head.weight])
        if way == "hook":
            output.logits.register_hook(lambda grad: grad * ids[..., None])
        else:
            output.logits.retain_grad()
        output.loss.backward()
        return [model.model.norm.weight.grad] + [output.logits.grad for _ in range(way != "hook")]

    plain, patched, _ = pair_of("Llama", place)
    assert_alike(gradients(patched), gradients(plain))


def test_they_can_be_read_in_every_way(place):
    _, patched, _ = pair_of("Llama", place)
    logits = patched(ids := tokens(place), labels=ids).logits.detach()
    values, file = logits.clone(), io.BytesIO()
    torch.save(logits, file)
    file.seek(0)
    wide = logits.float().cpu().numpy()
    for found in (logits.tolist(), wide, torch.load(file), copy.deepcopy(logits)):
        assert torch.equal(torch.as_tensor(found).to(values), values)
    assert torch.equal(torch.from_dlpack(logits), values)
    assert repr(logits) == repr(values)
    with pytest.raises(RuntimeError, match=r"clone\(\) them first"):
        logits.transpose_(0, 1)


def test_a_batch_may_be_accumulated_in_parts(place):
    plain, patched, patch = pair_of("Llama", place)
    ids = tokens(place, 4)
    for part in ids.chunk(2):
        patched(part, labels=part, num_items_in_batch=ids[:, 1:].numel()).loss.backward()
    gradients = torch.cat([x.grad.flatten() for x in patched.parameters()])
    assert_alike([gradients], trained(plain, ids)[2:])
    assert not patch.fallbacks


def _smoothed(logits, labels, vocab_size=WORDS):
    rows = logits.float().view(-1, WORDS)
    return functional.cross_entropy(rows, labels.flatten(), label_smoothing=0.3, ignore_index=7)


def _capped(logits, labels, **_):
    return _smoothed(torch.tanh(logits), labels)


def _weighted(logits, labels, **_):
    weights = torch.arange(WORDS, device=labels.device).float()
    return functional.cross_entropy(logits.float().view(-1, WORDS), labels.flatten(), weights)


@pytest.mark.parametrize(("loss", "reads"), [(_smoothed, 0), (_capped, 1), (_weighted, 1)])
def test_a_loss_of_the_user_s_own(loss, reads, place):
    plain = model_of("Llama", place)
    plain.loss_function = loss
    patch = membench.patch(patched := copy.deepcopy(plain))
    assert_alike(*([model(ids := tokens(place), labels=ids).loss] for model in (patched, plain)))
    assert (len(patch.fallbacks), patch.left_alone, len(ids)) == (reads, {}, 3)
