load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "device",
    visibility = [
        "//server:__pkg__",
        "//server/catalog:__pkg__",
        "//server/loader:__pkg__",
        "//server/paging:__pkg__",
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
