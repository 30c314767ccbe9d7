load("//bazel:cc.bzl", "cc_module")

package(default_visibility = ["//server:__subpackages__"])

cc_module(
    name = "log",
    deps = [
        "//common",
        "//server/replica",
        "@env//:absl",
    ],
)

cc_module(
    name = "metrics",
    deps = [
        "//common",
        "//server/config",
        "//server/service",
        "@env//:prometheus",
    ],
)
