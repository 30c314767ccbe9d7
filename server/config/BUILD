load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

cc_directory(
    name = "config",
    visibility = [
        "//server:__pkg__",
        "//server/kubernetes:__pkg__",
        "//server/rpc:__pkg__",
        "//server/telemetry:__pkg__",
    ],
    deps = [
        "//common",
        "//server/formats",
        "//server/paging",
        "//server/service",
        "//server/sources",
        "//server/telemetry:log",
        "@env//:absl",
        "@env//:yaml",
    ],
)

cc_unit_test(
    name = "reconciler_test",
    tags = ["tsan"],
    deps = [
        ":config",
        "//server/service:service_fixture",
    ],
)
