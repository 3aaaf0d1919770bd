"""Lets these tests import the examples, and fork workers that have the examples' libraries."""

import sys
from multiprocessing import forkserver

import pytest

from tests.examples.running import EXAMPLES
from tests.pytorch.conftest import scripts

__all__ = ["scripts"]

# The examples import each other by their bare names, as they do when one of them is run.
sys.path.append(str(EXAMPLES))

# These libraries take seconds to import. They have a fork server of their own, so that the workers
# of other tests stay small. The server skips any that is not installed.
FORK_SERVER = forkserver.ForkServer()
FORK_SERVER.set_forkserver_preload(
    [
        "tests.support.preloading",
        "pytest",
        "torchvision",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.tokenization_auto",
        "transformers.models.bert.modeling_bert",
        "transformers.models.gpt2.modeling_gpt2",
        "transformers.models.t5.modeling_t5",
        "peft",
        "yoke.job",
        "yoke.lightning",
        "yoke.transformers",
        "tests.support.preloaded",
    ]
)


@pytest.fixture(autouse=True)
def fork_with_model_libraries(monkeypatch):
    monkeypatch.setattr(forkserver, "connect_to_new_process", FORK_SERVER.connect_to_new_process)
