load("//bazel:cc.bzl", "cc_directory")

cc_directory(
    name = "model",
    visibility = [
        "//server:__subpackages__",
    ],
    deps = [
        "//common:access",
        "//common:device_id",
        "//common:digest",
        "//common:error",
        "//common:format",
        "//common:handle_kind",
        "//common:url",
        "//server/base",
    ],
)
