load("//bazel:cc.bzl", "cc_module")

package(default_visibility = ["//server:__pkg__"])

cc_library(
    name = "call_listener",
    hdrs = ["call_listener.h"],
    deps = ["//common:error"],
)

cc_module(
    name = "messages",
    deps = [
        "//common:release",
        "//proto:messages",
        "//server/catalog",
        "//server/catalog:read",
        "//server/config:configuration",
    ],
)

cc_module(
    name = "pages",
    deps = [
        ":messages",
        "@env//:absl",
    ],
)

cc_module(
    name = "streams",
    deps = [
        ":messages",
        "//proto:service",
    ],
)

cc_module(
    name = "grpc_server",
    deps = [
        ":call_listener",
        ":messages",
        ":pages",
        ":streams",
        "//common:socket_path",
        "//proto:health_descriptor",
        "//proto:service",
        "//server/catalog:prefetcher",
        "//server/telemetry:log",
        "@env//:grpc++_reflection",
    ],
)

cc_module(
    name = "handle_server",
    deps = [
        ":call_listener",
        ":messages",
        ":pages",
        "//common:unix_socket",
        "//proto:messages",
        "//server/catalog",
    ],
)

cc_module(
    name = "socket_lock",
    deps = [
        "//common:socket_path",
        "//common:unix_socket",
    ],
)
