load("//bazel:cc.bzl", "cc_module", "cc_unit_test")

package(default_visibility = ["//visibility:private"])

cc_module(
    name = "layout",
    visibility = [
        "//server/catalog:__pkg__",
        "//server/loader:__pkg__",
    ],
    deps = ["//common:digest"],
)

cc_module(
    name = "dtype",
    visibility = ["//server/loader:__pkg__"],
    deps = ["//common:quantity"],
)

cc_module(
    name = "header",
    deps = [
        ":dtype",
        ":layout",
        "//common:error",
        "//server/sources:file",
    ],
)

cc_module(
    name = "header_buffer",
    deps = ["//server/sources:file"],
)

cc_module(
    name = "json_reader",
    deps = [
        ":header",
        ":header_buffer",
    ],
)

cc_module(
    name = "impostor",
    deps = [
        "//server/sources:file",
        "@env//:absl",
    ],
)

cc_module(
    name = "raw",
    deps = [":header"],
)

cc_module(
    name = "npy_header",
    deps = [":header"],
)

cc_module(
    name = "npy",
    deps = [
        ":impostor",
        ":npy_header",
    ],
)

cc_module(
    name = "stored_member",
    deps = [
        ":header",
        "@env//:zip",
    ],
)

cc_module(
    name = "zip_archive",
    deps = [
        ":stored_member",
        "//common:owned",
    ],
)

cc_module(
    name = "npz",
    deps = [
        ":npy",
        ":raw",
        ":zip_archive",
    ],
)

cc_module(
    name = "safetensors",
    deps = [
        ":impostor",
        ":json_reader",
    ],
)

cc_module(
    name = "shards",
    deps = [
        ":safetensors",
        "//server/sources:folder",
    ],
)

cc_module(
    name = "gguf_values",
    deps = [
        ":header",
        ":header_buffer",
    ],
)

cc_module(
    name = "gguf",
    deps = [
        ":gguf_values",
        ":impostor",
        "//server/sources:folder",
    ],
)

cc_module(
    name = "vectors",
    deps = [":header"],
)

cc_module(
    name = "checkpoint",
    deps = [
        ":gguf",
        ":shards",
        "//common:format",
    ],
)

cc_module(
    name = "format",
    visibility = [
        "//server/loader:__pkg__",
        "//tests/fuzz:__pkg__",
    ],
    deps = [
        ":checkpoint",
        ":npz",
        ":vectors",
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
        "//server/sources:local",
        "//tests/fuzz:specimens",
        "//tests/support:scratch",
    ],
)
