load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "model",
    visibility = [
        "//server:__subpackages__",
    ],
    deps = [
        "//common",
        "//server/base",
    ],
)
