load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "replica",
    visibility = [
        "//server/lease:__pkg__",
        "//server/service:__pkg__",
        "//server/telemetry:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/device",
        "//server/loader",
        "//server/model",
    ],
)
