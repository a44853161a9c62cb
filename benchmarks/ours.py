"""lit_s2s at its defaults. Training goes through ``train.py``'s own entry point, loader and Trainer."""

import json
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks import inputs as i
from benchmarks.exports import exported, lit_s2s
from benchmarks.worker import Bench
from lit_s2s import Predictor
from lit_s2s.cli import main


def _jsonl(path: Path, records: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def _train(
    bench: Bench, records: Iterable[dict[str, Any]], *settings: str, precision: str | None = None, steps: int = 1
) -> None:
    from lit_s2s.training.callbacks.steps import CountInSteps

    tokens = 0

    def between_steps(callback: Any, trainer: Any, task: Any, batch: Any, index: int) -> None:
        nonlocal tokens
        if trainer.global_step and (trainer.global_step - 1) % (steps * bench.work) == 0:
            bench.lap(tokens)
            tokens = 0
        tokens += batch.step_tokens

    CountInSteps.on_train_batch_start = between_steps  # type: ignore[assignment, method-assign]
    folder = Path(tempfile.mkdtemp())
    sys.argv[1:] = [f"data.train={_jsonl(folder / 'train.jsonl', records)}", f"output_dir={folder / 'run'}"]
    sys.argv += ["trainer.devices=1", "trainer.max_epochs=1000", "trainer.limit_val_batches=0"]
    sys.argv += ["trainer.enable_checkpointing=false", f"trainer.precision={precision or bench.precision}", *settings]
    main.train()


def ner(bench: Bench, *settings: str, precision: str | None = None) -> None:
    records, size = (record.to_json() for record in i.sentences(bench)), f"data.batch_size={i.NER_BATCH}"
    _train(bench, records, "task=ner", size, *settings, precision=precision, steps=i.NER_STEPS)


def ner_float32(bench: Bench) -> None:
    ner(bench, precision="32-true")


def ner_compiled(bench: Bench) -> None:
    ner(bench, "model.compile_layers=true")


def unilm(bench: Bench) -> None:
    lengths = f"data.max_length={i.SOURCE_LENGTH}", f"data.max_target_length={i.TITLE_LENGTH}"
    records = (record.to_json() for record in i.abstracts(bench))
    _train(bench, records, f"data.batch_size={i.TITLE_BATCH}", *lengths, steps=i.LM_STEPS)


def mlm(bench: Bench) -> None:
    sizes = f"data.batch_size={i.MLM_BATCH}", f"data.max_length={i.MLM_LENGTH}"
    _train(bench, [{"text": i.novel(bench)}], "task=mlm", *sizes, steps=i.LM_STEPS)


def clm(bench: Bench) -> None:
    sizes = f"data.batch_size={i.CLM_BATCH}", f"data.max_length={i.CLM_LENGTH}"
    _train(bench, [{"text": i.novel(bench)}], "task=clm", f"model.pretrained={i.GPT2}", *sizes)


def nezha(bench: Bench) -> None:
    """BERT's weights under NEZHA's positions, which cost the same as NEZHA's own."""
    lengths = f"data.max_length={i.NEZHA_SOURCE}", f"data.max_target_length={i.NEZHA_TARGET}"
    settings = f"data.batch_size={i.NEZHA_BATCH}", "model.config.positions=relative"
    _train(bench, i.long_pairs(bench), *settings, *lengths, precision="32-true")


_NO_PENALTIES = {"no_repeat_ngram": 0, "copy_bias": 0.0, "length_penalty": 1.0}  # as the peers decode


def _predictor(bench: Bench, recipe: str, precision: str) -> Any:
    return Predictor(bench.output / recipe, device="auto", precision=precision)


def _titles(bench: Bench, precision: str, beams: int) -> None:
    model, sources = _predictor(bench, "csl_title", precision), i.sources_of_titles(bench)

    def step(batch: list[str]) -> int:
        return len(model.predict(batch, beams=beams, max_length=i.TITLE_LENGTH, **_NO_PENALTIES))

    bench.repeat(step, sources[:2], lambda number: [sources])


def greedy(bench: Bench) -> None:
    _titles(bench, bench.precision, 1)


def beams(bench: Bench) -> None:
    _titles(bench, "32-true", 3)


def beams_int8(bench: Bench) -> None:
    _titles(bench, "int8", 3)


def _one_title(bench: Bench) -> None:
    model, sources = _predictor(bench, "csl_title", "32-true"), [record.source for record in i.abstracts(bench)[:6]]
    bench.repeat(lambda source: len(model.predict(source, beams=1, **_NO_PENALTIES)), sources[0], lambda _: sources)


def drafted_title(bench: Bench) -> None:
    _one_title(bench)


def undrafted_title(bench: Bench) -> None:
    from lit_s2s.decoding import predict

    predict.DraftingDecoder = lambda decoder, source: decoder
    _one_title(bench)


def _entities(bench: Bench, model: Any) -> None:
    texts = i.texts_to_predict(bench)
    sizes = {text: len(model.processor.tokenizer.encode(text).ids) + 2 for text in texts}
    bench.repeat(lambda batch: sum(sizes[row["text"]] for row in model.predict(batch)), texts[:8], lambda _: [texts])


def entities(bench: Bench) -> None:
    _entities(bench, _predictor(bench, "resume", bench.precision))


def entities_float32(bench: Bench) -> None:
    _entities(bench, _predictor(bench, "resume", "32-true"))


def entities_int8(bench: Bench) -> None:
    _entities(bench, _predictor(bench, "resume", "int8"))


def entities_int8_in_new_tensors(bench: Bench) -> None:
    from lit_s2s.nn.prepacked import Int8Layer

    del Int8Layer.after_attention
    entities_int8(bench)


def entities_student(bench: Bench) -> None:
    _entities(bench, _predictor(bench, "student", "int8"))


def _export(bench: Bench, recipe: str = "resume") -> Any:
    return Predictor(exported(bench.output, recipe, "onnx", "--int8"))


def entities_onnx(bench: Bench) -> None:
    _entities(bench, _export(bench))


def entities_onnx_unbatched(bench: Bench) -> None:
    model = _export(bench)
    model.engine.scales_each_sequence = False
    _entities(bench, model)


def entities_onnx_student(bench: Bench) -> None:
    _entities(bench, _export(bench, "student"))


def _one_text(bench: Bench, model: Any) -> None:
    texts = i.short_texts(bench)
    bench.repeat(lambda text: len(model.predict(text)), texts[0], lambda number: texts)


def one_text_onnx(bench: Bench) -> None:
    _one_text(bench, _export(bench))


def one_text_int8(bench: Bench) -> None:
    _one_text(bench, _predictor(bench, "resume", "int8"))


def one_text_float32(bench: Bench) -> None:
    _one_text(bench, _predictor(bench, "resume", "32-true"))


def _cold_start(bench: Bench, model: Path) -> None:
    text = i.short_texts(bench)[0]
    bench.repeat(lambda _: lit_s2s("predict", model, "--text", text).count("\n"), None, lambda number: range(2))


def cold_start_onnx(bench: Bench) -> None:
    _cold_start(bench, exported(bench.output, "resume", "onnx", "--int8"))


def cold_start_torch(bench: Bench) -> None:
    _cold_start(bench, bench.output / "resume")


def _predict_command(bench: Bench, count: int) -> None:
    """With a tiny model, so that reading, batching and writing are most of the time and memory."""
    from lit_s2s import NerModule

    folder = Path(tempfile.mkdtemp())
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    task = NerModule(None, config=sizes, tokenizer={"path": i.BERT}, labels=["LOC"])
    task.configure_model()
    task.head.emit.bias.data[0] = 1
    task.save(folder / "model")
    texts = [record.text for record in i.sentences(bench)]

    def step(records: int) -> int:
        path = folder / f"{records}.jsonl"
        if not path.exists():
            _jsonl(path, ({"text": texts[number % len(texts)]} for number in range(records)))
        sys.argv[1:] = ["predict", str(folder / "model"), "--input", str(path), "--output", str(folder / "out")]
        main.main()
        return records

    bench.repeat(step, 100, lambda number: [count * bench.work])


def predict_few(bench: Bench) -> None:
    _predict_command(bench, 2000)


def predict_many(bench: Bench) -> None:
    _predict_command(bench, 20_000)
