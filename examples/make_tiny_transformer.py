"""Make tiny_transformer.onnx: a two-layer text encoder with seeded random weights."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS, CLASSES = 256, 128, 32, 4, 2, 3


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key = nn.Linear(WIDTH, WIDTH)
        self.value = nn.Linear(WIDTH, WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, mask):
        batch, seq, _ = x.shape
        query, key, value = (
            layer(x).reshape(batch, seq, HEADS, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(2, 3) / (WIDTH // HEADS) ** 0.5 + mask
        return self.out((scores.softmax(-1) @ value).transpose(1, 2).reshape(batch, seq, WIDTH))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x, mask):
        x = x + self.attention(self.attention_norm(x), mask)
        return x + self.down(F.gelu(self.up(self.mlp_norm(x))))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(POSITIONS, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, input_ids, attention_mask):
        x = self.tokens(input_ids) + self.positions(torch.arange(input_ids.shape[1]))
        mask = (1 - attention_mask[:, None, None, :].float()) * -10000
        for layer in self.layers:
            x = layer(x, mask)
        return self.head(self.norm(x)[:, 0])


if __name__ == "__main__":
    torch.manual_seed(0)
    model = Classifier().eval()
    with torch.no_grad():  # as after training, no two weights are equal
        for parameter in model.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
    ids = torch.randint(VOCABULARY, (2, 5))
    text = {0: "batch", 1: "seq"}
    torch.onnx.export(
        model,
        (ids, torch.ones_like(ids)),
        Path(__file__).with_name("tiny_transformer.onnx"),
        input_names=["input_ids", "attention_mask"],
        output_names=["logits"],
        dynamic_axes={"input_ids": text, "attention_mask": text, "logits": {0: "batch"}},
        opset_version=14,
        dynamo=False,
    )
