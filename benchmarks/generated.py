"""Random weights and generated text in the shapes of the real ones, so that the benchmarks can run offline."""

import json
import random
import string
import sys
from pathlib import Path

from benchmarks import inputs as i

_HAN = [chr(0x4E00 + number) for number in range(5000)]


def write_all(folder: Path) -> None:
    """The data sets in ``data``, the pretrained models under their hub ids, and the recipes' models."""
    _write_data(folder / "data", random.Random(0))
    _write_models(folder)


def _write_data(folder: Path, rng: random.Random) -> None:
    def text(median: int, spread: float) -> str:
        return "".join(rng.choices(_HAN, k=max(round(median * rng.lognormvariate(0, spread)), 4)))

    def write(name: str, content: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")

    def lines(records: list[dict[str, object]]) -> str:
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)

    types = ("LOC", "ORG", "PER")
    sentences = [{"text": text(40, 0.55), "entities": [[1, 4, rng.choice(types)]]} for _ in range(2300)]
    write("people_daily/example.dev", lines(sentences))
    write("csl_title_3k/train.json", lines([{"source": text(190, 0.35), "target": text(19, 0.3)} for _ in range(3000)]))
    write("classical_novels/三国演义.txt", "，".join(text(6, 0.3) for _ in range(35_000)))


def _write_models(folder: Path) -> None:
    import torch
    import transformers

    import lit_s2s
    from lit_s2s.tokenization.subwords import train_bpe

    torch.manual_seed(0)
    bert, gpt2 = folder / i.BERT, folder / i.GPT2
    transformers.BertForPreTraining(transformers.BertConfig(vocab_size=21128)).save_pretrained(bert)
    tokens = ["[PAD]", *(f"[unused{number}]" for number in range(1, 100)), "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    tokens += [*string.punctuation, "，", *(chr(0x4E00 + number) for number in range(20_000))]
    tokens += [f"##{number}" for number in range(21128 - len(tokens))]
    (bert / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")

    transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).save_pretrained(gpt2)
    transformers.PreTrainedTokenizerFast(tokenizer_object=train_bpe(_HAN, 400), eos_token="</s>").save_pretrained(gpt2)

    lit_s2s.Seq2SeqModule(bert, max_length=i.SOURCE_LENGTH).save(folder / "csl_title")
    tagger = lit_s2s.NerModule(bert, labels=["LOC", "ORG", "PER"])
    tagger.configure_model()
    tagger.head.emit.bias.data[0] = 1  # most tokens are in no entity
    tagger.save(folder / "resume")


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
