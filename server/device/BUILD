load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "device",
    visibility = [
        "//server:__pkg__",
        "//server/budget:__pkg__",
        "//server/loader:__pkg__",
        "//server/paging:__pkg__",
        "//server/registry:__pkg__",
        "//server/replica:__pkg__",
        "//server/service:__pkg__",
        "//server/store:__pkg__",
        "//tests/benchmarks:__pkg__",
    ],
    deps = [
        "//common",
        "//server/base",
        "//server/model",
    ],
)

cc_unit_test(
    name = "staging_pool_test",
    tags = ["tsan"],
    deps = [":device"],
)
