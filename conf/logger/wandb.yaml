kind: wandb # other keys go to Lightning's WandbLogger
project: lit_s2s
