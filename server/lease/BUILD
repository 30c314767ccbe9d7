load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "lease",
    visibility = ["//server/service:__pkg__"],
    deps = [
        "//common",
        "//server/base",
        "//server/model",
        "//server/replica",
    ],
)
