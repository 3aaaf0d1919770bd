"""Times training steps of one model in eager PyTorch, and prints the samples per second."""

import json
import statistics
import sys
import time
from typing import NamedTuple

import torch
from torch.nn import functional

from tests.support.models import CharacterModel, build_image_model

CLASSES, SIZE, VOCABULARY, WINDOW = 1000, 224, 96, 64
NARROW = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Trial(NamedTuple):
    model: str
    device: str
    precision: str
    batch: int
    warm_up: int
    steps: int


def samples_per_second(trial: Trial, layout: torch.memory_format) -> float:
    model: torch.nn.Module
    if trial.model == "lstm":
        model = CharacterModel(VOCABULARY).to(trial.device)
        x, y = torch.randint(VOCABULARY, (2, trial.batch, WINDOW), device=trial.device)
    else:
        model = build_image_model(trial.model, CLASSES)
        model.to(trial.device, memory_format=layout)  # type: ignore[call-overload]
        x = torch.randn(trial.batch, 3, SIZE, SIZE).to(trial.device, memory_format=layout)
        y = torch.randint(CLASSES, (trial.batch,), device=trial.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)
    seconds = []
    for _ in range(trial.warm_up + trial.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(x.device.type, NARROW.get(trial.precision), trial.precision in NARROW):
            loss = functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return trial.batch / statistics.median(seconds[trial.warm_up :])


def main(trial: Trial) -> None:
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    uses_tf32 = trial.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = uses_tf32
    layouts = [torch.contiguous_format] + [torch.channels_last] * (trial.model != "lstm")
    print(max(samples_per_second(trial, layout) for layout in layouts))


if __name__ == "__main__":
    main(Trial(**json.loads(sys.argv[1])))
