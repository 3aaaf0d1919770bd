"""One source, compiled once for each instruction set. isa.h picks among them at run time."""

load("@rules_cc//cc:defs.bzl", "cc_library")

_FLAGS = {
    "sse2": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"],
}

def library_per_isa(name, srcs, deps, copts = []):
    """The sources may define only static symbols and those named with YK_FOR_ISA."""
    for isa, flags in _FLAGS.items():
        cc_library(
            name = name + "_" + isa,
            srcs = srcs,
            copts = ["-DYK_ISA=" + isa, "-O3", "-fno-math-errno"] + flags + copts,
            deps = deps + ["//kernels/host:isa"],
        )
    cc_library(name = name, deps = [name + "_" + isa for isa in _FLAGS])
