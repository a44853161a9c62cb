kind: mlflow # other keys go to Lightning's MLFlowLogger
experiment_name: lit_s2s
