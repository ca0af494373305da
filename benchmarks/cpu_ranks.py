"""ultralytics' multi-GPU launch on two CPU processes, for machines without two GPUs."""

import os
import sys
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.parallel import DistributedDataParallel


def end_rank() -> None:
    """Exit with the other rank, and without the interpreter's clean-up, in which gloo may abort."""
    sys.stdout.flush()
    torch.distributed.barrier()
    os._exit(0)


class OnTwoCpuRanks:
    """Goes before a trainer among a class's bases. The ranks talk through gloo, on loopback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.world_size, self.ddp = 2, "LOCAL_RANK" not in os.environ

    def train(self) -> None:
        super().train()  # type: ignore[misc]
        if not self.ddp:
            end_rank()

    def _setup_ddp(self) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo")

    def _setup_train(self) -> None:
        wrap = DistributedDataParallel.__init__

        def without_devices(*args: Any, device_ids: Any, **kwargs: Any) -> None:
            wrap(*args, **kwargs)

        with patch.object(DistributedDataParallel, "__init__", without_devices):
            super()._setup_train()  # type: ignore[misc]

    def final_eval(self) -> None:
        """Skip the last validation, which asks for a GPU. That of each epoch still runs."""
