load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "memory",
    visibility = [
        "//server:__pkg__",
        "//server/catalog:__pkg__",
        "//server/loader:__pkg__",
        "//server/streaming:__pkg__",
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
        "//server/system:control_group",
    ],
)
