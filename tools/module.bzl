"""Macros for the two usual kinds of target: a module, and a unit test."""

load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

def module(name, deps = [], test_deps = None, test_tags = [], **kwargs):
    """A library of NAME.h and, if it exists, NAME.c. If NAME_test.c exists, also its test."""
    cc_library(
        name = name,
        srcs = native.glob([name + ".c"], allow_empty = True) + kwargs.pop("srcs", []),
        hdrs = [name + ".h"] + kwargs.pop("hdrs", []),
        deps = deps,
        **kwargs
    )
    if native.glob([name + "_test.c"], allow_empty = True):
        unit_test(name + "_test", deps = [":" + name] + (test_deps or []), tags = test_tags)

def unit_test(name, deps, srcs = [], **kwargs):
    """A cmocka program built from NAME.c. Tag it "threaded" to have it run under TSan."""
    cc_test(
        name = name,
        size = "small",
        srcs = [name + ".c"] + srcs,
        deps = deps + ["//tests/support:check"],
        **kwargs
    )
