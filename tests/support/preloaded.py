"""A fork server imports this last. The garbage collector, and the package's own searches of it,
then pass over the libraries' objects, which would otherwise be copied into every forked worker."""

import gc
import importlib
import sys

# Every optimizer imports this, which takes a second. It must not import Triton, which some tests
# configure first.
if "triton" not in sys.modules:
    sys.modules["triton"] = None
    importlib.import_module("torch._dynamo")
    del sys.modules["triton"]

gc.collect()
gc.freeze()
gc.enable()
