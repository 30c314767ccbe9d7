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
        "//common:device_id",
        "//common:digest",
        "//common:error",
        "//common:fd",
        "//common:gpu",
        "//common:handle_kind",
        "//common:host_mapping",
        "//server/base",
        "//server/model",
    ],
)

cc_unit_test(
    name = "staging_pool_test",
    tags = ["tsan"],
    deps = [":device"],
)
