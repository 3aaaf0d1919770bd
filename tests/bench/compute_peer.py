"""Times training steps of one model in PyTorch, on one thread, and prints samples per second."""

import statistics
import sys
import time

import torch
from torch.nn import functional

from tests.support.models import CharacterModel, build_image_model

CLASSES, SIZE, IMAGE_BATCH = 1000, 224, 16
VOCABULARY, WINDOW, TEXT_BATCH = 96, 64, 64
WARM_UP = 2


def main(name: str, memory_format: str, steps: int) -> None:
    torch.set_num_threads(1)
    model: torch.nn.Module
    if name == "lstm":
        model = CharacterModel(VOCABULARY)
        x, y = torch.randint(VOCABULARY, (2, TEXT_BATCH, WINDOW))
    else:
        layout = getattr(torch, memory_format)
        model = build_image_model(name, CLASSES).to(memory_format=layout)  # type: ignore[call-overload]
        x = torch.randn(IMAGE_BATCH, 3, SIZE, SIZE).contiguous(memory_format=layout)
        y = torch.randint(CLASSES, (IMAGE_BATCH,))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)
    seconds = []
    for _ in range(WARM_UP + steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        functional.cross_entropy(model(x).flatten(0, -2), y.flatten()).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    print(len(x) / statistics.median(seconds[WARM_UP:]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
