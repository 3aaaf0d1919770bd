"""One rank of DDP on Gloo, paced as `yoke bench` is, with no optimizer step.

It takes its rank and its peers from torchrun's variables, and logs each step to rankN.jsonl. It has
the model's parameters but not its buffers, which DDP would broadcast before every step.
"""

import argparse
import json
import os
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

Layer = list[tuple[int, ...]]  # The shapes of its parameters.

BUCKET_MB = 5
CHECKPOINT = Path("checkpoint.pt")
# The blocks in each stage, a block's kernels, and how much wider its last convolution is.
RESNETS = {"resnet18": ((2, 2, 2, 2), (3, 3), 1), "resnet50": ((3, 4, 6, 3), (1, 3, 1), 4)}


def conv_norm(inputs: int, outputs: int, kernel: int) -> list[Layer]:
    return [[(outputs, inputs, kernel, kernel)], [(outputs,), (outputs,)]]


def layer_shapes(model: str) -> list[Layer]:
    if model == "tiny":
        return [*conv_norm(3, 16, 3), *conv_norm(16, 32, 3), [(10, 32), (10,)]]
    stages, kernels, expansion = RESNETS[model]
    layers, channels = conv_norm(3, 64, 7), 64
    for stage, blocks in enumerate(stages):
        width = 64 << stage
        for _ in range(blocks):
            widths = [channels, *[width] * (len(kernels) - 1), width * expansion]
            for index, kernel in enumerate(kernels):
                layers += conv_norm(widths[index], widths[index + 1], kernel)
            if channels != widths[-1]:
                layers += conv_norm(channels, widths[-1], 1)
            channels = widths[-1]
    return [*layers, [(1000, channels), (1000,)]]


class Pace:
    """Waits run to deadlines, so what the host does between them adds no time if it fits."""

    def __init__(self, layer_s: float) -> None:
        self.layer_s = layer_s
        self.idle_at = 0.0

    def begin(self) -> None:
        self.idle_at = time.monotonic()

    def compute(self, share: float) -> None:
        self.idle_at += share * self.layer_s
        time.sleep(max(0, self.idle_at - time.monotonic()))


class PacedLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, pace: Pace, *parameters: Tensor) -> Tensor:
        ctx.pace, ctx.shapes = pace, [parameter.shape for parameter in parameters]
        pace.compute(1 / 3)
        return x.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        ctx.pace.compute(2 / 3)
        return gradients[0], None, *(gradients[0].expand(shape) for shape in ctx.shapes)


class PacedModel(nn.Module):
    def __init__(self, model: str, step_s: float) -> None:
        super().__init__()
        self.layers = [[nn.Parameter(torch.ones(s)) for s in one] for one in layer_shapes(model)]
        self.registered = nn.ParameterList(one for layer in self.layers for one in layer)
        self.pace = Pace(step_s / len(self.layers))

    def forward(self, x: Tensor) -> Tensor:
        self.pace.begin()
        for layer in self.layers:
            x = PacedLayer.apply(x, self.pace, *layer)  # type: ignore[no-untyped-call]
        return x


def save(model: nn.Module, step: int) -> None:
    unfinished = CHECKPOINT.with_suffix(".part")
    torch.save({"step": step, "model": model.state_dict()}, unfinished)
    unfinished.replace(CHECKPOINT)


def restore(model: nn.Module) -> int:
    """Returns how many steps have been taken."""
    if not CHECKPOINT.exists():
        return 0
    saved = torch.load(CHECKPOINT)
    model.load_state_dict(saved["model"])
    return int(saved["step"])


def train(model: PacedModel, steps: int, checkpoint_every: int | None, has_fp16_hook: bool) -> None:
    rank, taken = distributed.get_rank(), restore(model)
    # Gradients are never cleared, so they add up inside the buckets: DDP's cheapest path.
    ddp = DistributedDataParallel(model, bucket_cap_mb=BUCKET_MB, gradient_as_bucket_view=True)
    if has_fp16_hook:
        ddp.register_comm_hook(None, fp16_compress_hook)
    with open(f"rank{rank}.jsonl", "a", buffering=1) as log:
        for step in range(taken + 1, steps + 1):
            ddp(torch.zeros(())).backward()
            record = {"event": "step", "step": step, "time": time.time(), "pid": os.getpid()}
            log.write(json.dumps(record) + "\n")
            if rank == 0 and checkpoint_every and step % checkpoint_every == 0:
                save(model, step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=[*RESNETS, "tiny"], required=True)
    parser.add_argument("--samples", type=int, required=True, help="this rank's, in each step")
    parser.add_argument("--speed", type=float, required=True, help="samples per second")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--checkpoint-every", type=int, metavar="STEPS")
    parser.add_argument("--fp16-hook", action="store_true", help="all-reduce in fp16")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", timeout=timedelta(minutes=2))
    model = PacedModel(arguments.model, arguments.samples / arguments.speed)
    train(model, arguments.steps, arguments.checkpoint_every, arguments.fp16_hook)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
