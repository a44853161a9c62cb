# lit_s2s/schema.py has each setting's default. lit-s2s train --help prints them all.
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
             lit-s2s train model=nezha data.train=titles.jsonl trainer.devices=2

      -m runs one job for each combination of comma-separated values. docs/configuration.md explains every key.

      $APP_CONFIG_GROUPS
      $CONFIG
