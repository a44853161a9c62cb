"""What a launcher's variables say of this process. Known before torch is imported."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    by: str
    nodes: int
    devices: int  # on each node


def launched_as() -> Launch | None:
    """The shape of the job, if torchrun or srun has started this process as one of several."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        processes, local = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
        return Launch("torchrun", processes // local, local) if processes > 1 else None
    processes, nodes = (int(os.environ.get(name, 1)) for name in ("SLURM_NTASKS", "SLURM_NNODES"))
    is_shell = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return Launch("SLURM", nodes, processes // nodes) if processes > 1 and not is_shell else None


def is_first_rank() -> bool:
    return all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"))
