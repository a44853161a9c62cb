# lit-s2s-lightning fit --config examples/lightning.yaml --data.train train.bio --data.val dev.bio
seed_everything: 0

model:
  class_path: lit_s2s.NerModule # or any other task's module
  init_args:
    pretrained: google-bert/bert-base-chinese
    head: crf
    optim:
      lr: 5.0e-5

data:
  batch_size: 32 # over all devices
  max_length: 256

trainer:
  max_epochs: 3
  default_root_dir: runs
