"""A fork server imports this first. Importing the libraries leaves little garbage, so the collector
is off until preloaded.py."""

import gc

gc.disable()
