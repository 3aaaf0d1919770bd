"""The shapes that most targets take."""

def module(name, deps = [], test_deps = None, test_tags = [], **kwargs):
    """NAME.h with NAME.c if there is one, and NAME_test.c as its test if there is one."""
    native.cc_library(
        name = name,
        srcs = native.glob([name + ".c"]) + kwargs.pop("srcs", []),
        hdrs = [name + ".h"] + kwargs.pop("hdrs", []),
        deps = deps,
        **kwargs
    )
    if native.glob([name + "_test.c"]):
        unit_test(name + "_test", deps = [":" + name] + (test_deps or []), tags = test_tags)

def unit_test(name, deps, srcs = [], **kwargs):
    """A cmocka program built from NAME.c. Tag it "threaded" to have it run under TSan."""
    native.cc_test(
        name = name,
        size = "small",
        srcs = [name + ".c"] + srcs,
        deps = deps + ["//tests/support:check"],
        **kwargs
    )
