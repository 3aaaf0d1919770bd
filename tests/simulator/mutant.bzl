"""The simulator, with one rule of the product broken."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

def mutant(name, source, edit):
    """`edit` is a script for sed that must change `source`. The result is linked in its place."""
    native.genrule(
        name = name + "_text",
        srcs = [source],
        outs = [name + "_edited.c"],
        cmd = "sed '%s' $< > $@ && ! cmp -s $< $@" % edit,
    )
    cc_binary(name = name, srcs = [name + "_edited.c"], deps = [":simulator"])
