load("//bazel:cc.bzl", "cc_module")

package(default_visibility = ["//server:__subpackages__"])

cc_module(
    name = "log",
    deps = [
        "//common:error",
        "//server/catalog",
        "@env//:absl",
    ],
)

cc_module(
    name = "metrics",
    deps = [
        "//common:release",
        "//server/catalog",
        "//server/config",
        "@env//:prometheus",
    ],
)
