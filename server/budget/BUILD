load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "budget",
    visibility = ["//server/service:__pkg__"],
    deps = [
        "//common:owned",
        "//common:quantity",
        "//server/base",
        "//server/device",
        "//server/model",
    ],
)
