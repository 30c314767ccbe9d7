load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "store",
    visibility = [
        "//server/registry:__pkg__",
        "//server/rpc:__pkg__",
        "//server/service:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/device",
        "//server/model",
        "//server/sources",
        "@env//:crypto",
        "@env//:sqlite",
    ],
)

cc_unit_test(
    name = "store_test",
    tags = ["tsan"],
    deps = [
        ":store",
        "//tests/support:scratch",
    ],
)
