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
    # SLURM_NTASKS is also set in a batch script or a shell that holds the allocation, and has started nothing.
    is_task = "SLURM_PROCID" in os.environ and os.environ.get("ENVIRONMENT") != "BATCH"
    processes = int(os.environ.get("SLURM_STEP_NUM_TASKS") or (is_task and os.environ.get("SLURM_NTASKS")) or 1)
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES") or os.environ.get("SLURM_NNODES") or 1)
    return Launch("SLURM", nodes, processes // nodes) if processes > 1 else None


def is_first_rank() -> bool:
    launch = launched_as()
    names = ("LOCAL_RANK", "NODE_RANK") if launch is None else ("RANK" if launch.by == "torchrun" else "SLURM_PROCID",)
    return all(os.environ.get(name, "0") == "0" for name in names)
