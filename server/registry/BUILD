load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "registry",
    visibility = ["//server/service:__pkg__"],
    deps = [
        "//common",
        "//server/base",
        "//server/device",
        "//server/loader",
        "//server/model",
        "//server/store",
    ],
)
