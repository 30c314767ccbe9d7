load("//bazel:cc.bzl", "cc_directory", "cc_unit_test")

package(default_visibility = ["//visibility:public"])

exports_files(["include/resident_board.hpp"])

# A public header, which the bundle installs beside those of //client.
cc_library(
    name = "board",
    hdrs = ["include/resident_board.hpp"],
    includes = ["include"],
)

# This code also runs inside libresident, which needs only libc: no Abseil, and no iostreams.
cc_directory(
    name = "common",
    linkopts = ["-ldl"],
    deps = [":xxh3_avx2"],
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

cc_unit_test(
    name = "command_line_test",
    deps = [":common"],
)

cc_unit_test(
    name = "driver_test",
    data = ["@env//:bin/oldest_driver_stub"],
    local_defines = ['OLDEST_DRIVER_STUB=\\"$(rootpath @env//:bin/oldest_driver_stub)\\"'],
    deps = [":common"],
)

cc_unit_test(
    name = "text_test",
    deps = [":common"],
)
