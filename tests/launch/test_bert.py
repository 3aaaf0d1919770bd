"""Runs examples/pytorch/bert_finetune.py through `yoke launch`, on two hosts with three workers."""

import shutil
import sys

from tests.examples.conftest import EXAMPLES
from tests.examples.test_bert import WORDS, assert_as_alone, make_model, make_texts
from tests.launch.hosts import NAMES
from tests.support.project import DEADLINE_S
from tests.support.scripts import JOB, OPTIMIZER


def test_three_workers_on_two_hosts_give_the_weights_of_one_process(project, hosts, watch):
    make_model(project.folder)
    samples = make_texts(project.folder / "train.csv")
    for script in EXAMPLES.glob("*.py"):
        shutil.copy(script, project.folder)
    (project.folder / "job.yaml").write_text(JOB)
    # Only root is sure to be able to read the tests' Python.
    lines = [
        f"root@{name} workers={2 - index} python='{sys.executable}'"
        for index, name in enumerate(NAMES[:2])
    ]

    job = ["job.yaml", "optimizer.clip_norm=1", "--threads=1"]
    command = ["--", "python", "bert_finetune.py", *WORDS]
    assert watch.launch(hosts, *job, *command, hosts=lines).wait(DEADLINE_S) == 0
    assert set(watch.steps()[0]["workers"]) == {"gpu1-1", "gpu1-2", "gpu2"}
    assert_as_alone(project, samples, optimizer=OPTIMIZER | {"clip_norm": 1})
