load("//bazel:cc.bzl", "cc_module")

package(default_visibility = ["//server:__subpackages__"])

cc_module(
    name = "log",
    deps = [
        "//common:error",
        "//server/replica",
        "@env//:absl",
    ],
)

cc_module(
    name = "metrics",
    deps = [
        "//common:release",
        "//server/config",
        "//server/service",
        "@env//:prometheus",
    ],
)
