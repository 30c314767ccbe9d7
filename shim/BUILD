load("//bazel:cc.bzl", "cc_directory", "cc_embeddable_library", "cc_module", "cc_unit_test")

# The shim depends only on libc. It embeds libresident and uses it only through resident.h.
cc_directory(
    name = "shim",
    exclude = [
        "extents.cc",
        "extents.h",
        "handlers.h",
        "hooks.cc",
        "hooks.h",
        "lookup.cc",
        "lookup.h",
        "report.cc",
        "report.h",
        "settings.cc",
        "settings.h",
    ],
    deps = [
        ":extents",
        ":report",
        "//client:api",
        "//common",
    ],
)

cc_module(
    name = "settings",
    visibility = ["//client/cli:__pkg__"],
    deps = ["//common"],
)

cc_module(
    name = "report",
    visibility = ["//client/cli:__pkg__"],
    deps = [
        ":settings",
        "//common",
    ],
)

cc_module(name = "extents")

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
        ":shim",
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
