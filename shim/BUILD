load("//bazel:cc.bzl", "cc_embeddable_library", "cc_module", "cc_unit_test")

# Like libresident, which it carries and uses through resident.h alone, it needs only libc.

cc_module(
    name = "settings",
    visibility = ["//client/cli:__pkg__"],
    deps = ["//common:quantity"],
)

cc_module(
    name = "report",
    visibility = ["//client/cli:__pkg__"],
    deps = [
        ":settings",
        "//common:digest",
        "//common:fd",
        "//common:id",
    ],
)

cc_module(name = "extents")

cc_module(
    name = "threads",
    deps = ["//common:owned"],
)

cc_module(
    name = "piece",
    deps = [
        ":extents",
        ":threads",
        "//common:digest",
    ],
)

cc_module(
    name = "origin",
    deps = [
        "//common:fd",
        "//common:owned",
    ],
)

cc_module(name = "frameworks")

cc_module(
    name = "transfers",
    deps = [
        ":piece",
        "//common:gpu",
    ],
)

cc_module(
    name = "traffic",
    deps = [
        ":threads",
        "//common:gpu",
    ],
)

cc_module(
    name = "address_range",
    deps = [
        ":traffic",
        ":transfers",
    ],
)

cc_module(
    name = "server",
    deps = [
        ":report",
        "//client:api",
        "//common:gpu",
        "//common:socket_path",
        "//common:unix_socket",
    ],
)

cc_module(
    name = "nominator",
    deps = [
        ":piece",
        ":server",
    ],
)

cc_module(
    name = "shared_copy",
    deps = [
        ":origin",
        ":server",
        ":transfers",
    ],
)

cc_library(
    name = "allocation",
    hdrs = ["allocation.h"],
    deps = [
        ":piece",
        ":report",
        ":traffic",
    ],
)

cc_module(
    name = "allocation_table",
    deps = [":allocation"],
)

cc_module(
    name = "selected",
    deps = [
        ":address_range",
        ":allocation",
        ":nominator",
        ":shared_copy",
    ],
)

cc_module(
    name = "watched",
    deps = [
        ":allocation",
        ":transfers",
    ],
)

cc_library(
    name = "call",
    hdrs = ["call.h"],
)

cc_module(
    name = "interposer",
    deps = [
        ":allocation_table",
        ":call",
        ":frameworks",
        ":selected",
        ":watched",
    ],
)

cc_module(
    name = "uses",
    deps = [":interposer"],
)

cc_module(
    name = "inspector",
    deps = [":threads"],
)

cc_module(
    name = "lifetime",
    deps = [
        ":inspector",
        ":interposer",
    ],
)

cc_embeddable_library(
    name = "libresident_shim.so",
    srcs = [
        "handlers.h",
        "hooks.cc",
        "hooks.h",
        "hooks.inc",
        "lookup.cc",
        "lookup.h",
    ],
    linkopts = [
        "-Wl,-Bsymbolic",
        "-Wl,--wrap=dlsym",
        "-Wl,-z,defs",
        "-Wl,-z,nodelete",
    ],
    visibility = ["//deploy:__pkg__"],
    exports = "exports.lds",
    deps = [
        ":lifetime",
        ":uses",
        "//client:c_api",
    ],
)

cc_unit_test(
    name = "extents_test",
    deps = [":extents"],
)

cc_unit_test(
    name = "report_test",
    deps = [":report"],
)
