load("//bazel:cc.bzl", "cc_module")

cc_module(
    name = "flags",
    deps = [
        "//common:release",
        "//server/catalog",
        "//server/config:tenants",
        "//server/telemetry:log",
        "@env//:absl",
    ],
)

cc_module(
    name = "detach",
    deps = [
        "//common:error",
        "//common:fd",
    ],
)

cc_module(
    name = "herald",
    deps = [
        "//common:fd",
        "//server/config:configuration",
    ],
)

cc_binary(
    name = "residentd",
    srcs = ["main.cc"],
    visibility = ["//deploy:__pkg__"],
    deps = [
        ":detach",
        ":flags",
        ":herald",
        "//common:release",
        "//common:socket_path",
        "//server/catalog:catalogs",
        "//server/config:configuration",
        "//server/memory:gpu_device",
        "//server/memory:host_device",
        "//server/rpc:endpoint",
        "//server/rpc:membership",
        "//server/telemetry:log",
        "//server/telemetry:metrics",
        "@env//:crypto",
    ],
)
