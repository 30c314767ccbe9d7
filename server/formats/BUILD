load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

package(default_visibility = ["//server/loader:__pkg__"])

cc_module(
    name = "layout",
    visibility = [
        "//server/catalog:__pkg__",
        "//server/loader:__pkg__",
    ],
    deps = ["//common:digest"],
)

cc_module(
    name = "header",
    deps = [
        ":layout",
        "//common:error",
        "//server/sources:file",
    ],
)

cc_module(
    name = "npy",
    deps = [":header"],
)

cc_module(
    name = "safetensors_header",
    deps = [":header"],
)

cc_module(
    name = "safetensors",
    deps = [
        ":header",
        ":safetensors_header",
    ],
)

cc_module(
    name = "format",
    visibility = [
        "//server/catalog:__pkg__",
        "//server/config:__pkg__",
        "//server/loader:__pkg__",
    ],
    deps = [
        ":header",
        ":npy",
        ":safetensors",
    ],
)

cc_module(
    name = "offer",
    visibility = ["//server/catalog:__pkg__"],
    deps = [":header"],
)

cc_unit_test(
    name = "format_test",
    deps = [
        ":format",
        "//tests/support:scratch",
    ],
)
