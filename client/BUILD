load("//bazel:cc.bzl", "cc_embeddable_library", "cc_module")

package(default_visibility = [
    "//client/cli:__pkg__",
    "//client/streaming:__pkg__",
])

cc_module(
    name = "process",
    deps = ["//common:fd"],
)

cc_module(
    name = "waiting",
    deps = ["//common:fd"],
)

cc_module(
    name = "channel",
    deps = [
        ":process",
        ":waiting",
        "//common:owned",
        "//common:unix_socket",
        "@env//:nghttp2",
    ],
)

cc_module(
    name = "arena",
    deps = [
        "//common:error",
        "//common:owned",
        "//proto:upb",
    ],
    alwayslink = True,  # upb needs it.
)

cc_module(
    name = "session",
    deps = [
        ":arena",
        ":channel",
        ":process",
        "//common:socket_path",
    ],
)

cc_module(
    name = "self_start",
    deps = [
        ":process",
        ":session",
    ],
)

cc_module(
    name = "client",
    deps = [
        ":self_start",
        ":session",
    ],
)

cc_module(
    name = "lease",
    deps = [
        ":session",
        "//common:id",
    ],
)

cc_module(
    name = "keeper",
    deps = [
        ":lease",
        ":self_start",
    ],
)

cc_module(
    name = "target",
    deps = [
        ":process",
        "//common:gpu",
    ],
)

cc_module(
    name = "mapping",
    deps = [
        ":process",
        ":target",
        "//common:host_mapping",
    ],
)

cc_module(
    name = "source",
    deps = [
        ":arena",
        "//common:access",
    ],
)

cc_module(
    name = "requests",
    deps = [
        ":api",
        ":client",
        ":source",
        ":target",
        "//common:digest",
    ],
)

cc_module(
    name = "hints",
    deps = [":requests"],
)

cc_module(
    name = "contents",
    deps = [
        ":api",
        ":session",
    ],
)

cc_module(
    name = "dataset",
    deps = [
        ":contents",
        ":keeper",
        ":mapping",
        ":requests",
    ],
)

API = [
    "include/resident.h",
    "include/resident.hpp",
]

STREAMING_API = [
    "include/resident_board.hpp",
    "include/resident_device.hpp",
    "include/resident_streaming.h",
    "include/resident_streaming.hpp",
]

filegroup(
    name = "headers",
    srcs = API + STREAMING_API,
    visibility = ["//visibility:public"],
)

cc_library(
    name = "api",
    hdrs = API,
    includes = ["include"],
    visibility = ["//shim:__pkg__"],
)

cc_library(
    name = "device",
    hdrs = STREAMING_API,
    visibility = [
        "//client/streaming:__pkg__",
        "//server/streaming:__pkg__",
    ],
    deps = [":api"],
)

cc_library(
    name = "c_glue",
    hdrs = ["c_glue.h"],
    deps = [
        ":dataset",
        "//common:release",
    ],
)

# The library as the shim carries it, inside itself.
cc_library(
    name = "c_api",
    srcs = ["c_api.cc"],
    visibility = ["//shim:__pkg__"],
    deps = [
        ":c_glue",
        ":hints",
    ],
    alwayslink = True,
)

cc_embeddable_library(
    name = "libresident.so",
    linkopts = [
        "-Wl,-soname,libresident.so",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    visibility = ["//visibility:public"],
    exports = "exports.lds",
    deps = [
        ":c_api",
        "//client/streaming:c_api",
    ],
)

# The library as other programs link it.
cc_library(
    name = "resident",
    srcs = [":libresident.so"],
    visibility = ["//visibility:public"],
    deps = [":device"],
)
