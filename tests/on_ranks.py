"""Work for a plain Lightning Trainer on some number of devices: ``python on_ranks.py DEVICES FOLDER PRETRAINED``."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import DOCUMENTS, PAIRS, VARIANTS, At, Gradients, new_run, terminate, trainer, variant
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from safetensors.torch import load_file
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

from lit_s2s import NerModule, Seq2SeqModule, ShardedStrategy, TextDataModule
from lit_s2s.distributed import all_gather_objects, unsharded
from lit_s2s.errors import InputError, Stopped


def run(devices, folder, base):
    def train(task, records, val, **arguments):
        torch.manual_seed(0)
        data = TextDataModule(records, val, batch_size=3, eval_batch_size=1)
        callbacks = [kept := Gradients(), *arguments.pop("callbacks", ())]
        trainer(devices=devices, callbacks=callbacks, **arguments).fit(task, data)
        return {"gradients": kept.steps, "scores": task.scores}

    results = {}
    for name in ["crf"] if devices == 2 else VARIANTS:  # two devices run them all under FSDP, below
        task, records = variant(name)
        results[name] = train(task, records, records[:5])
        task.save(folder / name)
        assert (folder / name / "config.json").exists()  # on every rank
    if task.global_rank == 0:  # after a save on one rank alone, the others still wait for the next
        task.save(folder / "alone")
        time.sleep(1)
    task.save(folder / "together")
    assert (folder / "together" / "config.json").exists()

    for name in ("unilm-nezha", "crf", "seq2seq-t5"):
        task, records = variant(
            name, optim={"fgm": 0.5, "rdrop": 1.0, "ema": 0.9, "layer_decay": 0.8, "freeze_layers": 0}
        )
        results[f"{name} with every option"] = train(task, records, records, accumulate_grad_batches=2)

    for name, strategy in (("simbert", "DDP"), ("crf", "DDP"), ("crf", "FSDP")):
        task, records = variant(name, lora={"rank": 2})
        sharding = {"strategy": ShardedStrategy()} if devices > 1 and strategy == "FSDP" else {}
        key = f"{name} with LoRA under {strategy}"
        results[key] = train(task, records, records, accumulate_grad_batches=2, **sharding)
        task.save(folder / key)
        results[key]["merged"] = load_file(folder / key / "model.safetensors")["backbone.layers.0.up.weight"]

    for name in VARIANTS if devices < 3 else ():
        task, records = variant(name, activation_checkpointing=True)
        sharding = {"strategy": ShardedStrategy()} if devices > 1 else {}
        results[f"{name} under FSDP"] = train(task, records, records[:5], gradient_clip_val=1.0, **sharding)
        assert devices == 1 or task.backbone.word_embeddings.to_local().shape[0] < len(task.backbone.word_embeddings)
        if name in ("unilm-bert", "crf", "seq2seq-t5"):  # three batches, so one rank has a filler
            data = TextDataModule(test=records[:3], predict=records[:3], eval_batch_size=1)
            task.trainer.test(task, data, verbose=False)
            predicted = sum(all_gather_objects(sum(map(len, task.trainer.predict(task, data)))))
            results[f"{name} tested after FSDP"] = {"scores": task.scores, "predicted": predicted}
    if devices == 2:
        with pytest.raises(InputError, match="on every rank"):
            task.predict(records)

    # A model that is large enough for the oneDNN linear layer and the chunked loss.
    for strategy in ("DDP", "FSDP") if devices < 3 else ():
        task, records = variant(
            "unilm-bert", {"vocab_size": 150_000, "intermediate_size": 16_384, "initializer_range": 0.02}
        )
        sharding = {"strategy": ShardedStrategy()} if devices > 1 and strategy == "FSDP" else {}
        long = [{"source": record["source"], "target": "好" * 150} for record in records[:3]]
        task.max_target_length = 151
        results[f"large under {strategy}"] = train(task, long, long, limit_val_batches=0, **sharding)["gradients"][0][
            "lm_head.bias"
        ]

    if devices > 1:  # shards of equal size, of unequal size, and empty ones
        mesh = init_device_mesh("cpu", (devices,))
        for whole in (torch.arange(rows * 2.0).view(rows, 2) for rows in range(1, 7)):
            assert torch.equal(unsharded(distribute_tensor(whole, mesh, [Shard(0)])), whole)

    task, records = variant("mlm")
    data = TextDataModule(records * 9, records, batch_size=6)
    data.prepare(task, ["train", "val"])
    task.processor.block_example = counted = Mock(wraps=task.processor.block_example)
    trainer(devices=devices, limit_val_batches=0, max_steps=4).fit(task, data)
    assert counted.call_count == 4 * 6 // devices  # each rank masks only its own blocks

    # One run that changes its strategy, and then its accumulation, each time that it is stopped.
    for stop, settings in ((3, {}), (5, {"strategy": "fsdp"}), (None, {"accumulate_grad_batches": 2})):
        changed = settings | {"devices": devices} if devices > 1 else {}
        run = new_run("crf", folder / "run", batch_size=3, dropout=0, max_epochs=3, **changed)
        if devices > 1:
            run.trainer.strategy._launcher = None  # the ranks are running already
        if stop and devices > 1:
            run.trainer.callbacks.append(At(stop, terminate if os.environ.get("LOCAL_RANK") == "1" else lambda: None))
        with torch.autograd.profiler.profile() as profile, suppress(Stopped):
            run.trainer.fit(run.task, run.data, ckpt_path=run.last if run.saved else None)
        collectives = {event.name for event in profile.function_events if event.name.startswith("c10d::")}
        assert devices == 1 or "c10d::allreduce_" in collectives
        assert not [name for name in collectives if "coalesced" in name]  # in gloo, they can corrupt the heap
        assert run.trainer.global_step == (stop if stop and devices > 1 else 9)
    results["resumed"] = {"scores": run.best.evaluation.scores, "losses": run.history.series("train/loss")}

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
