load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "cluster",
    visibility = [
        "//server/kubernetes:__pkg__",
        "//server/rpc:__pkg__",
        "//server/service:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/loader",
        "//server/model",
        "//server/sources",
    ],
)
