"""Writes a tiny random NEZHA and its outputs, with the last transformers line that has the model.

python -m venv /tmp/nezha && /tmp/nezha/bin/pip install torch transformers==4.57.1
/tmp/nezha/bin/python tests/references/make_nezha.py
"""

from pathlib import Path

import torch
import transformers
from safetensors.torch import save_file

assert transformers.__version__ == "4.57.1"
folder = Path(__file__).parent / "nezha"
torch.manual_seed(0)
config = transformers.NezhaConfig(
    vocab_size=40,
    hidden_size=16,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=24,
    max_position_embeddings=256,
)
model = transformers.NezhaForMaskedLM(config).eval()
with torch.no_grad():
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter) * 0.3)  # so that no bias is zero and no norm is the identity
    ids = torch.randint(5, 40, (3, 200))
    mask = (torch.arange(200) < torch.tensor([[200], [131], [9]])).long()
    segments = (torch.arange(200) >= torch.tensor([[150], [70], [4]])).long()
    hidden = model.nezha(ids, mask, segments).last_hidden_state
    seen = segments.cumsum(1)
    unilm = (seen[:, None, :] <= seen[:, :, None]) * mask[:, None, :]
    logits = model.cls(model.nezha(ids, unilm, segments).last_hidden_state)
model.save_pretrained(folder)
outputs = {"ids": ids, "mask": mask, "segments": segments, "hidden": hidden, "unilm_logits": logits}
save_file(outputs, folder.parent / "nezha_outputs.safetensors")
