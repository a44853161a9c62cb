"""What each of our CPU kernels is worth: one layer's forward and backward pass, with and without it."""

from contextlib import nullcontext

from benchmarks import inputs as i
from benchmarks.worker import Bench
from lit_s2s import hardware
from lit_s2s.nn import kernels
from lit_s2s.nn.backbones.config import EncoderConfig
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.packing import Packed
from lit_s2s.processing.base import Tokens


def ours(bench: Bench, autocast: bool = True) -> None:
    """Batches have the lengths of People's Daily."""
    encoder = Encoder(EncoderConfig(vocab_size=2, num_hidden_layers=1)).train()
    batches = [
        encoder.pack([Tokens([1] * len(record.text), range(len(record.text))) for record in records])
        for records in i.in_turn(i.sentences(bench), i.NER_BATCH, 8 * bench.work, 0)
    ]

    def step(packed: Packed) -> int:
        with bench.autocast() if autocast else nullcontext():
            hidden = encoder.encode(packed)
        hidden.sum().backward()
        encoder.zero_grad()
        return len(packed.ids)

    bench.repeat(step, batches[0], lambda number: batches)


def torch_dropout(bench: Bench) -> None:
    kernels._uses_pool = lambda x: False
    ours(bench)


def ours_float32(bench: Bench) -> None:
    ours(bench, autocast=False)


def torch_linear(bench: Bench) -> None:
    hardware.HAS_ONEDNN = False
    ours_float32(bench)


def torch_attention(bench: Bench) -> None:
    hardware.has_fused_attention_dropout = lambda device_type: True
    ours(bench)
