import sys

from tests.bridge.conftest import scripts
from tests.examples.running import EXAMPLES

__all__ = ["scripts"]

# As when one of them is run: they import each other by their bare names.
sys.path.append(str(EXAMPLES))
