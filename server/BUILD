load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "server",
    exclude = ["main.cc"],
    deps = [
        "//common",
        "//server/config",
        "//server/telemetry:log",
        "@env//:absl",
    ],
)

cc_binary(
    name = "residentd",
    srcs = ["main.cc"],
    visibility = ["//deploy:__pkg__"],
    deps = [
        ":server",
        "//common",
        "//server/config",
        "//server/device",
        "//server/kubernetes",
        "//server/rpc",
        "//server/service",
        "//server/telemetry:log",
        "//server/telemetry:metrics",
        "@env//:crypto",
    ],
)
