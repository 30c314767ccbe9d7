load("//bazel:cc.bzl", "cc_module")

package(default_visibility = ["//visibility:private"])

READERS = [
    "//server/config:__pkg__",
    "//server/formats:__pkg__",
    "//server/loader:__pkg__",
    "//tests/fuzz:__pkg__",
]

cc_module(
    name = "file",
    visibility = READERS,
    deps = ["//common:error"],
)

cc_module(
    name = "folder",
    visibility = READERS,
    deps = [":file"],
)

cc_module(
    name = "location",
    visibility = READERS,
    deps = [
        "//common:access",
        "//common:digest",
        "//common:url",
    ],
)

cc_module(
    name = "direct_reader",
    deps = [
        ":file",
        "//common:digest",
        "//common:fd",
        "//common:owned",
    ],
)

cc_module(
    name = "roots",
    deps = ["//common:fd"],
)

cc_module(
    name = "local",
    visibility = READERS + [
        "//server/catalog:__pkg__",
        "//server/rpc:__pkg__",
    ],
    deps = [
        ":direct_reader",
        ":folder",
        ":roots",
        "//common:quantity",
    ],
)

cc_module(
    name = "url_parts",
    deps = [
        "//common:owned",
        "//common:text",
        "@env//:absl",
        "@env//:curl",
    ],
)

cc_module(
    name = "prefixes",
    visibility = READERS,
    deps = [
        ":url_parts",
        "//common:error",
        "//common:url",
    ],
)

cc_library(
    name = "route",
    hdrs = ["route.h"],
    deps = [
        ":prefixes",
        "//common:access",
    ],
)

cc_module(
    name = "connection",
    deps = [
        "//common:access",
        "//common:error",
        "//common:owned",
        "//common:release",
        "@env//:curl",
    ],
)

cc_module(
    name = "site",
    deps = [
        ":connection",
        ":route",
        ":url_parts",
    ],
)

cc_module(
    name = "download",
    deps = [
        ":file",
        ":site",
        "//common:digest",
    ],
)

cc_module(
    name = "remote_file",
    deps = [":download"],
)

cc_module(
    name = "web",
    deps = [
        ":folder",
        ":remote_file",
    ],
)

cc_module(
    name = "hub_address",
    visibility = READERS,
    deps = [
        ":url_parts",
        "//common:error",
    ],
)

cc_module(
    name = "hub",
    deps = [
        ":hub_address",
        ":local",
        ":remote_file",
    ],
)

cc_module(
    name = "locate",
    visibility = READERS,
    deps = [
        ":hub",
        ":local",
        ":location",
        ":web",
    ],
)
