load("//bazel:cc.bzl", "cc_directory", "cc_embeddable_library")

cc_directory(
    name = "client",
    exclude = ["c_api.cc"],
    visibility = [
        "//client/cli:__pkg__",
        "//client/streaming:__pkg__",
    ],
    deps = [
        ":api",
        "//common",
        "//proto:upb",
        "@env//:nghttp2",
    ],
    alwayslink = True,  # upb requires alwayslink.
)

API = [
    "include/resident.h",
    "include/resident.hpp",
]

STREAMING_API = [
    "include/resident_device.hpp",
    "include/resident_streaming.h",
    "include/resident_streaming.hpp",
]

filegroup(
    name = "headers",
    srcs = API + STREAMING_API + ["//common:include/resident_board.hpp"],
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
    visibility = ["//client/streaming:__pkg__"],
    deps = [
        ":api",
        "//common:board",
    ],
)

# The library in the form that the shim embeds.
cc_library(
    name = "c_api",
    srcs = ["c_api.cc"],
    visibility = ["//shim:__pkg__"],
    deps = [":client"],
    alwayslink = True,
)

cc_embeddable_library(
    name = "libresident.so.1",
    linkopts = [
        "-Wl,-soname,libresident.so.1",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    visibility = ["//visibility:public"],
    exports = "exports.lds",
    deps = [
        ":c_api",
        "//client/streaming",
    ],
)

# The name that linkers look for, and that programs which were linked to the first release load. It
# is a copy, because a wheel cannot hold a link.
genrule(
    name = "unversioned_library",
    srcs = [":libresident.so.1"],
    outs = ["unversioned/libresident.so"],
    cmd = "cp $< $@",
    visibility = ["//deploy:__pkg__"],
)

# The library in the form that other programs link.
cc_library(
    name = "resident",
    srcs = [":libresident.so.1"],
    visibility = ["//visibility:public"],
    deps = [":device"],
)
