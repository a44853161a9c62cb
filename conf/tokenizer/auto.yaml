# The checkpoint's own; from scratch, the kind that the architecture goes with, trained on the data.
kind: auto
