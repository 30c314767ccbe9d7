load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

package(default_visibility = ["//server/catalog:__pkg__"])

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
    deps = [":xxh3_avx2"],
)

cc_module(
    name = "inspection",
    deps = [
        "//server/formats:format",
        "//server/formats:layout",
        "//server/sources:file",
    ],
)

cc_module(
    name = "loader",
    deps = [
        ":digest",
        ":inspection",
        "//server/memory:device",
    ],
)

cc_unit_test(
    name = "loader_test",
    tags = ["tsan"],
    deps = [
        ":loader",
        "//server/memory:host_device",
        "//tests/support:scratch",
    ],
)
