load("//bazel:cc.bzl", "cc_module")

package(default_visibility = [
    "//server/config:__pkg__",
    "//server/formats:__pkg__",
    "//server/loader:__pkg__",
])

cc_module(
    name = "file",
    deps = [
        "//common:error",
        "//common:fd",
    ],
)

cc_module(
    name = "direct_reader",
    deps = [
        ":file",
        "//common:digest",
        "//common:owned",
    ],
)
