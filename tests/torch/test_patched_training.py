"""A patched model among the things that people train with."""

import huggingface_hub
import peft
import pytest
import torch
import transformers
from torch import distributed
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.attention import SDPBackend, sdpa_kernel

import membench
from membench._torch.patch.calls import within
from models import assert_alike, distance, model_of, padding, pair_of, tokens, trained
from support import ROOT


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("family", ["Llama", "GPT2"])
def test_checkpointing(family, is_reentrant, place, monkeypatch):
    monkeypatch.setattr("membench._torch.patch.products._LEAST_FLOPS", 0)
    plain, patched, _ = pair_of(family, place)
    patched.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    ids = tokens(place)
    assert_alike(trained(patched, ids, padding(ids)), trained(plain, ids, padding(ids)))


def test_dropout_is_on_only_in_training_and_a_checkpoint_draws_it_again(place):
    plain, patched, _ = pair_of("GPT2", place, attn_pdrop=0.5)
    ids, runs = tokens(place), []
    for prepare in (patched.train, patched.gradient_checkpointing_enable):
        prepare()
        torch.manual_seed(0)
        runs.append(trained(patched, ids))
    assert_alike(*runs)
    assert distance(runs[0][1], trained(plain.eval(), ids)[1]) > 0.1
    assert_alike(trained(patched.eval(), ids), trained(plain, ids))


def test_deterministic_mode_gets_torch_s_attention_in_both_passes_of_a_checkpoint(
    place, monkeypatch
):
    _, patched, patch = pair_of("GPT2", place, attn_pdrop=0.1)
    patched.gradient_checkpointing_enable({"use_reentrant": True})
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    trained(patched, tokens(place))
    assert [n for reason, n in patch.fallbacks.items() if "deterministic" in reason] == [4]


@pytest.mark.parametrize("is_patched_first", [False, True])
@pytest.mark.parametrize("family", ["Llama", "GPT2"])
def test_lora(family, is_patched_first, place, monkeypatch):
    def adapted(model):
        torch.manual_seed(0)
        targets = ["c_attn", "c_fc"] if family == "GPT2" else ["q_proj", "v_proj", "down_proj"]
        settings = {"init_lora_weights": False, "fan_in_fan_out": family == "GPT2"}
        config = peft.LoraConfig("CAUSAL_LM", target_modules=targets, **settings)
        return peft.get_peft_model(model, config)

    monkeypatch.setattr("membench._torch.patch.products._LEAST_FLOPS", 0)
    plain, patched, ids = adapted(model_of(family, place)), model_of(family, place), tokens(place)
    patch = membench.patch(patched) if is_patched_first else None
    patched = adapted(patched)
    patch = patch or membench.patch(patched)
    assert len(patch.swapped) == 13
    assert set(patch.left_alone.values()) == (set() if is_patched_first else {"it is an adapter"})
    assert_alike(trained(patched, ids), trained(plain, ids))
    patched.generate(input_ids=ids, max_new_tokens=2)
    assert patch.fallbacks["it has adapters; merge them first"] == 1
    patched.merge_and_unload().generate(ids, max_new_tokens=2)
    assert patch.fallbacks["it has adapters; merge them first"] == 1


@pytest.mark.parametrize("family", ["Qwen3", "GPT2"])
def test_torch_compile_makes_one_graph_once(family, place):
    plain, patched, _ = pair_of(family, place, num_hidden_layers=1)
    patched.loss_type = "ForCausalLM"  # GPT-2 would log that it has none, which breaks the graph
    counter = CompileCounterWithBackend("aot_eager" if place == "cpu" else "inductor")
    compiled = torch.compile(patched, backend=counter, fullgraph=True)
    for seed in range(2):
        ids = tokens(place, seed=seed)
        got = compiled(ids, labels=ids)
        got.loss.backward()
    patched.zero_grad()
    compiled(ids, labels=ids).loss.backward()
    gradients = torch.cat([x.grad.flatten() for x in patched.parameters()])
    assert_alike([got.loss, got.logits.flatten(0, 1), gradients], trained(plain, ids))
    assert counter.frame_count == 1
    assert "membench.attention" in counter.graphs[0].code
    assert_alike(trained(compiled, ids, padding(ids)), trained(plain, ids, padding(ids)))


@pytest.fixture
def one_rank(place):
    backend = "gloo" if place == "cpu" else "nccl"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize("finds_unused", [False, True])
def test_ddp(finds_unused, place, one_rank):
    plain, patched, _ = pair_of("GPT2", place)
    wrapped = torch.nn.parallel.DistributedDataParallel(
        patched, find_unused_parameters=finds_unused
    )
    for seed in range(2):
        ids = tokens(place, seed=seed)
        assert_alike(trained(wrapped, ids), trained(plain, ids))


