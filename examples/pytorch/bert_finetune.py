"""Fine-tunes a Hugging Face BERT to classify texts, at a batch that need not fit in memory.

    pip install transformers
    yoke train examples/pytorch/bert.yaml -- python examples/pytorch/bert_finetune.py train.csv

The data is UTF-8: a .csv or .tsv file whose first row names the columns, or a .jsonl file.

    text,label                      {"text": "Slow, but it works", "label": "good"}
    "Slow, but it works",good       {"text": "It broke", "label": "bad"}

Each pass is padded to its own longest text. When one runs out of memory, job.fit takes it again in
smaller passes, and the step comes out the same. At the end, --save holds the model and its
tokenizer, for transformers.pipeline("text-classification", FOLDER).
"""

import csv
import io
import json
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import make_folder, make_parser, positive, read_lines, read_text, refuse
from torch import Tensor
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import yoke

Row = tuple[int, dict[str, Any]]  # With its line's number.
Sample = tuple[str, str]  # A text and its label.
Batch = dict[str, Tensor]


def json_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_lines(path), 1):
        if not line:
            continue
        try:
            row = json.loads(line, parse_constant=lambda _: None)  # NaN is a missing value.
        except json.JSONDecodeError:
            row = None
        if not isinstance(row, dict):
            refuse(f"{path}, line {number}: this is not a JSON object", "write one on each line")
        yield number, row


def table_rows(path: Path) -> Iterator[Row]:
    text = read_text(path)
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    csv.field_size_limit(sys.maxsize)
    # Spreadsheets quote the fields of a TSV file. In most data sets, a quote is part of the text.
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        lines, rows, start = io.StringIO(text, newline=""), [], 1
        reader = csv.reader(
            lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        try:
            for fields in reader:
                rows += [(start, fields)] if "".join(fields).strip() else []
                start = reader.line_num + 1
            break
        except csv.Error:
            if delimiter != "\t":
                refuse(
                    f"{path}, line {start}: a quoted field does not end as it should",
                    'put quotes round the whole field, and write "" for a quote within it',
                )
    for number, fields in rows[1:]:
        names = rows[0][1]
        if len(fields) < len(names) or any(fields[len(names) :]):
            refuse(
                f"{path}, line {number}: {len(fields)} fields, where the header has {len(names)}",
                f"name the columns in the first row, and quote any text that has {delimiter!r}",
            )
        yield number, dict(zip(names, fields, strict=False))


def read_samples(
    path: Path, text_column: str = "text", label_column: str = "label"
) -> list[Sample]:
    def field(number: int, row: dict[str, Any], column: str) -> str:
        found = [value for name, value in row.items() if name.strip().lower() == column.lower()]
        if len(found) != 1:
            refuse(
                f"{path}, line {number}: {len(found) or 'no'} columns named {column!r} among"
                f" {list(row)}",
                "name the columns in the file, and choose with --text-column and --label-column",
            )
        if not isinstance(found[0], str | int | float) or not str(found[0]).strip():
            refuse(
                f"{path}, line {number}: {column!r} is {found[0]!r}",
                "give each row one text and one label, or remove the row",
            )
        return str(found[0]).strip()

    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    rows = json_rows(path) if is_json else table_rows(path)
    samples = [(field(*row, text_column), field(*row, label_column)) for row in rows]
    if not samples:
        refuse(f"{path} has no samples", "give a row with a text and a label for each")
    return samples


def list_labels(train: list[Sample], valid: list[Sample]) -> list[str]:
    counts = Counter(label for _, label in train)
    labels = sorted(counts)
    if len(labels) < 2:
        refuse(f"every text has the label {labels[0]!r}", "give texts of two classes or more")
    if unseen := sorted({label for _, label in valid}.difference(labels)):
        refuse(
            f"only the validation file has the labels {unseen[:5]}",
            f"spell them as the training file does: {labels[:10]}",
        )
    if rare := [label for label in labels if counts[label] == 1]:
        print(f"warning: only one text has each of the labels {rare[:5]}; are they misspelt?")
    return sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels


def load_model(name: str, labels: list[str]) -> tuple[Any, Any]:
    torch.manual_seed(0)  # For the new head.
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForSequenceClassification.from_pretrained(
            name,
            id2label=dict(enumerate(labels)),
            label2id={label: index for index, label in enumerate(labels)},
            problem_type="single_label_classification",
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
        )
    except (OSError, ValueError) as error:
        refuse(
            f"cannot load the model {name}: {str(error).splitlines()[0]}",
            "give --model a name on the Hugging Face hub, or a folder from save_pretrained",
        )
    return model.train(), tokenizer  # It is loaded in eval mode, with its dropout off.


def collate(tokenizer: Any, config: Any, max_length: int, samples: list[Sample]) -> Batch:
    texts = [text for text, _ in samples]
    most = min(max_length, tokenizer.model_max_length, config.max_position_embeddings)
    inputs = tokenizer(texts, padding=True, truncation=True, max_length=most, return_tensors="pt")
    return {**inputs, "labels": torch.tensor([config.label2id[label] for _, label in samples])}


def loss_of(model: Any, batch: Batch) -> Tensor:
    loss: Tensor = model(**batch).loss
    return loss


def scores_of(model: Any, batch: Batch) -> dict[str, Tensor]:
    output = model(**batch)
    return {"loss": output.loss, "accuracy": output.logits.argmax(1) == batch["labels"]}


def main(words: Sequence[str] | None = None) -> None:
    parser = make_parser(__doc__, save="runs/bert/pretrained")
    parser.add_argument("train", type=Path)
    parser.add_argument("--valid", type=Path, help="a file to score after each epoch")
    parser.add_argument(
        "--model", default="google-bert/bert-base-uncased", help="a hub name or a folder"
    )
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", default="label")
    parser.add_argument("--max-length", type=positive, default=512, help="tokens kept of a text")
    args = parser.parse_args(words)

    columns = args.text_column, args.label_column
    train = read_samples(args.train, *columns)
    valid = read_samples(args.valid, *columns) if args.valid else []
    model, tokenizer = load_model(args.model, list_labels(train, valid))
    pad = partial(collate, tokenizer, model.config, args.max_length)
    loading = {"collate_fn": pad, "max_samples": args.max_samples}
    make_folder(args.save)

    job = yoke.join(model)
    for _ in job.epochs():
        job.fit(train, partial(loss_of, model), **loading)
        if valid:
            job.evaluate(valid, partial(scores_of, model), **loading)
    if job.is_main:
        model.save_pretrained(args.save)
        tokenizer.save_pretrained(args.save)
        print(f"the model and its tokenizer are in {args.save}")


if __name__ == "__main__":
    main()
