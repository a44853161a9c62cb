# lit_s2s/schema.py has each setting's default. lit-s2s train --cfg job prints them all.
defaults:
  - shared_defaults
  - _self_
  - model: bert
  - task: seq2seq # after model, so that a task can bring its own default model
  - tokenizer: auto
  - trainer: null
  - logger: null
  - experiment: null
  - sweep: null

output_dir: runs/${now:%Y-%m-%d_%H-%M-%S}

hydra:
  help:
    template: |
      Train a model. With no data.train, run a demo on generated data.

      usage: lit-s2s train [CONFIG.yaml] [-m] [KEY=VALUE ...]
             lit-s2s train task=ner data.train=train.bio data.val=dev.bio output_dir=runs/ner

      What to learn, and from what
        task=seq2seq                 or ner, classify, relation, embed, simbert, mlm, clm, span_corruption
        data.train=FILE              a file, folder or glob; lit-s2s inspect FILE shows how it is read
        data.val=FILE                by default, 5% of the training data is held out
        data.test=FILE               is scored once, with the best model
        data.fields.ROLE=NAME        if a column's name is not recognised, as in data.fields.text=review
        data.max_length=512          tokens in an input; ner and relation read longer ones in windows

      The model to start from
        model=bert                   or roberta, wobert, nezha, roformer, t5, mt5, t5_pegasus, bart, gpt2, auto
        model.pretrained=NAME        a hub id or a folder, such as an earlier run's model; null is from scratch
        distill.teacher=MODEL        a trained model, for a smaller and faster one to learn from
        model.lora.rank=N            trains small adapters in place of the model's own weights
        model.config.KEY=VALUE       any setting of the architecture, as in model.config.num_hidden_layers=4

      How to train
        trainer.max_epochs=3         or trainer.max_steps=N; any argument of Lightning's Trainer works
        data.batch_size=32           records in one optimizer step, over all devices
        optim.lr=5e-5                the peak learning rate
        experiment=thorough          a better score, in three to four times the time
        checkpoint.patience=N        early stopping, after this many validations with no gain
        trainer.devices=N            by default, all GPUs
        trainer.accumulate_grad_batches=N   splits each step to save memory, with the same result

      The run
        output_dir=runs/<time>       gets model/, metrics.json and report.html
        resume=true                  continues the run in output_dir

      -m runs one job for each combination of comma-separated values, as in -m optim.lr=2e-5,5e-5.
      --cfg job prints every key with its value, and docs/configuration.md in the repository explains them.
