load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "budget",
    visibility = ["//server/service:__pkg__"],
    deps = [
        "//common",
        "//server/base",
        "//server/device",
        "//server/model",
    ],
)
