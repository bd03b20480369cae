"""One site that fine-tunes distilgpt2 on a text file of its own. The model downloads by name.

    pip install transformers
    wzfl server --clients 2 --rounds 10 &
    python fine_tune_gpt2.py --name a --text a.txt &
    python fine_tune_gpt2.py --name b --text b.txt

The output layer is tied to the embedding, so it travels once. With --last-blocks the rest of the
model is frozen, and does not travel in the rounds at all.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from wzfl_client.torch import join

PRETRAINED = "distilbert/distilgpt2"
CONTEXT, BATCH, HELD_OUT = 64, 2, 8


def train(server: str, name: str, text: Path, steps: int, last_blocks: int | None) -> None:
    tokenizer = AutoTokenizer.from_pretrained(PRETRAINED)
    tokens = torch.tensor(tokenizer.encode(text.read_text("utf-8-sig"), verbose=False))
    if len(tokens) < (least := (HELD_OUT + BATCH) * CONTEXT):
        raise SystemExit(f"{text} has {len(tokens)} tokens: give a text of at least {least}")
    passages = tokens.unfold(0, CONTEXT, CONTEXT)
    held_out, training = passages[:HELD_OUT], passages[HELD_OUT:]

    model = AutoModelForCausalLM.from_pretrained(PRETRAINED).train()
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    if last_blocks:
        model.requires_grad_(False)
        model.transformer.h[-last_blocks:].requires_grad_(True)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    torch.manual_seed(0)

    def loss_on(batch: torch.Tensor) -> torch.Tensor:
        batch = batch.to(model.device)
        return model(batch, labels=batch).loss

    for step in join(server, model, name, evaluate=lambda _: {"loss": loss_on(held_out)}):
        total = 0.0
        for rows in torch.randint(len(training), (steps, BATCH)):
            optimizer.zero_grad()
            loss = loss_on(training[rows])
            loss.backward()
            optimizer.step()
            total += loss.item()
        step.send(weight=len(training), metrics={"loss": total / steps})

    prompt = held_out[:1, :8].to(model.device)
    print(tokenizer.decode(model.eval().generate(prompt, max_new_tokens=20)[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7700")
    parser.add_argument("--name", required=True)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=4, help="local steps a round")
    parser.add_argument("--last-blocks", type=int, help="train only this many of the 6 blocks")
    train(**vars(parser.parse_args()))
