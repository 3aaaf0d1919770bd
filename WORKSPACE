# For Bazel 4, which Debian has. Bazel 9 reads MODULE.bazel instead.
workspace(name = "yoke")

# Clusters often have no route to the internet, so the build fetches nothing. Libraries come from
# the system (third_party/BUILD), and these stand in for the repositories that Bazel would download.
local_repository(
    name = "rules_cc",
    path = "third_party/bazel/workspace/rules_cc",
)

local_repository(
    name = "rules_java",
    path = "third_party/bazel/workspace/rules_java",
)

local_repository(
    name = "rules_shell",
    path = "third_party/bazel/workspace/rules_shell",
)

local_repository(
    name = "remote_coverage_tools",
    path = "third_party/bazel/workspace/remote_coverage_tools",
)

load("//third_party/cuda:toolkits.bzl", "cuda_toolkits")

cuda_toolkits(name = "cuda")
