"""lit_s2s beside its peers: ``python -m benchmarks --help``."""
