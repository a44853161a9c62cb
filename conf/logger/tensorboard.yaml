kind: tensorboard # other keys go to Lightning's TensorBoardLogger
