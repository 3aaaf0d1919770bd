# What users run or link. `bazel build //...` builds these and the tests; `bazel test //...` runs the
# C tests, and tests/run.sh adds the Python ones.

package(default_visibility = ["//visibility:public"])

exports_files(
    ["python/yoke/_version.py"],
    visibility = ["//base:__pkg__"],
)

alias(
    name = "yoke",
    actual = "//cli:yoke",
)

alias(
    name = "libyoke",
    actual = "//worker/client:libyoke.so",
)

alias(
    name = "yoke_h",
    actual = "//worker/client:public_header",
)
