"""Counts the bytes that Yoke's own CUDA kernels move in a bf16 training step, beside the least.

It needs no GPU. The kernels run in the emulator, compiled so that each load and store is counted.
cuDNN's and cuBLAS's work is left out. The step is one pass, in slices of 16 and without dropout.
Exits with 1 if a model moves over 1.25 times the least.

Moved: the 32-byte sectors that each launch reads, plus those that it writes. So a cache serves
every re-read within a launch, and nothing from one launch to the next. Workspaces count.

Requested: the sizes of all the threads' loads and stores, which is the traffic with no cache.

The least comes from the model's list of layers, and not from how Yoke fuses or runs them.
Convolutions, matrix products and LSTM layers are called products. Their operands and results are in
memory, in bf16. Everything between two products is taken to be perfectly fused: no value between
is stored, and activations, masks and pooling choices are recomputed for free. But a sum over a
tensor must be complete before it is used, which costs another sweep. Per-channel values and biases
are free. That leaves these sweeps over a tensor, forward and backward together:

    the samples                         1 read, as bytes
    a tensor made for products          1 write, and 1 read of each product's gradient
      if it comes from a BatchNorm      1 more read of its gradient, after the sums
    a BatchNorm's input                 4 reads, and 1 write of its gradient
    a matrix product's result           2 reads, and 1 write of its gradient
    a squeeze-and-excite gate           2 more reads of its input, and 1 of its gradient
    an identity shortcut                1 read, and 1 write and 1 read of its gradient
    a depthwise convolution             2 reads of x, 1 write of dx, 1 write of y, 1 read of dy
    a weight of cuDNN's or cuBLAS's     1 rounding from fp32; cuDNN's gradient is also widened
    an LSTM's cells                     see LSTM_BYTES

Weights are counted once for a pass, so they weigh less in a pass of more samples.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

COUNT = Path(__file__).resolve().parents[2] / "bazel-bin/tests/bench/traffic/count"
SAMPLES = {
    "resnet50": 32,
    "resnet34": 32,
    "resnet18": 32,
    "mobilenet_v2": 32,
    "efficientnet_b0": 32,
    "cnn": 128,
    "lstm": 128,
}
TARGET, DEADLINE_S = 1.25, 7200
PRODUCTS = {"conv", "depthwise", "matmul", "lstm"}

# For each unit and step. Four gates in bf16 are 8 bytes, and a cell in fp32 is 4.
LSTM_BYTES = sum(
    {
        "read the input's and the recurrent product": 16,
        "read the last cell, and write the gates, the cell and h": 18,
        "read h's two gradients, the gates and two cells": 20,
        "read and write the cell's gradient, and write the gates'": 16,
    }.values()
)


class Tensor(NamedTuple):
    number: int
    bytes: int


class Layer(NamedTuple):
    name: str
    output: Tensor
    inputs: list[Tensor]


def product_bytes(layer: Layer) -> float:
    """A weight's `bytes` are in fp32, and an activation's in bf16."""
    x, weights = layer.inputs[:2]
    if layer.name == "depthwise":
        return 3 * x.bytes + 2 * layer.output.bytes
    cells = LSTM_BYTES * layer.output.bytes / 2 if layer.name == "lstm" else 0
    return cells + weights.bytes * (3 if layer.name == "conv" else 1.5)


def least_bytes(layers: list[Layer]) -> float:
    makers = {layer.output: layer for layer in layers}
    products = [layer for layer in layers if layer.name in PRODUCTS]
    product_uses = Counter(layer.inputs[0] for layer in products)

    def origins(tensor: Tensor) -> set[str]:
        """The layers that lead to a tensor, back to the products and to other stored tensors."""
        maker = makers.get(tensor)
        if maker is None or maker.name in PRODUCTS:
            return set()
        return {maker.name}.union(*(origins(x) for x in maker.inputs if x not in product_uses))

    total = layers[0].inputs[0].bytes + sum(map(product_bytes, products))
    for tensor, uses in product_uses.items():
        if "scale_bytes" in origins(tensor):
            total += tensor.bytes
        elif origins(tensor):
            total += tensor.bytes * (1 + uses + ("batch_norm" in origins(tensor)))
    for layer in layers:
        x = layer.inputs[0]
        if layer.name == "batch_norm":
            total += 5 * x.bytes
        elif layer.name == "gate":
            total += 3 * x.bytes
        elif layer.name == "add":
            total += sum(3 * y.bytes for y in layer.inputs if y in product_uses)
        elif layer.name not in PRODUCTS and x in makers and makers[x].name == "matmul":
            total += 3 * x.bytes
    return total


def count(model: str, samples: int) -> tuple[list[Layer], dict[str, Counter[str]]]:
    """Returns the model's layers, and the counts of each operator of its training pass."""
    command = [str(COUNT), model, str(samples)]
    layers, operators = [], defaultdict[str, Counter[str]](Counter)
    for line in subprocess.check_output(command, text=True, timeout=DEADLINE_S).splitlines():
        record = json.loads(line)
        if "layer" in record:
            output, *inputs = (Tensor(*tensor) for tensor in record["tensors"])
            layers.append(Layer(record["layer"], output, inputs))
        else:
            operators[record.pop("operator")].update(record)
    return layers, operators


def row(name: str, counts: Counter[str], least: float) -> str:
    moved, requested = counts["moved"], counts["requested"]
    return (
        f"{name:28}{counts['launches']:9}{moved / 1e6:11.1f}{moved / least:7.2f}x"
        f"{requested / 1e6:15.1f}{requested / least:7.2f}x"
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", nargs="+", choices=SAMPLES, default=list(SAMPLES))
    parser.add_argument("--samples", type=int, help="in the pass: a multiple of 16")
    parser.add_argument("--operators", action="store_true", help="also list each operator")
    arguments = parser.parse_args()
    print(f"{'model, samples':28} launches  moved, MB{'':8}  requested, MB{'':8}  least, MB")
    worst = 0.0
    for model in arguments.models:
        samples = arguments.samples or SAMPLES[model]
        layers, operators = count(model, samples)
        least, total = least_bytes(layers), sum(operators.values(), Counter[str]())
        print(f"{row(f'{model}, {samples}', total, least)}{least / 1e6:11.1f}", flush=True)
        for name, counts in sorted(operators.items(), key=lambda item: -item[1]["moved"]):
            if arguments.operators and counts["launches"] > 0:
                print(row(f"  {name}", counts, least), flush=True)
        worst = max(worst, total["moved"] / least)
    return int(worst > TARGET)


if __name__ == "__main__":
    sys.exit(main())
