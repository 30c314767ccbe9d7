load("//bazel:proto.bzl", "cc_messages", "cc_services", "py_stubs", "upb_messages")

package(default_visibility = ["//visibility:public"])

CONTRACT = [
    "resident/v1/handles.proto",
    "resident/v1/residency.proto",
    "resident/v1/streaming.proto",
]

PEERS = "resident/peers/v1/peers.proto"

filegroup(
    name = "contract",
    srcs = CONTRACT,
)

cc_messages(
    name = "messages",
    srcs = CONTRACT + [PEERS],
)

cc_services(
    name = "service",
    srcs = [
        "resident/v1/residency.proto",
        "resident/v1/streaming.proto",
        PEERS,
    ],
    messages = ":messages",
)

upb_messages(
    name = "upb",
    srcs = CONTRACT,
)

py_stubs(
    name = "python",
    directory = "resident/v1",
    stems = [
        "handles",
        "residency",
        "streaming",
    ],
)

cc_messages(
    name = "health_descriptor",
    srcs = ["grpc/health/v1/health.proto"],
    alwayslink = True,
)
