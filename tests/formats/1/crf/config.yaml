output_dir: crf
resume: true
seed: 0
optim:
  lr: 0.01
checkpoint: {}
trainer:
  accelerator: cpu
  max_epochs: 20
  log_every_n_steps: 2
  gradient_clip_val: 1.0
  num_sanity_val_steps: 0
  check_val_every_n_epoch: 20