@pytest.mark.parametrize("is_patched_first", [False, True])
def test_fsdp2(is_patched_first, place, one_rank):
    plain, patched, ids = model_of("Llama", place), model_of("Llama", place), tokens(place)
    patch = membench.patch(patched) if is_patched_first else None
    for module in (*patched.model.layers, patched):
        fully_shard(module, mesh=init_device_mesh(place, (1,)), reshard_after_forward=True)
    patch = patch or membench.patch(patched)
    loss, logits, gradients = trained(patched, ids)
    assert_alike([loss, logits, gradients.full_tensor()], trained(plain, ids))
    assert (len(patch.swapped), patch.left_alone, [*patch.fallbacks.values()]) == (13, {}, [1])


def test_trainer(place, tmp_path):
    plain, patched, patch = pair_of("Llama", place, torch.float32)
    rows = [{"input_ids": ids, "labels": ids} for ids in tokens("cpu", 12)]
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 3}
    quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
    settings = {"bf16": True, "use_cpu": place == "cpu", "learning_rate": 0.01}
    arguments = transformers.TrainingArguments(tmp_path, **sizes, **quiet, **settings)
    losses = []
    for model in (patched, plain):
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        trained_loss = trainer.train().training_loss
        assert not patch.fallbacks or model is plain
        losses.append([trained_loss, trainer.evaluate(rows)["eval_loss"]])
    assert losses[0] == pytest.approx(losses[1], rel=0.005)
    patch.undo()
    patched(ids := tokens(place), labels=ids).loss.backward()  # through accelerate's wrapper
    assert "Swapped 0 modules" in str(patch)


def _losses(family, seed, backend=SDPBackend.MATH, is_patched=False, is_exact=False):
    """Of 200 steps on the manual's bytes. If exact, a float32 copy finds the gradients."""
    text = b"".join(path.read_bytes() for path in sorted(ROOT.glob("docs/*.md")))
    windows = torch.tensor([*text], device="cuda").unfold(0, 256, 1)
    sizes = {"hidden_size": 256, "vocab_size": 256, "initializer_range": 0.02}
    model = model_of(family, "cuda", torch.float32 if family == "GPT2" else torch.bfloat16, **sizes)
    patch = membench.patch(model) if is_patched else None
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-3, fused=True), []
    draws = torch.Generator().manual_seed(seed)
    for starts in torch.randint(len(windows), (200, 16), generator=draws).cuda():
        batch = dict.fromkeys(("input_ids", "labels"), windows[starts])
        is_cast = family == "GPT2" and not is_exact
        with sdpa_kernel(backend), torch.autocast("cuda", torch.bfloat16, is_cast):
            if is_exact:
                wide = {name: x.float() for name, x in model.named_parameters()}
                loss = torch.func.functional_call(model, wide, kwargs=batch).loss
            else:
                loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    assert not (patch and (patch.left_alone or patch.fallbacks))
    return torch.stack(losses)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["Llama", "GPT2"])
def test_200_steps_stay_near_the_plain_and_the_exact_losses(family):
    """Training is chaotic, so one order of the batches says little."""
    ways = {}, {"backend": SDPBackend.FLASH_ATTENTION}, {"is_patched": True}, {"is_exact": True}
    plain, flash, ours, exact = (
        torch.stack([_losses(family, seed, **way) for seed in range(3)]) for way in ways
    )
    gap = torch.nn.functional.l1_loss
    print(f"from plain: patched {gap(ours, plain):.4f}, flash {gap(flash, plain):.4f}")
    print(f"from exact: patched {gap(ours, exact):.4f}, plain {gap(plain, exact):.4f}")
    assert (ours[:, -1] < 0.6 * ours[:, 0]).all()
    assert gap(ours, plain) < 3 * gap(flash, plain)
    assert gap(ours, exact) < 2 * gap(plain, exact)


def _is_online(name):
    """A download would retry for a minute."""
    try:
        return huggingface_hub.file_exists(name, "config.json")
    except Exception:
        return False


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_weights(name, place):
    try:
        where = {"local_files_only": not _is_online(name)}
        words = transformers.AutoTokenizer.from_pretrained(name, **where)
        plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32", **where)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {str(error).splitlines()[0]}")
    ids = words("One, two, three, four, five, six, seven,", return_tensors="pt").input_ids.to(place)
    exact = trained(plain.to(place), ids)
    theirs = trained(plain.bfloat16(), ids)
    patch = membench.patch(plain)
    assert not patch.left_alone
    with within(is_trial=True):  # so that the loss is fused
        ours = trained(plain, ids)
    for got, rival, expected in zip(ours[1:], theirs[1:], exact[1:], strict=True):
        assert distance(got, expected) < 2 * distance(rival, expected)
    assert distance(ours[0], exact[0]) < 0.05
    text = words.decode(plain.generate(ids, max_new_tokens=3, do_sample=False)[0, -3:])
    assert text == " eight, nine"
    assert not any("host" in reason or "replay" in reason for reason in patch.fallbacks)
