load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "rpc",
    units = 2,
    visibility = ["//server:__pkg__"],
    deps = [
        "//common",
        "//proto:health_descriptor",
        "//proto:messages",
        "//proto:service",
        "//server/cluster",
        "//server/config",
        "//server/service",
        "//server/sources",
        "//server/store",
        "//server/telemetry:log",
        "//server/telemetry:metrics",
        "@env//:absl",
        "@env//:grpc++",
        "@env//:grpc++_reflection",
        "@env//:ssl",
    ],
)
