# @package _global_
# lit-s2s train -m sweep=optuna "optim.lr=tag(log,interval(1e-5,2e-4))" hydra.sweeper.n_trials=20
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: ${direction:${checkpoint.monitor}}
    n_trials: 10
    n_jobs: 1
    max_failure_rate: 1.0
    sampler:
      seed: 0
      n_startup_trials: 5
