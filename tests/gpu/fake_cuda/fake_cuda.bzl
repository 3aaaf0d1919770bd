"""This macro links the unchanged CUDA backend and fake CUDA into one shared library.

Tests install that library under the name of each NVIDIA library, and of the backend's plugin.
"""

load("@cuda//:found.bzl", "TOOLKITS")
load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("//kernels/cuda:plugin.bzl", "DEVICE_SOURCES", "HOST_SOURCES")

# Fake CUDA is built against the newest toolkit that has NCCL. Without one, its tests skip.
MAJOR = ([""] + [major for major in TOOLKITS if TOOLKITS[major]["has_nccl"]])[-1]

_DEPS = ["//kernels/cuda:headers", "@cuda//:headers" + MAJOR]
_COPTS = ["-Wno-deprecated-declarations", "-Wno-unknown-pragmas", "-fno-strict-aliasing"]
_CXX = _COPTS + ["-std=gnu++17", "-Wno-pedantic"]  # Our C headers have compound literals.

def _compile(name, source, header = None, edit = None):
    """Compiles a file of the backend. The sed script `edit` must change the file, or its `header`."""
    inputs = ["//kernels/cuda:" + source] + (["//kernels/cuda:" + header] if header else [])
    is_device = source.endswith(".cu")
    copy = name + (".cc" if is_device else ".c")
    text = "$(location %s)" % inputs[-1]
    command = "sed '%s' %s > $@" % (edit or "", text)
    if edit:
        command += " && ! cmp -s $@ " + text
    if header:
        command += " && sed -i '/^#pragma once/d' $@ && grep -v '%s' $(location %s) >> $@" % (header, inputs[0])
    native.genrule(name = name + "_text", srcs = inputs, outs = [copy], cmd = command)
    cc_library(
        name = name,
        srcs = [copy],
        copts = _CXX + ["-include tests/gpu/fake_cuda/device_code.h"] if is_device else _COPTS,
        deps = [":libraries"],
        alwayslink = True,
    )

def _instrument(parts):
    """Defines `instrumented`, in which kernels call tests/bench/traffic/accesses.cc at each access."""
    cc_library(
        name = "instrumented",
        srcs = [parts[source] + ".cc" for source in DEVICE_SOURCES],
        copts = _CXX + [
            "-include tests/gpu/fake_cuda/device_code.h",
            "-fsanitize=thread",
            "--param=tsan-instrument-func-entry-exit=0",
        ],
        tags = ["manual"],
        visibility = ["//tests/bench/traffic:__pkg__"],
        deps = [":libraries"] + [parts[source] for source in HOST_SOURCES],
        alwayslink = True,
    )

def _link(name, parts):
    cc_binary(
        name = name,
        linkopts = [
            "-Wl,-soname,libcuda.so.1",
            "-Wl,--version-script=$(location exports.lds)",
            "-Wl,--no-undefined",
        ],
        linkshared = True,
        deps = parts.values() + ["exports.lds"],
    )

# buildifier: disable=unnamed-macro
def fake_cuda_libraries(mutants):
    """`fake_cuda` is the library, and `mutants` are the same, each with one fault planted.

    Args:
      mutants: by name, the arguments of _compile that plant it.
    """
    if MAJOR:
        cc_library(
            name = "libraries",
            srcs = native.glob(["*.cc"]),
            hdrs = native.glob(["*.h"]),
            copts = _CXX,
            deps = _DEPS,
            alwayslink = True,
        )
        parts = {source: source.replace(".", "_") for source in HOST_SOURCES + DEVICE_SOURCES}
        for source, name in parts.items():
            _compile(name, source)
        _link("libfake_cuda.so", parts)
        _instrument(parts)
        for name, mutation in mutants.items():
            _compile(name + "_part", **mutation)
            _link("lib%s.so" % name, dict(parts, **{mutation["source"]: name + "_part"}))
    native.filegroup(name = "fake_cuda", srcs = ["libfake_cuda.so"] if MAJOR else [])
    native.filegroup(name = "mutants", srcs = ["lib%s.so" % name for name in mutants if MAJOR])
