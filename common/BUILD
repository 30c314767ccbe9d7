load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

# This code also runs inside libresident, which needs only libc: no Abseil, and no iostreams.
package(default_visibility = ["//visibility:public"])

exports_files(["include/resident_board.hpp"])

# A public header, which the bundle installs beside those of //client.
cc_library(
    name = "board",
    hdrs = ["include/resident_board.hpp"],
    includes = ["include"],
)

cc_module(name = "text")

cc_module(
    name = "error",
    deps = [":text"],
)

cc_module(
    name = "quantity",
    deps = [":error"],
)

cc_library(
    name = "owned",
    hdrs = ["owned.h"],
)

cc_library(
    name = "release",
    hdrs = ["release.h"],
)

cc_library(
    name = "handle_kind",
    hdrs = ["handle_kind.h"],
)

cc_library(
    name = "format",
    hdrs = ["format.h"],
)

cc_module(
    name = "url",
    deps = [":text"],
)

cc_module(
    name = "access",
    deps = [
        ":fd",
        ":quantity",
        ":socket_path",
        ":url",
    ],
)

cc_library(
    name = "device_id",
    hdrs = ["device_id.h"],
    deps = [":id"],
)

cc_module(
    name = "id",
    deps = [":text"],
)

cc_module(
    name = "fd",
    deps = [":error"],
)

cc_module(
    name = "unix_socket",
    deps = [
        ":error",
        ":fd",
    ],
)

cc_module(
    name = "socket_path",
    deps = [":error"],
)

cc_module(
    name = "host_mapping",
    deps = [
        ":error",
        ":fd",
        ":owned",
    ],
)

cc_module(
    name = "driver",
    linkopts = ["-ldl"],
    deps = [
        ":error",
    ],
)

cc_module(
    name = "gpu",
    deps = [
        ":device_id",
        ":driver",
        ":fd",
        ":owned",
    ],
)

cc_library(
    name = "xxh3_avx2",
    srcs = ["xxh3_avx2.c"],
    copts = [
        "-mavx2",
        "-O3",
    ],
    visibility = ["//visibility:private"],
)

cc_module(
    name = "digest",
    copts = ["-O3"],
    deps = [
        ":text",
        ":xxh3_avx2",
    ],
)

cc_unit_test(
    name = "text_test",
    deps = [
        ":quantity",
        ":text",
    ],
)
