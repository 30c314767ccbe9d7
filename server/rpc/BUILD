load("//bazel:cc.bzl", "cc_module")

cc_library(
    name = "subject",
    hdrs = ["subject.h"],
    deps = [
        "//server/catalog",
        "//server/config:configuration",
    ],
)

cc_library(
    name = "gate",
    hdrs = ["gate.h"],
    deps = [
        "//common:error",
        "//common:owned",
    ],
)

cc_module(
    name = "messages",
    deps = [
        "//proto:messages",
        "//server/catalog",
        "//server/catalog:read",
        "//server/catalog:verify",
    ],
)

cc_module(
    name = "status",
    deps = [
        ":messages",
        "//common:release",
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
        ":gate",
        ":messages",
        "//proto:service",
    ],
)

cc_library(
    name = "pem",
    hdrs = ["pem.h"],
    deps = ["//server/sources:local"],
)

cc_module(
    name = "peer_credentials",
    deps = [
        ":pem",
        "//server/config:cluster",
        "@env//:grpc++",
    ],
)

cc_module(
    name = "peer_directory",
    deps = [
        ":peer_credentials",
        "//proto:service",
        "//server/catalog:patience",
    ],
)

cc_module(
    name = "peer_file",
    deps = [":peer_directory"],
)

cc_module(
    name = "peer_client",
    deps = [
        ":peer_file",
        "//common:id",
        "//server/catalog:names",
        "//server/catalog:peers",
        "//server/catalog:records",
        "//server/telemetry:log",
    ],
)

cc_module(
    name = "seats",
    deps = [
        "//common:owned",
        "//server/catalog:patience",
    ],
)

cc_module(
    name = "peer_service",
    deps = [
        ":pages",
        ":peer_directory",
        ":seats",
        "//server/catalog:catalogs",
        "//server/catalog:records",
        "//server/catalog:stock",
    ],
)

cc_module(
    name = "membership",
    visibility = ["//server:__pkg__"],
    deps = [
        ":peer_client",
        ":peer_service",
    ],
)

cc_library(
    name = "answer",
    hdrs = ["answer.h"],
    deps = [
        ":streams",
        ":subject",
    ],
)

cc_module(
    name = "streaming_service",
    deps = [
        ":answer",
        ":pages",
        "//server/streaming:usher",
    ],
)

cc_module(
    name = "service",
    deps = [
        ":answer",
        ":pages",
        ":peer_client",
        ":status",
        "//proto:service",
        "//server/catalog:prefetcher",
        "//server/telemetry:log",
    ],
)

cc_module(
    name = "grpc_server",
    deps = [
        ":pem",
        ":service",
        ":streaming_service",
        "//common:socket_path",
        "//proto:health_descriptor",
        "//server/config:tenants",
        "@env//:grpc++_reflection",
    ],
)

cc_module(
    name = "conversation",
    deps = [
        ":pages",
        ":subject",
        "//common:unix_socket",
        "//server/catalog:hand_back",
    ],
)

cc_module(
    name = "handle_server",
    deps = [":conversation"],
)

cc_module(
    name = "socket_lock",
    deps = [
        "//common:socket_path",
        "//common:unix_socket",
    ],
)

cc_module(
    name = "permissions",
    deps = ["//server/config:tenants"],
)

cc_module(
    name = "endpoint",
    visibility = ["//server:__pkg__"],
    deps = [
        ":grpc_server",
        ":handle_server",
        ":permissions",
        ":socket_lock",
    ],
)
