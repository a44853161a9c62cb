"""Work for a plain Lightning Trainer on some number of devices: ``python on_ranks.py DEVICES FOLDER PRETRAINED``."""

import sys
from pathlib import Path

import torch
from helpers import DOCUMENTS, PAIRS, VARIANTS, Gradients, trainer, variant
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from lit_s2s import NerModule, Seq2SeqModule, TextDataModule


def run(devices, folder, base):
    def train(task, records, val, **arguments):
        torch.manual_seed(0)
        data = TextDataModule(records, val, batch_size=3, eval_batch_size=1)
        callbacks = [kept := Gradients(), *arguments.pop("callbacks", ())]
        trainer(devices=devices, callbacks=callbacks, **arguments).fit(task, data)
        return {"gradients": kept.steps, "scores": task.scores}

    results = {}
    for name in VARIANTS:
        task, records = variant(name)
        results[name] = train(task, records, records[:5])
        task.save(folder / name)
        assert (folder / name / "config.json").exists()  # on every rank
    for name in ("unilm-nezha", "crf", "seq2seq-t5"):
        task, records = variant(name, optim={"fgm": 0.5, "ema": 0.9, "layer_decay": 0.8, "freeze_layers": 0})
        results[f"{name} with every option"] = train(task, records, records, accumulate_grad_batches=2)

    for module, records, size in ((NerModule, DOCUMENTS, 1), (Seq2SeqModule, PAIRS, 3)):
        callbacks = [ModelCheckpoint(folder / "kept", module.__name__, "val/loss"), EarlyStopping("val/loss")]
        arguments = {"callbacks": callbacks, "enable_checkpointing": True}
        results[f"pretrained {module.__name__}"] = train(module(base), records, records[:size], **arguments)

    task = Seq2SeqModule(base, max_target_length=4)
    right = task.predict([PAIRS[0]["source"]], min_length=2)[0]["prediction"]
    task.decode = task.decode.updated({"min_length": 2})
    five = [{**PAIRS[0], "target": right}] + [{**pair, "target": "龘"} for pair in PAIRS[1:5]]
    trainer(devices=devices).validate(task, TextDataModule(val=five, eval_batch_size=1), verbose=False)
    results["one right in five"] = {"scores": task.scores}
    return results if task.global_rank == 0 else None


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    if results := run(int(sys.argv[1]), folder, sys.argv[3]):
        torch.save(results, folder / "results.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
