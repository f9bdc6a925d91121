"""Holds the ready-made nets, with their publishers' weights, to transformers, timm and tokenizers.

python published_models.py [--only NAME...]

It needs those packages and minitrain's, and downloads the weights.
"""

import argparse
import contextlib
import random
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import timm
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download

import minitrain

MODELS = minitrain.PREFIX / "share/minitrain/models"
HOMES = {
    "gpt2": "openai-community/gpt2",
    "vit": "google/vit-base-patch16-224",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
}
PROMPT = "The best way to find a bug in a training run is"


def tool(name, *words):
    done = subprocess.run([minitrain.PREFIX / "bin" / name, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def weights(name):
    return hf_hub_download(HOMES[name], "model.safetensors")


def peer(name):
    if name == "gpt2":
        quiet = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
        return transformers.AutoModelForCausalLM.from_pretrained(HOMES[name], **quiet)
    if name == "vit":
        return transformers.AutoModelForImageClassification.from_pretrained(HOMES[name])
    return timm.create_model(f"hf_hub:{HOMES[name]}", pretrained=True)


def batch(name, seed):
    draw = np.random.default_rng(seed)
    if name == "gpt2":
        ids = draw.integers(0, 50257, (2, 71))
        return {"ids": ids[:, :-1], "label": ids[:, 1:]}
    pixels = draw.normal(size=(4, 3, 224, 224)).astype(np.float32)
    return {"data": pixels, "label": draw.integers(0, 1000, 4)}


def logits_of(model, inputs):
    result = model(torch.tensor(inputs))
    return getattr(result, "logits", result)


def logits(name):
    inputs = next(iter(batch(name, 0).values()))
    net = minitrain.Network(MODELS / name / "deploy.prototxt", weights(name), device="cpu")
    with torch.no_grad():
        gap = np.abs(
            net.forward(inputs)["logits"] - logits_of(peer(name).eval(), inputs).numpy()
        ).max()
    return gap < 1e-3, f"the logits differ by at most {gap:.1e}"


def tuning(name):
    """The net for fine-tuning, with an Input in place of its data layers."""
    lines = (MODELS / name / "train_val.prototxt").read_text().splitlines()
    first, shapes = batch(name, 0), ""
    for array in first.values():
        shapes += f"shape {{ dim: {list(array.shape)} }} "
    lines[2:4] = [f'layer {{ type: "Input" top: {list(first)} input_param {{ {shapes}}} }}']
    text = "\n".join(lines).replace('"next"', '"label"')
    # With the statistics of so small a batch, ResNet-50 is chaotic: within seven steps PyTorch's own
    # losses in f32 and f64 are 5e-3 apart. So it keeps the stored ones.
    frozen = name == "resnet50"
    if frozen:
        text = text.replace("batch_norm_param {", "batch_norm_param { use_global_stats: true")
    Path("net.prototxt").write_text(text)
    solver = {"type": "AdamW", "base_lr": 2e-5, "weight_decay": 0.01, "lr_policy": "fixed"}
    trainer = minitrain.Trainer(solver, "net.prototxt", weights=weights(name), device="cpu")

    model = peer(name).train(not frozen)
    groups = [{"params": [], "weight_decay": 0.01}, {"params": [], "weight_decay": 0}]
    for key, tensor in model.named_parameters():
        groups[tensor.ndim < 2 or key.endswith(("cls_token", "position_embeddings"))][
            "params"
        ].append(tensor)
    optimizer, gaps = torch.optim.AdamW(groups, lr=2e-5), []
    for step in range(10):
        inputs, labels = batch(name, step % 3).values()
        scores = logits_of(model, inputs)
        loss = torch.nn.functional.cross_entropy(
            scores.flatten(0, -2), torch.tensor(labels).flatten()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        gaps.append(abs(trainer.step([inputs, labels]) - loss.item()))
    return max(gaps) < 1e-3, f"ten losses differ by at most {max(gaps):.1e}"


def generation():
    file = hf_hub_download(HOMES["gpt2"], "tokenizer.json")
    tokenizer, model = tokenizers.Tokenizer.from_file(file), peer("gpt2").eval()
    ids, ours, theirs = torch.tensor([tokenizer.encode(PROMPT).ids]), [], []
    for _ in range(3):
        start = time.perf_counter()
        made = model.generate(ids, max_new_tokens=50, do_sample=False, pad_token_id=0)
        theirs.append(time.perf_counter() - start)
        done = tool(
            *("mini_generate", "--model", MODELS / "gpt2/deploy.prototxt", "--device=cpu"),
            *("--weights", weights("gpt2"), "--prompt", PROMPT, "--tokens=50", "--temperature=0"),
        )
        ours.append(float(re.search(r"50 tokens in (\S+) s", done.stderr)[1]))
    same = done.stdout == tokenizer.decode(made[0].tolist()) + "\n"
    return same, f"50 greedy tokens take {min(ours):.2f} s, and {min(theirs):.2f} s in transformers"


def mixed_text():
    """Prose, code, white space of each kind, and letters from all over Unicode 14."""
    draw = random.Random(1)
    prose = "".join(
        p.read_text(errors="ignore") for p in sorted(Path("/usr/share/games/fortunes").glob("*.u8"))
    )
    code = Path(random.__file__).read_text()
    ranges = [(0xA0, 0x52F), (0x900, 0x97F), (0x2000, 0x206F), (0x3040, 0x9FFF), (0x1F600, 0x1F64F)]
    odd = [
        " ",
        "  ",
        "\t",
        "\r\n",
        "\n\n",
        "\x85",
        "\xa0",
        "'s",
        "'LL",
        "123",
        "<|endoftext|>",
        " <mask>",
    ]
    parts = []
    while sum(map(len, parts)) < 2_200_000:
        for source in (prose, code):
            start = draw.randrange(len(source))
            parts.append(source[start : start + draw.randrange(3000)])
        for _ in range(60):
            first, last = draw.choice(ranges)
            parts += [
                draw.choice(odd),
                *(chr(draw.randint(first, last)) for _ in range(draw.randrange(5))),
            ]
    return "".join(parts)


def tokens(home):
    file = hf_hub_download(home, "tokenizer.json")
    tokenizer, text = tokenizers.Tokenizer.from_file(file), mixed_text()
    if "Smol" in home:  # which has no token for some bytes
        text = "".join(c for c in text if c >= " " or c in "\t\r\n")
    Path("text").write_bytes(text.encode())
    out = home.replace("/", "_")
    tool("mini_data", "text", "text", "--tokenizer", file, "--test-share=0", "--out", out)
    ours = np.fromfile(f"{out}/train.tokens", "<u2", offset=16).tolist()
    same = ours == tokenizer.encode(text, add_special_tokens=False).ids
    return same, f"{len(ours)} ids of {len(text.encode())} bytes"


def main():
    checks = {f"{name} {c.__name__}": partial(c, name) for c in (logits, tuning) for name in HOMES}
    checks["gpt2 generation"] = generation
    for home in (HOMES["gpt2"], "FacebookAI/roberta-base", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        checks[f"{home} tokens"] = partial(tokens, home)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=[""], help="parts of the checks' names")
    wanted, failed = parser.parse_args().only, 0
    with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
        for name, check in checks.items():
            if any(part in name for part in wanted):
                passed, words = check()
                failed += not passed
                print(f"{'ok  ' if passed else 'FAIL'} {name}: {words}", flush=True)
    print(f"{failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
