load(":precompiled_header.bzl", "precompiled_header")

package(default_visibility = ["//visibility:public"])

exports_files(["env.BUILD.tpl"])

config_setting(
    name = "asan",
    define_values = {"sanitizer": "address"},
)

config_setting(
    name = "opt",
    values = {"compilation_mode": "opt"},
)

precompiled_header(
    name = "standard_headers",
    src = "standard_headers.h",
    levels = select({
        ":opt": [
            "O2",
            "Og",
        ],
        "//conditions:default": ["O0"],
    }),
)

precompiled_header(
    name = "test_headers",
    src = "test_headers.h",
    hdrs = ["standard_headers.h"],
    levels = ["O0"],
)
