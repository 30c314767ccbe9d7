load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "loader",
    visibility = [
        "//server/cluster:__pkg__",
        "//server/paging:__pkg__",
        "//server/registry:__pkg__",
        "//server/replica:__pkg__",
        "//server/service:__pkg__",
        "//tests/benchmarks:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/device",
        "//server/formats",
        "//server/model",
        "//server/sources",
    ],
)

cc_unit_test(
    name = "loader_test",
    tags = ["tsan"],
    deps = [
        ":loader",
        "//server/device",
        "//tests/fuzz:specimens",
        "//tests/support:scratch",
    ],
)
